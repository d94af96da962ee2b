"""The UCI regression sets on the splits of Hernández-Lobato and Adams (2015).

A folder holds NAME.csv (features, then `y`) and NAME.test-rows.txt (a line of row numbers for each split).
"""

from pathlib import Path

import pandas as pd

SETS = ("concrete", "energy", "kin8nm", "naval", "power", "wine", "yacht")


def split_table(folder: Path, name: str, split: int) -> pd.DataFrame:
    table = pd.read_csv(folder / f"{name}.csv")
    test_rows = (folder / f"{name}.test-rows.txt").read_text().splitlines()[split].replace(",", " ").split()
    table["split"] = "train"
    table.loc[[int(row) for row in test_rows], "split"] = "test"
    return table
