"""Wind speed from satellite frames, cross-validated over storms: `python benchmarks/cyclones.py FOLDER`.

FOLDER has a labels.csv with `image`, `storm` and `wind`. Each fold is one `launch` on the other storms, and
one `predict` on its own.
"""

import shlex
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown, measure


def _predict(fold: Path, rows: pd.DataFrame, name: str) -> pd.DataFrame:
    rows.to_csv(fold / f"{name}.csv", index=False)
    measure(fold, "sweep.predict", "sweep", "--data", f"{name}.csv", "--output", f"{name}-predicted.csv")
    return pd.read_csv(fold / f"{name}-predicted.csv")


def _scores(rows: pd.DataFrame) -> dict[str, Any]:
    return {
        "frames": len(rows),
        "RMSE": np.sqrt(np.mean((rows["mean"] - rows["wind"]) ** 2)),
        "90% cover": f"{rows['wind'].between(rows['lower'], rows['upper']).mean():.1%}",
    }


def main(
    folder: Path,
    /,
    *,
    folds: int = 4,
    flags: str = "",
    lone_frames: bool = False,
    out: Path = Path("sweeps/cyclones"),
) -> None:
    """`flags` go to `launch`. `lone_frames` also predicts every fifth frame as if it had no earlier ones."""
    if out.exists():
        raise SystemExit(f"{out} exists, and a resumed sweep's time says nothing. Give another --out.")
    labels = pd.read_csv(folder / "labels.csv")
    labels["image"] = [str(folder.absolute() / name) for name in labels["image"]]
    fold_of = pd.factorize(labels["storm"], sort=True)[0] % folds
    table, held_out, alone = [], [], []
    for number in range(folds):
        fold, own = out / f"fold-{number}", labels[fold_of == number]
        fold.mkdir(parents=True)
        labels[fold_of != number].to_csv(fold / "labels.csv", index=False)
        roles = "--data", "labels.csv", "--target", "wind", "--group", "storm", "--out", "sweep"
        cost = measure(fold, "sweep.launch", *roles, *shlex.split(flags))
        held_out.append(_predict(fold, own, "held-out"))
        table.append({"storms": f"fold {number}"} | _scores(held_out[-1]) | cost)
        if lone_frames:
            alone.append(_predict(fold, own.assign(storm=own["image"])[::5], "alone"))
    table.append({"storms": "pooled"} | _scores(pd.concat(held_out)))
    if lone_frames:
        table.append({"storms": "pooled, lone frames"} | _scores(pd.concat(alone)))
    print(markdown(pd.DataFrame(table, dtype=object)))


if __name__ == "__main__":
    cyclopts.run(main)
