"""Time and memory of whole commands as the rows grow: `python benchmarks/scale_rows.py`. Linux only."""

import sys
import tempfile
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measuring import markdown, measure

ROWS_AT_ONCE = 100_000
SWEEP_COLUMNS, PREDICT_COLUMNS = 50, 5


def write_rows(path: Path, rows: int, columns: int) -> None:
    """Numbers with all 17 digits, the longest that a file is likely to hold. The target comes last."""
    rng, names = np.random.default_rng(0), [*(f"x{at}" for at in range(1, columns)), "y"]
    schema = pa.schema(dict.fromkeys(names, pa.float64()))
    writer = pyarrow.parquet.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter
    with pa.output_stream(path) as stream, writer(stream, schema) as file:
        for start in range(0, rows, ROWS_AT_ONCE):
            values = rng.normal(size=(columns, min(ROWS_AT_ONCE, rows - start)))
            values[-1] += values[0] + np.sin(values[1])
            file.write_table(pa.table(list(values), schema=schema))


def main(
    *,
    sweep_rows: str = "1000,100000,1000000",
    predict_rows: str = "1000000,10000000",
    formats: str = "csv,parquet",
    model: Path | None = None,
) -> None:
    """The smallest sweep shows the fixed cost.

    Args:
        sweep_rows: The sizes of the sweeps. '' runs none.
        predict_rows: The sizes of the predictions. '' runs none.
        formats: Any of csv, csv.gz and parquet, for input and output.
        model: A model of x1 to x4 to predict with. Default: a `linear` one is fitted.
    """
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        launch = ("sweep.launch", "--target", "y", "--trials", 1, "--folds", 1)
        if predict_rows and model is None:
            write_rows(folder / "small.csv", 1000, PREDICT_COLUMNS)
            measure(folder, *launch, "--data", "small.csv", "--method", "linear", "--out", "linear")
        for suffix in formats.split(","):
            table = folder / f"table.{suffix}"
            sweep = (*launch, "--data", table, "--method", "mve", "--epochs", 2)
            predict = ("sweep.predict", model.absolute() if model else "linear", "--data", table)
            for command, sizes, columns in (
                (sweep, sweep_rows, SWEEP_COLUMNS),
                ((*predict, "--output", f"predicted.{suffix}"), predict_rows, PREDICT_COLUMNS),
            ):
                for rows in map(int, filter(None, sizes.split(","))):
                    write_rows(table, rows, columns)
                    size = {"rows": rows, "columns": columns, "table MB": round(8 * rows * columns / 1e6)}
                    what = {"command": command[0].removeprefix("sweep."), "format": suffix}
                    results.append(what | size | measure(folder, *command))
                    print(results[-1], file=sys.stderr, flush=True)
    print(markdown(pd.DataFrame(results)))


if __name__ == "__main__":
    cyclopts.run(main)
