"""The summary's warnings: what to be wary of, in plain words."""

import math
from typing import Any

from search_spaces.catalog import all_methods
from sweep.common.errors import listed
from sweep.common.own_files import REFIT
from sweep.results.convergence import R_HAT_LIMIT, r_hat_text
from sweep.results.ledger import FORMAT, STACK, Ledger

_FEW_TEST_ROWS = 100
_FEW_TEST_GROUPS = 20
_CONTENDERS = 5
_EDGE = 0.02
_FEWEST_STEPS = 4
# A raw 90% interval that holds less than this share owes its coverage to calibration.
_LEAST_RAW_COVERAGE = 0.75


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
    # Trial 0 was set, not found. auto's ranges are narrow on purpose.
    if record.best is None or record.best.number == 0 or ledger.launch.get("auto"):
        return []
    # The stored ranges are the earlier release's.
    if record.spans_releases and record.best.format == ledger.format:
        return []
    found = []
    for key, value in record.best.config.items():
        end = _edge(value, record.space.get(key, {}))
        if end:
            found.append(f"{key} = {value:.3g} ({end})")
    if not found:
        return []
    return [f"{name}'s best trial sits on the edge of a range: {', '.join(found)}. --space can widen it."]


def _percentages(shares: dict[str, float]) -> str:
    return ", ".join(f"{name} {share:.0%}" for name, share in shares.items())


def _noiseless(shares: dict[str, float]) -> str:
    """A sentence on the methods among these whose raw intervals could not do better."""
    names = [name for name, entry in all_methods().items() if entry.spread == "epistemic" and name in shares]
    return f" By definition there is no noise term in {' or '.join(names)}." if names else ""


def _is_calibrated(settings: dict[str, Any]) -> bool:
    return bool(settings.get("conformal") or settings.get("calibrate") == "auto")


def _under_coverage(summary: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    scored = {name: method["best"] or {} for name, method in summary["methods"].items()}
    scored["the refit"] = summary.get("refit", {})
    shares = {
        name: item["test"]["coverage"]
        for name, item in scored.items()
        if item.get("intervals") == "too narrow"
    }
    if not shares:
        return []
    found = f"These 90% intervals under-cover the test rows: {_percentages(shares)}."
    if not _is_calibrated(settings):
        return [f"{found}{_noiseless(shares)} A new sweep with --calibrate auto corrects them."]
    cause = "It may be chance. If rows share a site, batch or time, say so with --group or --time."
    if settings.get("time"):
        cause = "The errors may drift with time: `predict --adapt` follows them, and `check` watches for it."
    elif settings.get("group"):
        cause = "The test groups may differ from the others, and only more groups can show by how much."
    elif settings.get("split-column"):
        cause = "The rows that are marked test may differ. `recalibrate` on labelled rows like them."
    return [f"{found} They were calibrated on other rows. {cause}"]


def _raw_under_coverage(summary: dict[str, Any], settings: dict[str, Any]) -> list[str]:
    """Calibration must not hide a method that is far too sure of itself."""
    shares = {}
    for name, method in summary["methods"].items():
        best = method["best"] or {}
        raw, interval = (best.get("test_raw") or {}).get("coverage"), best.get("coverage_interval")
        if raw is not None and interval and raw < min(_LEAST_RAW_COVERAGE, interval["low"]):
            shares[name] = raw
    if not (shares and _is_calibrated(settings)):
        return []
    found = f"Before calibration, these 90% intervals held far too few test rows: {_percentages(shares)}."
    return [found + _noiseless(shares)]


def _refit_warnings(ledger: Ledger, summary: dict[str, Any]) -> list[str]:
    refit, winner, metric = summary.get("refit"), summary["best_method"], summary["metric"]
    if refit is None:
        is_stale = any(item["scores"] for item in ledger.refits) and (ledger.folder / REFIT).exists()
        advice = "refit/ holds an earlier winner, and is not used. Add --refit to train the present one."
        return [advice] if is_stale else []
    if refit.get("error"):
        return [f"The refit failed, and the same command tries it again: {refit['error']}"]
    versus = refit.get("versus_tuned")
    if versus and versus["significant"] and (versus["difference"] > 0) != (metric == "r2"):
        tuned = summary["methods"][winner]["best"]["test"][metric]
        return [
            f"On the test rows, the refit is clearly worse than the tuned {winner}: {metric} "
            f"{refit['test'][metric]:.3g} against {tuned:.3g}. Test rows never change the choice."
        ]
    return []


def _conformal_guarantee(settings: dict[str, Any]) -> list[str]:
    if settings.get("conformal") and settings.get("target-std"):
        return [
            "Under --target-std no true value is seen, so conformal intervals keep their level only roughly."
        ]
    if settings.get("conformal") and settings.get("time"):
        return [
            "Under --time, conformal intervals keep their level only while the errors do not drift. "
            "`predict --adapt` follows drift."
        ]
    if settings.get("conformal") and settings.get("group"):
        return [
            "Under --group, conformal intervals keep their level only roughly, on average over the rows "
            "of many new groups, and not within any one group."
        ]
    return []


def _unconverged(summary: dict[str, Any]) -> list[str]:
    return [
        f"{name}'s chains have not converged ({r_hat_text(chains)}; R-hat should be under {R_HAT_LIMIT}). "
        "Its scores hold, but its draws are not the posterior's. Raise --epochs or leapfrog_steps."
        for name, method in summary["methods"].items()
        if (chains := (method["best"] or {}).get("convergence")) and not chains["converged"]
    ]


def _across_releases(ledger: Ledger) -> list[str]:
    """Some methods train in another way now, so an earlier trial need not speak for today's method."""
    formats = {name: {trial.format for trial in ledger.methods[name].finished} for name in ledger.ranking()}
    formats.pop(STACK, None)
    earlier = [name for name, found in formats.items() if min(found) < FORMAT]
    if not (earlier and any(FORMAT in found for found in formats.values())):
        return []
    return [
        f"An earlier release trained trials of {listed(earlier)}. Their ranks and tuning gains may owe "
        "something to changes in the methods since, which a new --out would rule out."
    ]


def warnings(ledger: Ledger, summary: dict[str, Any]) -> list[str]:
    found = _refit_warnings(ledger, summary) + _under_coverage(summary, ledger.settings)
    found += _unconverged(summary) + _across_releases(ledger)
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
    found += _raw_under_coverage(summary, ledger.settings)
    # Most methods have some value at an edge, so only the contenders' are worth a line.
    return found + [line for name in ledger.ranking()[:_CONTENDERS] for line in _edges(ledger, name)]
