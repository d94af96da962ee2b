"""`check`, `recalibrate` and `--adapt` against known truths: `python benchmarks/after_the_sweep.py`."""

import warnings
from pathlib import Path

import cyclopts
import numpy as np
import pandas as pd
from measuring import markdown
from scipy.signal import lfilter

import sweep

# Each kind of table: its flags, and its rows for the fit and for the check.
CASES = {
    "independent": ({}, 300, 300),
    "few_rows": ({}, 40, 5000),
    "groups": ({"group": "batch"}, 600, 600),
    "series": ({"time": "step"}, 600, 600),
    "weights": ({"weight": "w"}, 600, 600),
    "counts": ({}, 600, 600),
    "zeros": ({}, 600, 600),
}
CHECKS_PER_MODEL = 4


def drawn(case: str, rows: int, rng: np.random.Generator, noise: float = 1) -> pd.DataFrame:
    frame = pd.DataFrame({"a": rng.uniform(-1, 1, rows), "b": rng.uniform(-1, 1, rows)})
    frame = frame.assign(step=frame.index, batch=frame.index // 20, w=rng.lognormal(0, 1.2, rows))
    signal, errors = 2 * frame.a + frame.b, rng.normal(size=rows)
    if case == "groups":
        errors = 0.5 * errors + 0.87 * rng.normal(size=rows)[frame.batch]
    if case == "series":
        errors = lfilter([np.sqrt(1 - 0.9**2)], [1, -0.9], errors)
    y = signal + noise * errors
    if case == "counts":
        y = (5 + y).round().clip(0)
    return frame.assign(y=y.clip(0) if case == "zeros" else y)


def coverage(predicted: pd.DataFrame, rows: pd.DataFrame, weight: str | None = None) -> float:
    held = rows.y.between(predicted.lower, predicted.upper)
    return 100 * np.average(held, weights=rows[weight] if weight else None)


def one_model(case: str, method: str, seed: int) -> dict[str, float]:
    (flags, fitted, checked), rng = CASES[case], np.random.default_rng(seed)
    model = sweep.fit(method, drawn(case, fitted, rng), target="y", features="a,b", **flags)
    sound = [model.check(drawn(case, checked, rng))["holds"] for _ in range(CHECKS_PER_MODEL)]
    tripled = [drawn(case, 600, rng, 3) for _ in range(CHECKS_PER_MODEL)]
    later, weight = drawn(case, 600, rng, 3), flags.get("weight")
    return {
        "undrifted holds": 100 * np.mean(sound),
        "tripled fails": 100 * np.mean([not model.check(rows)["holds"] for rows in tripled]),
        "recalibrated": coverage(model.recalibrate(tripled[0]).predict(later), later, weight),
        "adapted": coverage(model.predict(later, adapt=True), later, weight),
    }


def on_bikes(path: Path, method: str, time: str) -> dict[str, object]:
    """The last 15% of the days, with no earlier label to start from."""
    frame = pd.read_csv(path, encoding="cp1252").rename(columns={"Rented Bike Count": "y"})
    frame["Date"] = pd.to_datetime(frame.Date, dayfirst=True)
    is_test = frame.Date > frame.Date.quantile(0.85)
    model, test = sweep.fit(method, frame[~is_test], target="y", time=time), frame[is_test]
    covered = {
        name: coverage(model.predict(test, adapt=name == "adapted"), test) for name in ("plain", "adapted")
    }
    return {"method": method, "time": time, **covered, "holds": model.check(test)["holds"]}


def main(
    *, cases: str = ",".join(CASES), method: str = "linear", runs: int = 100, bikes: Path | None = None
) -> None:
    """Each run checks new rows, and every fourth fits a new model. `bikes` is SeoulBikeData.csv."""
    warnings.simplefilter("ignore")
    if bikes:
        rows = [on_bikes(bikes, name, time) for name in method.split(",") for time in ("Date", "Date,Hour")]
        print(markdown(pd.DataFrame(rows)))
        return
    rows = [
        {"case": case} | one_model(case, method, seed)
        for case in cases.split(",")
        for seed in range(runs // CHECKS_PER_MODEL)
    ]
    by_case = pd.DataFrame(rows).groupby("case", sort=False)
    stds = by_case[["recalibrated", "adapted"]].std().add_suffix(" std")
    print(markdown(by_case.mean().join(stds).reset_index()))


if __name__ == "__main__":
    cyclopts.run(main)
