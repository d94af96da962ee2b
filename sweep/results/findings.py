"""The summary in plain words: the verdict, and what to be wary of."""

import math
from typing import Any

from methods.core.metrics import INTERVAL_LEVEL
from search_spaces.catalog import all_methods
from sweep.results.ledger import Ledger

_FEW_TEST_ROWS = 100
_FEW_TEST_GROUPS = 20
_MOST_NAMES = 12
_CONTENDERS = 5
_CHANGED_BY_CONFORMAL = ("mace", "miscalibration_area", "interval_score")
_EDGE = 0.02
_FEWEST_STEPS = 4


def _listed(names: list[str], others: int) -> str:
    if len(names) > _MOST_NAMES:
        return f"all {others} others" if len(names) == others else f"{len(names)} of the {others} others"
    return ", ".join(names)


def verdict(summary: dict[str, Any]) -> list[str]:
    winner, metric = summary["best_method"], summary["metric"]
    if winner is None:
        return ["No method has a result yet."]
    others = {
        name: item["versus_best"]
        for name, item in summary["methods"].items()
        if name != winner and item["versus_best"]
    }
    sign = -1 if metric == "r2" else 1
    clear = {name: sign * item["difference"] for name, item in others.items() if item["significant"]}
    tied = [name for name in others if name not in clear]
    beaten = [name for name in clear if clear[name] > 0]
    ahead = [name for name in clear if clear[name] < 0]
    recalibrated = (
        "before_conformal" in summary["methods"][winner]["best"] and metric in _CHANGED_BY_CONFORMAL
    )
    lines = [f"{winner} has the best validation {metric}{' before recalibration' if recalibrated else ''}."]
    if tied:
        lines.append(f"{winner} cannot be told apart from {_listed(tied, len(others))} on these test rows.")
    if beaten:
        lines.append(f"On the test rows, {winner} is clearly better than {_listed(beaten, len(others))}.")
    if ahead:
        lines.append(
            f"On the test rows, {winner} is clearly worse than {_listed(ahead, len(others))}; "
            "test rows never change the choice."
        )
    return [*lines, "Validation scores flatter a winner, because they chose it. Quote the test scores."]


def _edge(value: Any, search: dict[str, Any]) -> str | None:
    if "low" not in search or value is None:
        return None
    low, high = search["low"], search["high"]
    # In a range of a few whole numbers, nearly every value is an edge.
    if isinstance(low, int) and high - low < _FEWEST_STEPS:
        return None
    place = math.log(value / low) / math.log(high / low) if search["log"] else (value - low) / (high - low)
    if place <= _EDGE:
        return "bottom"
    return "top" if place >= 1 - _EDGE else None


def _edges(ledger: Ledger, name: str) -> list[str]:
    record = ledger.methods[name]
    # Trial 0 was set, not found.
    if record.best is None or record.best.number == 0:
        return []
    found = []
    for key, value in record.best.config.items():
        end = _edge(value, record.space.get(key, {}))
        if end:
            found.append(f"{key} = {value:.3g} ({end})")
    if not found:
        return []
    return [f"{name}'s best trial sits on the edge of a range: {', '.join(found)}. --space can widen it."]


def _under_coverage(summary: dict[str, Any], conformal: bool) -> list[str]:
    shares = {}
    for name, method in summary["methods"].items():
        interval = (method["best"] or {}).get("coverage_interval")
        if interval and interval["high"] < INTERVAL_LEVEL:
            shares[name] = method["best"]["test"]["coverage"]
    if not shares:
        return []
    listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    found = f"These 90% intervals under-cover the test rows: {listed}."
    if conformal:
        return [f"{found} The test rows may differ from the calibration rows."]
    epistemic_only = [name for name, entry in all_methods().items() if entry.spread == "epistemic"]
    noiseless = [name for name in epistemic_only if name in shares]
    if noiseless:
        found += f" By definition there is no noise term in {' or '.join(noiseless)}."
    return [f"{found} --conformal recalibrates them."]


def _conformal_guarantee(settings: dict[str, Any]) -> list[str]:
    if settings.get("conformal") and settings.get("time"):
        return ["Under --time, conformal intervals keep their level only while the errors do not drift."]
    if settings.get("conformal") and settings.get("group"):
        return [
            "Under --group, conformal intervals keep their level only roughly, on average over the rows "
            "of many new groups, and not within any one group."
        ]
    return []


def warnings(ledger: Ledger, summary: dict[str, Any]) -> list[str]:
    found = _under_coverage(summary, bool(ledger.settings.get("conformal")))
    leakage_warnings = ledger.launch.get("suspicions", [])
    found += [*leakage_warnings, *_conformal_guarantee(ledger.settings)]
    rows, groups = summary["data"]["splits"]["test"], ledger.launch.get("test_groups", math.inf)
    if rows < _FEW_TEST_ROWS or (groups < _FEW_TEST_GROUPS and ledger.settings.get("group")):
        size = f"{rows} rows" + (f" in {groups} groups" if ledger.settings.get("group") else "")
        found.append(
            f"The test set is too small to tell close methods apart: {size}. "
            "Add rows, or raise --test-fraction."
        )
    for name, method in summary["methods"].items():
        errors = [trial.error for trial in ledger.methods[name].finished if trial.error]
        if errors and not method["best"]:
            found.append(
                f"{name} has no successful trial; more --trials tries again. First error: {errors[0]}"
            )
    for name, error in summary["errors"].items():
        found.append(f"{name}: {error}. The command that launched the sweep rebuilds what it can.")
    refit = summary.get("refit", {})
    coverage = refit.get("test", {}).get("coverage")
    standard_error = math.sqrt(INTERVAL_LEVEL * (1 - INTERVAL_LEVEL) / rows)
    if coverage is not None and coverage < INTERVAL_LEVEL - 2 * standard_error:
        found.append(f"The refit's 90% intervals under-cover: they hold {coverage:.0%} of the test rows.")
    if refit.get("error"):
        found.append(f"The refit failed: {refit['error']}")
    # Most methods have some value at an edge, so only the contenders' are worth a line.
    return found + [line for name in ledger.ranking()[:_CONTENDERS] for line in _edges(ledger, name)]
