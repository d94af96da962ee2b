"""The closing leaderboard."""

import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sweep.common.own_files import REPORT
from sweep.planning.tracking_uri import how_to_serve
from sweep.results.summary import ranked_methods, scored_bests, winner_test_scores
from sweep.results.verdict import coverage_text, intervals_text
from sweep.views.terminal.screen import Screen
from sweep.views.text import (
    add_convergence,
    difference_key,
    difference_text,
    duration,
    gain_text,
    number,
    percent,
)

# A header, and its rows.
_Table = tuple[list[str], list[list[object]]]


def _coverage(best: dict[str, Any]) -> str:
    interval = best.get("coverage_interval")
    if not interval or best["test"]["coverage"] is None:
        return "-"
    return coverage_text(best["test"]["coverage"], interval)


def _raw_coverage(best: dict[str, Any]) -> str:
    share = (best.get("test_raw") or {}).get("coverage")
    return "-" if share is None else f"{share:.0%}"


def _show_leaderboard(summary: dict[str, Any], screen: Screen) -> None:
    metric = summary["metric"]
    tested = list(dict.fromkeys([metric, "rmse", "nll"]))
    rows = [
        [
            name,
            number(method["best"]["val"][metric]),
            *(number((method["best"]["test"] or {}).get(key)) for key in tested),
            "best" if name == summary["best_method"] else difference_text(method["versus_best"]),
            _coverage(method["best"]),
            _raw_coverage(method["best"]),
            gain_text(method, metric),
            duration(method["seconds"]),
        ]
        for name, method in ranked_methods(summary).items()
    ]
    header = ["method", f"val {metric}", *(f"test {key}" for key in tested)]
    header += ["versus best", "90% cover", "raw", "tuning", "cost"]
    add_convergence(header, rows, ranked_methods(summary))
    optional = [name for name in ("test nll", "test rmse", "tuning", "cost") if name != f"test {metric}"]
    screen.table(header, rows, optional=[*optional, f"val {metric}"])
    screen.show(f"[ ]: 95% interval. {difference_key(summary)}".rstrip(), "dim")
    screen.show("raw: the cover before calibration. tuning: validation gain over the defaults.", "dim")


def _conformal_table(bests: dict[str, dict[str, Any]]) -> _Table:
    rows: list[list[object]] = []
    for name, best in bests.items():
        if "before_conformal" in best:
            sides = best["before_conformal"]["test"], best["test"]
            coverages = [percent(side["coverage"]) for side in sides]
            rows.append([name, *coverages, *(number(side["interval_width"]) for side in sides)])
    return ["conformal", "cover before", "cover after", "width before", "width after"], rows


def _repeats_table(summary: dict[str, Any]) -> _Table:
    metric = summary["metric"]
    rows: list[list[object]] = []
    for name, method in ranked_methods(summary).items():
        repeats = method.get("repeats", {})
        spread = repeats.get("test", {}).get(metric)
        if spread:
            seeds = len(repeats["seeds"]) - repeats["failed"]
            chosen = (method["best"]["test"] or {}).get(metric)
            rows.append([name, seeds, number(spread["mean"]), number(spread["std"], 2), number(chosen)])
    return ["repeats", "seeds", f"mean test {metric}", "std", "chosen model"], rows


def _further_tables(summary: dict[str, Any]) -> Iterator[_Table]:
    """The tables that only some flags call for. The others have no rows."""
    metric, winner, bests = summary["metric"], summary["best_method"], scored_bests(summary)
    columns = [metric, "rmse", "90% cover"]

    def row(name: object, scores: dict[str, Any]) -> list[object]:
        return [name, number(scores[metric]), number(scores["rmse"]), percent(scores["coverage"])]

    yield _conformal_table(bests)
    yield ["ood rows", *columns], [row(name, best["ood"]) for name, best in bests.items() if "ood" in best]
    yield _repeats_table(summary)
    for column, slices in summary["methods"][winner].get("slices", {}).items():
        rows = [
            [*row(label, scores), intervals_text(scores), scores["rows"]] for label, scores in slices.items()
        ]
        yield [f"{winner} by {column}", *columns, "intervals", "test rows"], rows
    front = summary["methods"][winner].get("pareto_front")
    if front:
        rows = [[f"trial {point['trial']}", *map(number, point["val"].values())] for point in front]
        yield [f"{winner}'s Pareto front", *(f"val {key}" for key in front[0]["val"])], rows
    if summary.get("refit", {}).get("test") and winner in bests:
        sides = {"tuned": bests[winner], "refit": summary["refit"]}
        rows = [[*row(name, side["test"]), _raw_coverage(side)] for name, side in sides.items()]
        yield [f"{winner} on test rows", *columns, "raw"], rows


def _show_details(summary: dict[str, Any], screen: Screen) -> None:
    for header, rows in _further_tables(summary):
        if rows:
            screen.show("")
            screen.table(header, rows)
    test = winner_test_scores(summary)
    if test.get("retained_fraction") is not None:
        screen.show(
            f"\nAbstaining above a std of {summary['abstain_above']:g}, "
            f"{summary['best_method']} keeps {test['retained_fraction']:.0%} of the test rows, "
            f"and its RMSE falls by {number(test['rmse_delta'], 3)}."
        )


def show_results(
    summary: dict[str, Any], folder: Path, screen: Screen, tracking_uri: str | None = None
) -> None:
    screen.show("")
    if summary["best_method"]:
        _show_leaderboard(summary, screen)
        _show_details(summary, screen)
    screen.show("\n" + "\n".join(summary["verdict"]))
    for warning in summary["warnings"]:
        screen.show(f"warning: {warning}", "yellow")
    screen.show(f"\nResults: {folder / REPORT}")
    if summary["best_method"]:
        screen.show(f"Predict: uqsweep predict {shlex.quote(str(folder))} --data NEW.csv --output OUT.csv")
    if tracking_uri:
        show_runs(summary.get("runs_page"), tracking_uri, screen.show)


def show_runs(page: str | None, tracking_uri: str, write: Callable[[str], None]) -> None:
    command = how_to_serve(tracking_uri)
    if page or not command:
        write(f"Runs:    {page or tracking_uri}")
    if command:
        write(f"MLflow:  {command}")
