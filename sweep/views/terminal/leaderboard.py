"""The closing leaderboard."""

import shlex
from pathlib import Path
from typing import Any

from sweep.planning.tracking_uri import how_to_browse
from sweep.views.terminal.screen import Screen, duration, number

Method = dict[str, Any]


def _percent(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def _versus_best(method: Method) -> str:
    versus = method["versus_best"]
    if not versus or versus["low"] is None:
        return "-"
    difference, low, high = (number(versus[key], 2) for key in ("difference", "low", "high"))
    sign, mark = "+" * (versus["difference"] > 0), "*" if versus["significant"] else " "
    return f"{sign}{difference} [{low}, {high}]{mark}"


def _coverage(best: dict[str, Any]) -> str:
    if not (interval := best.get("coverage_interval")):
        return "-"
    return f"{best['test']['coverage']:.0%} [{100 * interval['low']:.0f}, {100 * interval['high']:.0f}]"


def gain_text(method: Method, metric: str) -> str:
    if not (default := method.get("default")):
        return "-"
    # NLL and R² have no natural zero, so a share of them means nothing.
    if metric in ("nll", "r2") or not default["val"][metric]:
        return number(default["gain"], 2)
    return f"{default['gain'] / default['val'][metric]:.1%}"


def _show_leaderboard(summary: dict[str, Any], ranked: dict[str, Method], screen: Screen) -> None:
    metric = summary["metric"]
    tested = list(dict.fromkeys([metric, "rmse", "nll"]))
    rows = [
        [
            name,
            number(method["best"]["val"][metric]),
            *(number((method["best"]["test"] or {}).get(key)) for key in tested),
            "best " if name == summary["best_method"] else _versus_best(method),
            _coverage(method["best"]),
            gain_text(method, metric),
            duration(method["seconds"]),
        ]
        for name, method in ranked.items()
    ]
    header = [
        "method",
        f"val {metric}",
        *(f"test {key}" for key in tested),
        "versus best ",
        "90% cover",
        "tuning",
        "cost",
    ]
    screen.table(
        header,
        rows,
        optional=[name for name in ("test nll", "test rmse", "tuning", "cost") if name != f"test {metric}"],
    )
    screen.show("[ ]: 95% interval. *: a clear difference. tuning: validation gain over the defaults.", "dim")


def _show_details(summary: dict[str, Any], ranked: dict[str, Method], screen: Screen) -> None:
    """The tables that only some flags call for."""
    metric = summary["metric"]
    tables: list[tuple[list[str], list[list[Any]]]] = []

    def row(name: object, scores: dict[str, Any]) -> list[object]:
        return [name, number(scores[metric]), number(scores["rmse"]), _percent(scores["coverage"])]

    bests = {name: method["best"] for name, method in ranked.items() if method["best"]["test"]}
    conformal = [
        [
            name,
            *(_percent(side["test"]["coverage"]) for side in sides),
            *(number(side["test"]["interval_width"]) for side in sides),
        ]
        for name, best in bests.items()
        if "before_conformal" in best and (sides := (best["before_conformal"], best))
    ]
    tables.append((["conformal", "cover before", "cover after", "width before", "width after"], conformal))
    columns = [metric, "rmse", "90% cover"]
    tables.append(
        (["ood rows", *columns], [row(name, best["ood"]) for name, best in bests.items() if "ood" in best])
    )
    repeats = [
        [
            name,
            len(method["repeats"]["seeds"]) - method["repeats"]["failed"],
            number(spread["mean"]),
            number(spread["std"], 2),
        ]
        for name, method in ranked.items()
        if (spread := method.get("repeats", {}).get("test", {}).get(metric))
    ]
    tables.append((["repeats", "seeds", f"mean test {metric}", "std"], repeats))
    winner = summary["best_method"]
    for column, slices in ranked[winner].get("slices", {}).items():
        rows = [[*row(label, scores), scores["rows"]] for label, scores in slices.items()]
        tables.append(([f"{winner} by {column}", *columns, "test rows"], rows))
    if front := ranked[winner].get("pareto_front"):
        rows = [[f"trial {point['trial']}", *map(number, point["val"].values())] for point in front]
        tables.append(([f"{winner}'s Pareto front", *(f"val {key}" for key in front[0]["val"])], rows))
    if "test" in summary.get("refit", {}):
        tables.append((["refit/ on test rows", *columns], [row(winner, summary["refit"]["test"])]))
    for header, rows in tables:
        if rows:
            screen.show("")
            screen.table(header, rows)
    if (kept := bests.get(winner, {}).get("test", {}).get("retained_fraction")) is not None:
        gain = number(bests[winner]["test"]["rmse_delta"], 3)
        screen.show(
            f"\nAbstaining above a std of {summary['abstain_above']:g}, "
            f"{winner} keeps {kept:.0%} of the test rows, and its RMSE falls by {gain}."
        )


def show_results(
    summary: dict[str, Any], folder: Path, screen: Screen, tracking_uri: str | None = None
) -> None:
    screen.show("")
    if ranked := {name: method for name, method in summary["methods"].items() if method["best"]}:
        _show_leaderboard(summary, ranked, screen)
        _show_details(summary, ranked, screen)
    screen.show("\n" + "\n".join(summary["verdict"]))
    for warning in summary["warnings"]:
        screen.show(f"warning: {warning}", "yellow")
    screen.show(f"\nResults: {folder / 'report.html'}")
    if ranked:
        screen.show(f"Predict: uqsweep predict {shlex.quote(str(folder))} --data NEW.csv --output OUT.csv")
    if tracking_uri:
        screen.show(f"Runs:    {how_to_browse(tracking_uri)}")
