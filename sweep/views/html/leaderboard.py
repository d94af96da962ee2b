"""The leaderboard: each method's scores, with how sure they are."""

from typing import Any

import numpy as np

from methods.core.metrics import INTERVAL_LEVEL
from sweep.results.summary import ranked_methods
from sweep.results.verdict import coverage_text
from sweep.views.html.blocks import Gauge, Group, Section, Table
from sweep.views.html.chart import Axis
from sweep.views.text import (
    add_convergence,
    difference_key,
    difference_text,
    duration,
    gain_text,
    metric_text,
    metric_title,
)

Method = dict[str, Any]
_COVERAGE_SCALE = Axis("", 0.6, 1)


def _gauge(text: str, scale: Axis, values: list[float], flagged: bool) -> Gauge:
    """`values` are the dot, the two ends of its whisker, and the reference line."""
    value, low, high, reference = np.interp(values, scale.limits, (0, 1))
    return Gauge(text, value, (low, high), reference, flagged)


def _difference_scale(methods: dict[str, Method]) -> Axis:
    versus = [method["versus_best"] or {} for method in methods.values()]
    ends = np.array([item[end] for item in versus for end in ("low", "high") if item.get(end)] or [1])
    # One hopeless method must not squeeze the close ones into a dot.
    reach = 8 * np.median(np.abs(ends))
    return Axis.around("", np.append(ends.clip(-reach, reach), 0))


def _versus_best(method: Method, scale: Axis) -> str | Gauge:
    versus = method["versus_best"]
    if not versus or versus["low"] is None:
        return "-"
    text = difference_text(versus)
    return _gauge(
        text, scale, [versus["difference"], versus["low"], versus["high"], 0], versus["significant"]
    )


def _coverage_gauge(best: dict[str, Any]) -> str | Gauge:
    interval = best.get("coverage_interval")
    if not interval or best["test"]["coverage"] is None:
        return "-"
    share, low, high = best["test"]["coverage"], interval["low"], interval["high"]
    is_off = best["intervals"] != "hold"
    text = coverage_text(share, interval) + (" *" if is_off else "")
    return _gauge(text, _COVERAGE_SCALE, [share, low, high, INTERVAL_LEVEL], is_off)


def _every_metric(methods: dict[str, Method], split: str, title: str) -> list[Group]:
    scores = {name: method["best"][split] for name, method in methods.items() if method["best"].get(split)}
    keys = list(dict.fromkeys(key for found in scores.values() for key in found))
    rows = [[name, *(metric_text(found, key) for key in keys)] for name, found in scores.items()]
    table = Table(["method", *map(metric_title, keys)], rows)
    return [Group(table, toggle=f"Every metric on the {title}")] if rows else []


def leaderboard(summary: dict[str, Any]) -> Section | None:
    methods, metric, winner = ranked_methods(summary), summary["metric"], summary["best_method"]
    scale, title = _difference_scale(methods), metric_title(metric)
    others = [key for key in ("rmse", "nll") if key != metric]
    header = ["method", f"test {title}", "difference from the winner", "90% coverage", "raw coverage"]
    header += [
        f"val {title}",
        *(f"test {metric_title(key)}" for key in others),
        "tuning gain",
        "trials",
        "cost",
    ]
    rows = [
        [
            name,
            metric_text(method["best"]["test"], metric),
            "winner" if name == winner else _versus_best(method, scale),
            _coverage_gauge(method["best"]),
            metric_text(method["best"]["test_raw"], "coverage"),
            metric_text(method["best"]["val"], metric),
            *(metric_text(method["best"]["test"], key) for key in others),
            gain_text(method, metric),
            str(sum(method["trials"].values())),
            duration(method["seconds"]),
        ]
        for name, method in methods.items()
    ]
    if not rows:
        return None
    add_convergence(header, rows, methods)
    note = (
        f"{difference_key(summary)} A star on coverage: the intervals are too narrow or too wide. "
        "Brackets and whiskers are 95% intervals, and those of the differences hold for all methods at once. "
        "An arrowhead is off the scale. Raw coverage is the method's own, before any calibration. "
        "Tuning gain is the validation gain over the untuned defaults. "
        "Cost is the time of all the method's trials."
    )
    namesakes = "".join(
        f" {name} is a plug-in's method, and not the built-in one of that name."
        for name, method in methods.items()
        if method.get("hides_built_in")
    )
    return Section(
        "Leaderboard",
        f"Methods are ranked by validation {title} ({'higher' if metric == 'r2' else 'lower'} is better), "
        f"and the upright line is the winner, or 90%.{namesakes}",
        [
            Group(Table(header, rows, prose=(2, 3), highlight=winner), note=note),
            *_every_metric(methods, "test", "test rows"),
            *_every_metric(methods, "test_raw", "test rows, before calibration"),
            *_every_metric(methods, "val", "validation rows"),
        ],
    )
