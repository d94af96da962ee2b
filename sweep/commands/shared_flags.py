"""The flags that several commands take, each with its help."""

from typing import Annotated

from cyclopts import Parameter

from sweep.common.flags import MAIN, OTHER, SPLIT, flag
from sweep.tables.options import ReadOptions

ModelFolder = Annotated[str, flag(MAIN, help="A sweep's folder, or a model's.")]
MethodName = Annotated[
    str | None,
    flag(MAIN, "NAME", help="Use this method's tuned model. Default: the refit, or else the winner."),
]
ModelPlugins = Annotated[
    list[str] | None,
    flag(OTHER, "FILE", help="The file or module that defines the model's method or backbone. Repeatable."),
]
LabelledRows = Annotated[str, flag(MAIN, "FILE", help="Rows with the target, which the model has not seen.")]
GroupColumns = Annotated[
    str | None,
    flag(
        SPLIT, "COL,...", help="Rows that agree in these columns are not independent. Default: as launched."
    ),
]
TimeColumns = Annotated[
    str | None, flag(SPLIT, "COL,...", help="The columns that order the rows in time. Default: as launched.")
]
Level = Annotated[float, flag(MAIN, "P", help="The probability that the intervals should hold.")]
OutputFile = Annotated[
    str, flag(MAIN, "FILE", help="The file to write: .csv, .tsv, .csv.gz, .parquet or .xlsx.")
]
AsJson = Annotated[bool, flag(MAIN, name="--json", help="Print only JSON on standard output.")]
Reading = Annotated[ReadOptions | None, Parameter(name="*")]
