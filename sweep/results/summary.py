"""summary.json, and the leaderboard in it. It needs the sweep's folder alone."""

import json
from typing import Any

import numpy as np
import pandas as pd

from methods.core.metrics import INTERVAL_LEVEL, as_loss
from sweep.common.files import replace_file
from sweep.common.own_files import REFIT, SUMMARY
from sweep.results import findings
from sweep.results.comparison import TrainingLuck, judge_coverage, paired_difference, training_luck
from sweep.results.convergence import convergence
from sweep.results.damage import damage
from sweep.results.ledger import (
    STACK,
    STATES,
    Ledger,
    MethodRecord,
    Metrics,
    flat_scores,
    raw_scores,
    stack_weights,
)
from sweep.results.row_scores import (
    has_whole_scores,
    is_scored,
    metrics_by_split,
    metrics_of,
    read_row_scores,
    read_slices,
)
from sweep.results.verdict import verdict

FORMAT = 1


def _objective_loss(metric: str, value: float | None) -> float:
    if value is None:
        return np.inf
    return abs(value - INTERVAL_LEVEL) if metric == "coverage" else as_loss(metric, value)


def objective_losses(val: Metrics, metrics: list[str]) -> list[float]:
    """Lower is better. Coverage counts by its distance from the interval's level."""
    return [_objective_loss(name, val.get(name)) for name in metrics]


def _pareto_front(record: MethodRecord, metrics: list[str]) -> list[dict[str, Any]]:
    """The trials that no other beats in both objectives, best in the first objective first."""
    complete = [trial for trial in record.finished if trial.state == "complete"]
    front: list[dict[str, Any]] = []
    least = np.inf
    for trial in sorted(complete, key=lambda trial: (objective_losses(trial.val, metrics), trial.number)):
        second = objective_losses(trial.val, metrics)[1]
        if second < least or not front:
            least = second
            val = {key: trial.val[key] for key in metrics}
            front.append({"trial": trial.number, "config": trial.config, "val": val})
    return front


def _repeats(record: MethodRecord) -> dict[str, Any] | None:
    repeats = [item for item in record.retrained if item["kind"] == "repeat"]
    if not repeats:
        return None
    scored = [item["scores"] for item in repeats if item["scores"]]
    seeds = [item["seed"] for item in repeats]
    found: dict[str, Any] = {"seeds": seeds, "failed": len(repeats) - len(scored)}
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
    found: dict[str, Any] = {"trials": counts, "seconds": round(record.seconds, 3)}
    found |= {"best": None, "versus_best": None}
    if ledger.hides_built_in(name):
        found["hides_built_in"] = True
    best = record.best
    if best is None:
        return found
    found["best"] = {"trial": best.number, "seed": best.seed, "config": best.config, "val": best.val}
    # Filled in once the model is scored.
    found["best"] |= {"test": None, "test_raw": None}
    if chains := convergence(ledger.method_of(name), best):
        found["best"]["convergence"] = chains
    untuned = record.trials.get(0)
    if record.space and untuned and untuned.state == "complete":
        gain = untuned.loss(ledger.metric) - best.loss(ledger.metric)
        found["default"] = {"val": untuned.val, "gain": gain}
    if len(metrics) == 2 and record.space:
        found["pareto_front"] = _pareto_front(record, metrics)
    repeats = _repeats(record)
    if repeats:
        found["repeats"] = repeats
    return found


def _luck_of(ledger: Ledger, name: str) -> TrainingLuck | None:
    """Repeats show it, and so do the folds' models. Where there are both, the larger counts."""
    record, metric = ledger.methods[name], ledger.metric
    repeats = [item["scores"] for item in record.retrained if item["kind"] == "repeat" and item["scores"]]
    # The chosen model is one of the trainings, so that a lucky one widens its own interval.
    of_repeats = training_luck([scores["test"].get(metric) for scores in (record.scores, *repeats)])
    of_folds = training_luck(record.scores.get("test_by_fold", []), averaged=True)
    found = [luck for luck in (of_repeats, of_folds) if luck]
    if name == STACK and not found and record.best:
        # It is never repeated, and is taken to vary no more than its least steady member.
        members = stack_weights(record.best.config)
        scored = [
            member for member in members if member in ledger.methods and ledger.methods[member].is_scored
        ]
        found = [luck for member in scored if (luck := _luck_of(ledger, member))]
        found = found if len(found) == len(members) else []
    return max(found, key=lambda luck: luck["std"], default=None)


def _slice_scores(ledger: Ledger, test: pd.DataFrame, slices: pd.DataFrame) -> dict[str, Any]:
    """By column, and then by label."""
    parts = {
        column: list(test.groupby(labels.loc[test["row"]].array, observed=True))
        for column, labels in slices.items()
    }
    count, abstain_above = sum(map(len, parts.values())), ledger.launch.get("abstain_above")
    return {
        column: {
            str(label): {"rows": len(part)} | metrics_of(part, abstain_above) | judge_coverage(part, count)
            for label, part in labelled
        }
        for column, labelled in parts.items()
    }


def _add_held_out_results(ledger: Ledger, methods: dict[str, dict[str, Any]]) -> None:
    slices, ranking = read_slices(ledger), ledger.ranking()
    winner_rows = None
    for rank, name in enumerate(ranking):
        if not is_scored(ledger, name):
            # The ledger keeps the scores of a method whose files are damaged.
            if ledger.methods[name].is_scored:
                methods[name]["best"] |= ledger.methods[name].scores
            continue
        method, rows = methods[name], read_row_scores(ledger.folder, name)
        test, scores = rows[rows["split"] == "test"], ledger.methods[name].scores
        method["best"] |= scores | {"test_raw": raw_scores(scores)} | judge_coverage(test)
        method["training_luck"] = _luck_of(ledger, name)
        if rank == 0:
            winner_rows = test
            method["versus_best"] = {"difference": 0.0, "low": 0.0, "high": 0.0, "significant": False}
        elif winner_rows is not None:
            luck = [side["training_luck"] for side in (method, methods[ranking[0]])]
            method["versus_best"] = paired_difference(
                test, winner_rows, ledger.metric, luck if all(luck) else (), len(ranking)
            ) | {"counts_training": all(luck)}
        if not slices.empty:
            method["slices"] = _slice_scores(ledger, test, slices)


def _refit_summary(ledger: Ledger, refit: dict[str, Any]) -> dict[str, Any]:
    """Its `test` is None if it has learnt from the test rows."""
    winner = ledger.ranking()[0]
    found = {"method": winner} | (refit["scores"] or {"error": refit["error"]})
    if found.get("test") and has_whole_scores(ledger.folder / REFIT) and is_scored(ledger, winner):
        rows, tuned = (read_row_scores(ledger.folder, name) for name in (REFIT, winner))
        # --abstain-above may have changed since.
        found |= metrics_by_split(rows, ledger.launch.get("abstain_above"))
        rows, tuned = (frame[frame["split"] == "test"] for frame in (rows, tuned))
        found |= judge_coverage(rows)
        found["versus_tuned"] = paired_difference(rows, tuned, ledger.metric)
    return found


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
        "predicts_with": ledger.predicts_with(),
        "methods": methods,
        "skipped": ledger.launch.get("skipped", {}),
        "errors": ledger.errors | damage(ledger),
    }
    refit = ledger.current_refit()
    if refit:
        summary["refit"] = _refit_summary(ledger, refit)
    return summary | {"verdict": verdict(summary), "warnings": findings.warnings(ledger, summary)}


def write_summary(ledger: Ledger, summary: dict[str, Any]) -> dict[str, Any]:
    """Add what MLflow has answered since the summary was built, and write it."""
    for name, method in summary["methods"].items():
        record = ledger.methods[name]
        if record.best:
            method["best"] |= {"run_id": record.best.run_id, "model_uri": record.model_uri}
    refit = ledger.current_refit()
    if refit and summary["predicts_with"] == REFIT:
        summary["refit"] |= {key: refit.get(key) for key in ("run_id", "model_uri")}
    text = json.dumps(summary, indent=2, allow_nan=False)
    replace_file(ledger.folder / SUMMARY, text + "\n")
    return json.loads(text)


def ranked_methods(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The summary's methods that have a model, best first."""
    return {name: method for name, method in summary.get("methods", {}).items() if method["best"]}


def scored_bests(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each method's `best`, if it has been scored on the test rows."""
    return {
        name: method["best"] for name, method in ranked_methods(summary).items() if method["best"]["test"]
    }


def winner_test_scores(summary: dict[str, Any]) -> Metrics:
    """Empty until there is a winner, and it is scored."""
    return scored_bests(summary).get(summary["best_method"], {}).get("test", {})


def standings(summary: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Each method's line of the leaderboard, apart from its metrics, as flat fields."""
    return {
        name: {
            "rank": rank,
            "trial_seconds": method["seconds"],
            "gain_over_default": method.get("default", {}).get("gain"),
        }
        | {f"versus_best_{key}": value for key, value in (method["versus_best"] or {}).items()}
        | {f"coverage_{key}": value for key, value in (method["best"].get("coverage_interval") or {}).items()}
        | method["best"].get("convergence", {})
        | ({"hides_built_in": True} if method.get("hides_built_in") else {})
        for rank, (name, method) in enumerate(ranked_methods(summary).items(), start=1)
    }


def leaderboard(summary: dict[str, Any]) -> pd.DataFrame:
    rows = []
    for name, standing in standings(summary).items():
        scores = flat_scores(summary["methods"][name]["best"])
        rows.append({"method": name} | scores | standing)
    return pd.DataFrame(rows, columns=None if rows else ["method"])
