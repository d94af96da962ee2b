"""summary.json, and the leaderboard in it. It needs the sweep's folder alone."""

import json
from typing import Any

import numpy as np
import pandas as pd

from methods.core.metrics import INTERVAL_LEVEL
from sweep.common.files import replace_file
from sweep.results import findings
from sweep.results.comparison import coverage_interval, paired_difference
from sweep.results.ledger import STATES, Ledger, MethodRecord, Metrics
from sweep.results.row_scores import is_scored, metrics_of, read_row_scores, read_slices

FORMAT = 1


def objective_losses(val: Metrics, metrics: list[str]) -> list[float]:
    """Lower is better. Coverage counts by its distance from the interval's level."""
    turned = {"r2": lambda value: -value, "coverage": lambda value: abs(value - INTERVAL_LEVEL)}
    return [
        np.inf if (value := val.get(name)) is None else turned.get(name, float)(value) for name in metrics
    ]


def _pareto_front(record: MethodRecord, metrics: list[str]) -> list[dict[str, Any]]:
    """The trials that no other beats in both objectives, best in the first objective first."""
    complete = [trial for trial in record.finished if trial.state == "complete"]
    front: list[dict[str, Any]] = []
    least = np.inf
    for trial in sorted(complete, key=lambda trial: (objective_losses(trial.val, metrics), trial.number)):
        if (second := objective_losses(trial.val, metrics)[1]) < least or not front:
            least = second
            front.append(
                {
                    "trial": trial.number,
                    "config": trial.config,
                    "val": {key: trial.val[key] for key in metrics},
                }
            )
    return front


def _repeats(record: MethodRecord) -> dict[str, Any] | None:
    if not (repeats := [item for item in record.retrained if item["kind"] == "repeat"]):
        return None
    scored = [item["scores"] for item in repeats if item["scores"]]
    found: dict[str, Any] = {
        "seeds": [item["seed"] for item in repeats],
        "failed": len(repeats) - len(scored),
    }
    for split in scored[0] if scored else ():
        frame = pd.DataFrame([scores[split] for scores in scored], dtype=float).dropna(axis=1)
        found[split] = {
            key: {"mean": values.mean(), "std": values.std() if len(values) > 1 else None}
            for key, values in frame.items()
        }
    return found


def _method_summary(ledger: Ledger, name: str) -> dict[str, Any]:
    record, metrics = ledger.methods[name], ledger.settings["metric"]
    counts = {state: sum(trial.state == state for trial in record.finished) for state in STATES}
    found: dict[str, Any] = {
        "trials": counts,
        "seconds": round(record.seconds, 3),
        "best": None,
        "versus_best": None,
    }
    if (best := record.best) is None:
        return found
    found["best"] = {
        "trial": best.number,
        "seed": best.seed,
        "config": best.config,
        "val": best.val,
        "test": None,
    }
    untuned = record.trials.get(0)
    if record.space and untuned and untuned.state == "complete":
        gain = untuned.loss(ledger.metric) - best.loss(ledger.metric)
        found["default"] = {"val": untuned.val, "gain": gain}
    if len(metrics) == 2 and record.space:
        found["pareto_front"] = _pareto_front(record, metrics)
    if repeats := _repeats(record):
        found["repeats"] = repeats
    return found


def _add_held_out_results(ledger: Ledger, methods: dict[str, dict[str, Any]]) -> None:
    slices, abstain_above = read_slices(ledger.folder), ledger.launch.get("abstain_above")
    winner_rows = None
    for rank, name in enumerate(ledger.ranking()):
        if not is_scored(ledger, name):
            continue
        method, rows = methods[name], read_row_scores(ledger.folder, name)
        test = rows[rows["split"] == "test"]
        winner_rows = test if rank == 0 else winner_rows
        method["best"] |= ledger.methods[name].scores | {"coverage_interval": coverage_interval(test)}
        if winner_rows is not None:
            method["versus_best"] = paired_difference(test, winner_rows, ledger.metric)
        if not slices.empty:
            method["slices"] = {
                column: {
                    str(label): {"rows": len(part)} | metrics_of(part, abstain_above)
                    for label, part in test.groupby(labels.loc[test["row"]].array, observed=True)
                }
                for column, labels in slices.items()
            }


def build_summary(ledger: Ledger) -> dict[str, Any]:
    ranking = ledger.ranking()
    # An earlier launch's method that never ended a trial has nothing to report.
    asked = ledger.launch.get("methods", ledger.methods)
    others = [name for name, record in ledger.methods.items() if record.finished or name in asked]
    methods = {name: _method_summary(ledger, name) for name in dict.fromkeys([*ranking, *others])}
    _add_held_out_results(ledger, methods)
    summary = {
        "format": FORMAT,
        "data": ledger.data,
        "metric": ledger.metric,
        "abstain_above": ledger.launch.get("abstain_above"),
        "best_method": ranking[0] if ranking else None,
        "methods": methods,
        "skipped": ledger.launch.get("skipped", {}),
    }
    if refit := ledger.current_refit():
        summary["refit"] = {"method": ranking[0]} | (refit["scores"] or {"error": refit["error"]})
    return summary | {"verdict": findings.verdict(summary), "warnings": findings.warnings(ledger, summary)}


def write_summary(ledger: Ledger, summary: dict[str, Any]) -> dict[str, Any]:
    """Add what MLflow has answered since the summary was built, and write it."""
    for name, method in summary["methods"].items():
        record = ledger.methods[name]
        if record.best:
            method["best"] |= {"run_id": record.best.run_id, "model_uri": record.model_uri}
    text = json.dumps(summary, indent=2, allow_nan=False)
    replace_file(ledger.folder / "summary.json", text + "\n")
    return json.loads(text)


def standings(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each method's line of the leaderboard, apart from its metrics, as flat fields."""
    ranked = {name: method for name, method in summary.get("methods", {}).items() if method["best"]}
    return {
        name: {
            "rank": rank,
            "trial_seconds": method["seconds"],
            "gain_over_default": method.get("default", {}).get("gain"),
        }
        | {f"versus_best_{key}": value for key, value in (method["versus_best"] or {}).items()}
        | {f"coverage_{key}": value for key, value in (method["best"].get("coverage_interval") or {}).items()}
        for rank, (name, method) in enumerate(ranked.items(), start=1)
    }


def leaderboard(summary: dict[str, Any]) -> pd.DataFrame:
    rows = []
    for name, standing in standings(summary).items():
        best = summary["methods"][name]["best"]
        scores = {
            f"{split}_{key}": value
            for split in ("val", "test", "ood")
            for key, value in (best.get(split) or {}).items()
        }
        rows.append({"method": name} | scores | standing)
    return pd.DataFrame(rows, columns=None if rows else ["method"])
