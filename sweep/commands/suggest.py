"""`uqsweep suggest`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from sweep.commands.model_input import model_and_table
from sweep.common.files import is_standard_output
from sweep.common.flags import MAIN, OTHER, flag
from sweep.common.own_files import output_file
from sweep.tables.options import ReadOptions


def suggest(
    folder: Annotated[str, flag(MAIN)],
    /,
    *,
    candidates: Annotated[str, flag(MAIN, "FILE")],
    goal: Annotated[Literal["max", "min", "learn"], flag(MAIN, "GOAL")],
    output: Annotated[str, flag(MAIN, "FILE")] = "/dev/stdout",
    count: Annotated[int, flag(MAIN, "N")] = 1,
    method: Annotated[str | None, flag(MAIN, "NAME")] = None,
    plugin: Annotated[list[str] | None, flag(OTHER, "FILE")] = None,
    reading: Annotated[ReadOptions | None, Parameter(name="*")] = None,
) -> None:
    """Write the candidate rows to measure next, best first.

    For example:
      uqsweep suggest lab --candidates all.csv --goal max --output next.csv

    Args:
        folder: A sweep's folder, or a model's.
        candidates: The rows that you could measure. Features are matched by name.
        goal: max or min to find the target's best value, or learn to improve the model.
        output: The file to write: .csv, .tsv, .csv.gz, .parquet or .xlsx.
        count: How many rows to measure together.
        method: Use this method's tuned model. Default: the refit, or else the winner.
        plugin: The file or module that defines the model's method or backbone. Repeatable.
    """
    from sweep.models.suggesting import check_request
    from sweep.tables.write import check_format, write_table
    from sweep.views.terminal.screen import Screen

    destination = output_file(output, plugin or [])
    check_format(destination)
    saved, table = model_and_table(folder, method, plugin, candidates, reading)
    images = saved.encoder.image.bank(table).frames.files if saved.encoder.image else []
    output_file(output, [path for path in (table.path, *(file.path for file in images)) if path])
    # Finds what is wrong before the wait for torch.
    check_request(goal, count, table)
    saved.encoder_in_use.transform(table)

    from sweep.models.model import Model

    screen = Screen(keep_stdout_clean=is_standard_output(destination))
    with screen.passing_on(table.notes):
        write_table(Model(saved).suggest(table, goal, count), destination, like=table)
    screen.show(f"Wrote {count:,} of {len(table):,} candidates to {output}, best first.")
