"""The summary's verdict in plain words: who won, how surely, and whether its intervals hold."""

from typing import Any

from methods.core.metrics import INTERVAL_LEVEL
from sweep.common.own_files import REFIT

_MOST_NAMES = 12
_MOST_SLICES = 4
_CHANGED_BY_CONFORMAL = ("mace", "miscalibration_area", "interval_score")
# Rows that cannot rule out so low a coverage say nothing for it.
_LEAST_TELLING_COVERAGE = 0.6


def coverage_text(share: float, interval: dict[str, float]) -> str:
    """As 88.1% [85.2, 90.5]. No end is rounded onto the level that it was found to exclude."""
    low, high, level = 100 * interval["low"], 100 * interval["high"], 100 * INTERVAL_LEVEL
    low = max(low, level + 0.1) if low > level else low
    high = min(high, level - 0.1) if high < level else high
    return f"{share:.1%} [{low:.1f}, {high:.1f}]"


def _listed(names: list[str], others: int) -> str:
    if len(names) > _MOST_NAMES:
        return f"all {others} others" if len(names) == others else f"{len(names)} of the {others} others"
    return ", ".join(names)


def _comparisons(summary: dict[str, Any]) -> list[str]:
    winner, sign = summary["best_method"], -1 if summary["metric"] == "r2" else 1
    others = {
        name: item["versus_best"]
        for name, item in summary["methods"].items()
        if name != winner and item["versus_best"]
    }
    # By the sentence that names them. They are in the order in which they are said.
    named: dict[str, list[str]] = {
        "On the test rows, {winner} is clearly better than {names}.": [],
        "On the test rows, {winner} is clearly worse than {names}; test rows never change the choice.": [],
        "This {winner} model scores better on the test rows than what this sweep trained for {names}.": [],
        "This {winner} model scores worse on the test rows than what this sweep trained for {names}; "
        "test rows never change the choice.": [],
        "{winner} cannot be told apart from {names} on these test rows.": [],
        "{winner} cannot be compared with {names}: there is one test group, or a score is not finite.": [],
    }
    better, worse, better_model, worse_model, tied, unknown = named.values()
    for name, versus in others.items():
        if versus["low"] is None:
            unknown.append(name)
        elif not versus["significant"]:
            tied.append(name)
        elif sign * versus["difference"] > 0:
            (better if versus["counts_training"] else better_model).append(name)
        else:
            (worse if versus["counts_training"] else worse_model).append(name)
    lines = [
        sentence.format(winner=winner, names=_listed(names, len(others)))
        for sentence, names in named.items()
        if names
    ]
    if better_model or worse_model:
        lines.append("Another seed may change which model is ahead. To compare the methods, add --repeats 5.")
    return lines


def _is_untold(judged: dict[str, Any]) -> bool:
    return judged["intervals"] == "hold" and judged["coverage_interval"]["low"] < _LEAST_TELLING_COVERAGE


def intervals_text(judged: dict[str, Any]) -> str:
    """The verdict's word for them, in a table."""
    return "cannot tell" if _is_untold(judged) else judged["intervals"] or "-"


def _overall(owner: str, scored: dict[str, Any]) -> list[str]:
    finding, interval = scored.get("intervals"), scored.get("coverage_interval")
    if not (finding and interval) or scored["test"]["coverage"] is None:
        return []
    covered = coverage_text(scored["test"]["coverage"], interval)
    if _is_untold(scored):
        return [
            f"The test rows are too few to say whether {owner}'s 90% intervals hold: they cover {covered}."
        ]
    state = finding if finding == "hold" else f"are {finding}"
    line = f"On the test rows, {owner}'s 90% intervals {state}: they cover {covered}."
    if finding == "hold" and interval["low"] > INTERVAL_LEVEL:
        line += " That is above 90% because many rows lie exactly on an interval's end."
    return [line]


def _first_few(items: list[str]) -> str:
    rest = len(items) - _MOST_SLICES
    return "; ".join(items[:_MOST_SLICES]) + (f"; and {rest} more" if rest > 0 else "")


def _by_slice(column: str, slices: dict[str, dict[str, Any]]) -> list[str]:
    judged = {
        label: item for label, item in slices.items() if item["intervals"] and item["coverage"] is not None
    }
    if not judged:
        return []
    clauses = []
    for finding, sign in (("too narrow", 1), ("too wide", -1)):
        failing = sorted(
            (
                sign * item["coverage"],
                f"{label}, {coverage_text(item['coverage'], item['coverage_interval'])}",
            )
            for label, item in judged.items()
            if item["intervals"] == finding
        )
        if failing:
            clauses.append(f"are {finding} for {_first_few([text for _, text in failing])}")
    untold = [label for label, item in judged.items() if _is_untold(item)]
    holding = sum(item["intervals"] == "hold" for item in judged.values()) - len(untold)
    if holding == len(judged):
        return [f"By {column}, they hold in each slice."]
    if holding:
        clauses.append(f"hold in {holding} of the {len(judged)} slices")
    if untold:
        clauses.append(f"have too few rows to tell for {_first_few(untold)}")
    return [f"By {column}, they " + ". They ".join(clauses) + "."]


def _intervals(summary: dict[str, Any]) -> list[str]:
    winner, has_refit = summary["best_method"], summary["predicts_with"] == REFIT
    method = summary["methods"][winner]
    lines = _overall(f"the tuned {winner}" if has_refit else winner, method["best"])
    for column, slices in method.get("slices", {}).items():
        lines += _by_slice(column, slices)
    return lines + (_overall("the refit", summary["refit"]) if has_refit else [])


def _model_handed_over(summary: dict[str, Any]) -> str:
    winner, refit = summary["best_method"], summary.get("refit", {})
    if summary["predicts_with"] != REFIT:
        other = " --method refit gives the refit, which an earlier release made." if refit.get("test") else ""
        return f"The folder predicts with the tuned {winner}.{other}"
    found = f"The folder predicts with the refit of {winner}; --method {winner} gives the tuned one."
    if refit["test"] is None:
        found += " The refit has learnt from the latest rows too, so it has no test score of its own."
    return found


def verdict(summary: dict[str, Any]) -> list[str]:
    winner, metric = summary["best_method"], summary["metric"]
    if winner is None:
        return ["No method has a result yet."]
    recalibrated = (
        "before_conformal" in summary["methods"][winner]["best"] and metric in _CHANGED_BY_CONFORMAL
    )
    return [
        f"{winner} has the best validation {metric}{' before recalibration' if recalibrated else ''}.",
        *_comparisons(summary),
        *_intervals(summary),
        "Validation scores flatter a winner, because they chose it. Quote the test scores.",
        _model_handed_over(summary),
    ]
