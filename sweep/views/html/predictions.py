"""Figures of the chosen models' held-out rows. Their size does not grow with the rows."""

from typing import Any

import numpy as np
import pandas as pd

from methods.core.metrics import CALIBRATION_LEVELS, Column, observed_coverage
from methods.core.weights import effective_rows, or_equal
from sweep.results.ledger import Ledger
from sweep.results.row_scores import is_scored, read_row_scores, weights_of
from sweep.results.summary import scored_bests
from sweep.views.html.blocks import Group, Panel, Section, Table, long_table, small_multiples
from sweep.views.html.chart import BLUE, GREY, INK, ORANGE, Axis, Chart, drawing
from sweep.views.text import change_text, metric_text, metric_title

_MOST_DOTS = 250
_SHARES = np.linspace(0.05, 1, 58)


def _spread(rows: pd.DataFrame) -> tuple[str, Column] | None:
    """A label and a value for the model's uncertainty in each row, if that varies."""
    if "std" in rows:
        label, values = "predictive std", rows["std"].to_numpy()
        if "y_std" in rows:
            values = np.sqrt(np.maximum(values**2 - rows["y_std"].to_numpy() ** 2, 0))
    elif "lower" in rows:
        label, values = "90% width", (rows["upper"] - rows["lower"]).to_numpy()
    else:
        return None
    return None if np.allclose(values, values[0], rtol=1e-6, atol=0) else (label, values)


def _calibration(test: pd.DataFrame, ood: pd.DataFrame) -> Chart | None:
    if "central_level" not in test:
        return None
    levels = CALIBRATION_LEVELS
    chart = Chart(Axis("promised coverage", 0, 1), Axis("observed coverage", 0, 1))
    chance = 1.96 * np.sqrt(levels * (1 - levels) / effective_rows(weights_of(test)))
    chart.band(levels, levels - chance, levels + chance, GREY)
    chart.line([0, 1], [0, 1], GREY, 0.7)
    if len(ood):
        chart.line(
            levels, observed_coverage(ood["central_level"].to_numpy(), weights_of(ood)), ORANGE, dashed=True
        )
    chart.line(levels, observed_coverage(test["central_level"].to_numpy(), weights_of(test)), BLUE)
    return chart


def calibration_plot(ledger: Ledger, method: str) -> bytes | None:
    """A scored method's calibration curve as a PNG file. None if it has no intervals. Any thread may ask."""
    rows = read_row_scores(ledger.folder, method)
    chart = _calibration(*(rows[rows["split"] == split] for split in ("test", "ood")))
    if chart is None:
        return None
    with drawing() as canvas:
        return canvas.png(chart)


def _predicted(test: pd.DataFrame, log_target: bool) -> Chart:
    rows = test.sample(min(len(test), _MOST_DOTS), random_state=0)
    y = rows["y"].to_numpy()
    log = log_target and y.max() > 100 * y.min() > 0
    x_axis = Axis.around("observed", y, log=log)
    room = 0 if log else (x_axis.high - x_axis.low) / 10
    chart = Chart(x_axis, Axis("predicted", x_axis.low - room, x_axis.high + room, log))
    missed = np.zeros(len(y), bool)
    if "lower" in rows:
        missed = (y < rows["lower"].to_numpy()) | (y > rows["upper"].to_numpy())
    for part, colour, alpha in ((rows[~missed], BLUE, 0.22), (rows[missed], ORANGE, 0.55)):
        if "lower" in rows:
            chart.whiskers(part["y"], part["lower"], part["upper"], colour, 0.7, alpha)
        chart.dots(part["y"], part["mean"], colour, 2.5, 0.85)
    chart.line([x_axis.low, x_axis.high], [x_axis.low, x_axis.high], INK, 0.7)
    return chart


def retained_rmse(
    errors: Column, uncertainty: Column, shares: Column, weight: Column | None = None
) -> Column:
    """The RMSE of each share of the rows, taking the least uncertain first."""
    order = np.argsort(uncertainty)
    weight = or_equal(weight, len(errors))[order]
    kept = np.cumsum(weight)
    last = np.maximum(np.searchsorted(kept - weight / 2, shares * kept[-1], side="right") - 1, 0)
    return np.sqrt(np.cumsum(weight * errors[order] ** 2)[last] / kept[last])


def _retained(test: pd.DataFrame, scores: dict[str, Any]) -> Chart | None:
    spread = _spread(test)
    if spread is None:
        return None
    errors = (test["y"] - test["mean"]).abs().to_numpy()
    curve = retained_rmse(errors, spread[1], _SHARES, weights_of(test))
    chart = Chart(Axis("fraction retained", 0, 1), Axis.around("RMSE", np.append(curve, 0)))
    chart.line([0, 1], curve[-1], GREY, 0.7)
    chart.line(_SHARES, retained_rmse(errors, errors, _SHARES, weights_of(test)), GREY, 1, dashed=True)
    chart.line(_SHARES, curve, BLUE)
    if scores.get("rmse_delta") is not None:
        chart.ring(scores["retained_fraction"], scores["rmse"] - scores["rmse_delta"])
    return chart


def _shift(test: pd.DataFrame, ood: pd.DataFrame) -> Chart | None:
    spread = None if ood.empty else _spread(pd.concat([test, ood]))
    if spread is None:
        return None
    label, values = spread
    shares = np.linspace(0.01, 0.99, 50)
    inside, outside = (
        np.quantile(part, shares, weights=weights_of(rows), method="inverted_cdf")
        for part, rows in zip(np.split(values, [len(test)]), (test, ood), strict=True)
    )
    chart = Chart(Axis.around(label, np.r_[inside, outside]), Axis("share of rows below", 0, 1))
    chart.line(inside, shares, BLUE)
    chart.line(outside, shares, ORANGE, dashed=True)
    return chart


def _shift_table(bests: dict[str, dict[str, Any]], metric: str) -> Table:
    keys = list(dict.fromkeys([metric, "rmse", "coverage", "interval_width"]))
    rows = [
        [name, *(change_text(best["test"], best["ood"], key) for key in keys)] for name, best in bests.items()
    ]
    return Table(["test → ood", *map(metric_title, keys)], rows)


def prediction_sections(ledger: Ledger, summary: dict[str, Any]) -> list[Section]:
    bests = {name: best for name, best in scored_bests(summary).items() if is_scored(ledger, name)}
    if not bests:
        return []
    panels: dict[str, list[Panel]] = {"calibration": [], "predicted": [], "retained": [], "shift": []}
    # One method's rows at a time, which bounds the memory.
    for name, best in bests.items():
        rows = read_row_scores(ledger.folder, name)
        test, ood = (rows[rows["split"] == split] for split in ("test", "ood"))
        for kind, chart, key in (
            ("calibration", _calibration(test, ood), "mace"),
            ("predicted", _predicted(test, bool(ledger.settings.get("target-transform"))), "rmse"),
            ("retained", _retained(test, best["test"]), None),
            ("shift", _shift(test, ood), None),
        ):
            if chart:
                remark = f"{metric_title(key)} {metric_text(best['test'], key)}" if key else ""
                panels[kind].append(Panel(name, chart, remark))

    def groups(kind: str, reason: str = "") -> list[Group]:
        drawn = {panel.title for panel in panels[kind]}
        absent = ", ".join(name for name in bests if name not in drawn)
        return small_multiples(panels[kind], f"Not drawn, {reason}: {absent}." if absent else "")

    has_ood, test_rows = not ood.empty, len(test)
    splits = {"test rows": "line"} | ({"out-of-distribution rows": "line dashed orange"} if has_ood else {})
    sample = f"the same {_MOST_DOTS} random test rows" if test_rows > _MOST_DOTS else "the test rows"
    threshold = summary["abstain_above"]
    sections = [
        Section(
            "Calibration",
            "An honest model follows the diagonal: below it the intervals are too narrow, above it too wide.",
            groups("calibration", "for want of intervals"),
            splits | {"what chance allows, if rows are independent": "band"},
        ),
        Section(
            "Predicted against observed",
            f"Each dot is the predicted {summary['data']['target']} for one of {sample}, "
            "and nine in ten of their 90% intervals should reach the diagonal.",
            groups("predicted"),
            {"prediction": "dot", "its interval misses": "dot orange"},
        ),
        Section(
            "Error against fraction retained",
            "Moving left drops the test rows that the model is least sure of, "
            "so the curve falls if it knows when it is wrong.",
            groups("retained", "for want of a spread that varies"),
            {"least sure first": "line", "at random": "line grey", "largest error first": "line dashed grey"}
            | ({f"abstaining above a std of {threshold:g}": "ring"} if threshold else {}),
        ),
    ]
    if has_ood:
        sections.append(
            Section(
                "Out of distribution",
                "A model that notices unfamiliar rows widens its spread there, "
                "which moves the dashed curve to the right and keeps the coverage near 90%.",
                [
                    *groups("shift", "for want of a spread that varies"),
                    *long_table(_shift_table(bests, summary["metric"])),
                ],
                splits,
            )
        )
    return sections
