"""Reading a CSV file, against `pandas.read_csv`.

    python benchmarks/reading.py [ROWS]

`read_table` keeps cells as text, so it is timed alone, and with every column converted to numbers or labels.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import markdown

from sweep.tables.read import read_table

REPEATS = 3


def tables(rows: int) -> dict[str, pd.DataFrame]:
    random = np.random.default_rng(0)
    numeric = pd.DataFrame(random.normal(0, 50, (rows, 10)), columns=[*"abcdefghi", "y"])
    mixed = numeric[["a", "b", "c", "y"]].round(4)
    mixed["gaps"] = numeric["d"].round(2).mask(random.random(rows) < 0.1)
    mixed["count"] = random.integers(0, 1000, rows)
    mixed["site"] = random.choice(["Köln", "New York", "Oslo"], rows)
    mixed["remark"] = random.choice(["dry", "wet, cold", 'a 5" pipe'], rows)
    return {
        "10 of 17 digits": numeric,
        "10 of 4 decimals": numeric.round(4),
        "8 mixed, quoted": mixed,
    }


def read_columns(path: Path) -> None:
    table = read_table(path, expected=["y"])
    for name in table.columns:
        read = table.numbers if table.kind(name) == "numeric" else table.labels
        read(name)


def best_times(read: Callable[[Path], object], path: Path) -> np.ndarray:
    """The least CPU and wall seconds."""
    times = []
    for _ in range(REPEATS):
        cpu, wall = time.process_time(), time.perf_counter()
        read(path)
        times.append([time.process_time() - cpu, time.perf_counter() - wall])
    return np.min(times, axis=0)


def main(rows: int = 1_000_000) -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        for name, frame in tables(rows).items():
            frame.to_csv(path, index=False)
            theirs = best_times(pd.read_csv, path)
            cells = best_times(partial(read_table, expected=["y"]), path)
            results.append([name, *theirs, *(cells / theirs), *(best_times(read_columns, path) / theirs)])
    measures = "pandas, seconds", "reading, ratio", "and converting, ratio"
    columns = [f"{measure} ({clock})" for measure in measures for clock in ("CPU", "wall")]
    print(markdown(pd.DataFrame(results, columns=["Columns", *columns])))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
