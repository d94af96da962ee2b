"""The tables that only some sweeps call for."""

from collections import Counter
from typing import Any

from sweep.results.ledger import STACK, Ledger, stack_weights
from sweep.results.summary import ranked_methods, scored_bests
from sweep.views.html.blocks import Gauge, Section, Table, long_table
from sweep.views.text import change_text, metric_text, metric_title, number, percent

_MOST_CAUSES = 5
_LONGEST_CAUSE = 400


def _section(title: str, caption: str, table: Table) -> Section | None:
    return Section(title, caption, long_table(table)) if table.rows else None


def conformal(summary: dict[str, Any]) -> Section | None:
    keys = ("coverage", "interval_width", "interval_score", "mace")
    rows = [
        [name, *(change_text(best["before_conformal"]["test"], best["test"], key) for key in keys)]
        for name, best in scored_bests(summary).items()
        if "before_conformal" in best
    ]
    return _section(
        "Conformal",
        "Conformal intervals, set on rows that the model did not train on, should hold near 90%, "
        "and the width shows the price.",
        Table(["before → after", *map(metric_title, keys)], rows),
    )


def repeats(summary: dict[str, Any]) -> Section | None:
    keys = list(dict.fromkeys([summary["metric"], "rmse", "coverage"]))

    def text(spread: dict[str, Any], key: str) -> str:
        mean, std = metric_text({key: spread.get("mean")}, key), spread.get("std")
        if std is None:
            return mean
        return f"{mean} ± {percent(std) if key == 'coverage' else number(std, 2)}"

    rows = []
    for name, method in summary["methods"].items():
        found = method.get("repeats")
        if found:
            seeds = str(len(found["seeds"])) + (f" ({found['failed']} failed)" if found["failed"] else "")
            spreads = [text(found.get("test", {}).get(key, {}), key) for key in keys]
            rows.append([name, seeds, *spreads, metric_text(method["best"]["test"], keys[0])])
    return _section(
        "Repeats",
        "These are the test scores' mean ± std over new seeds on the same split. "
        "The leaderboard's intervals count this luck of training, and that of the test rows too.",
        Table(["method", "seeds", *map(metric_title, keys), f"chosen model's {metric_title(keys[0])}"], rows),
    )


def refit(summary: dict[str, Any]) -> Section | None:
    found = summary.get("refit", {})
    if not found.get("test"):
        return None
    keys = list(dict.fromkeys([summary["metric"], "rmse", "nll", "coverage", "interval_width"]))
    sides = {"tuned": summary["methods"][found["method"]]["best"], "refit": found}
    rows = [
        [
            name,
            *(metric_text(side["test"], key) for key in keys),
            metric_text(side.get("test_raw"), "coverage"),
        ]
        for name, side in sides.items()
    ]
    return _section(
        "Refit",
        "The winner is retrained on the training and validation rows, saved as refit/, and scored on the "
        "same test rows. Every other section is of the tuned models.",
        Table([found["method"], *map(metric_title, keys), "raw coverage"], rows),
    )


def stack(summary: dict[str, Any]) -> Section | None:
    methods = ranked_methods(summary)
    if STACK not in methods:
        return None
    members = stack_weights(methods[STACK]["best"]["config"]).items()
    rows: list[list[str | Gauge]] = [[name, Gauge(weight, float(weight))] for name, weight in members]
    return _section(
        "Stack",
        "The stack mixes these chosen models, with weights fitted on validation rows.",
        Table(["method", "weight"], rows, prose=(1,)),
    )


def failures(ledger: Ledger) -> Section | None:
    rows = []
    for name, record in ledger.methods.items():
        errors = Counter(trial.error or "unknown" for trial in record.finished if trial.state == "failed")
        causes = errors.most_common(_MOST_CAUSES)
        rest = errors.total() - sum(count for _, count in causes)
        if rest:
            causes.append(("other causes", rest))
        for cause, count in causes:
            shortened = cause if len(cause) <= _LONGEST_CAUSE else cause[:_LONGEST_CAUSE] + "…"
            rows.append([name, f"{count} of {len(record.finished)}", shortened])
    return _section(
        "Failed trials",
        "These are the commonest causes, and trials.csv has each trial's.",
        Table(["method", "trials", "cause"], rows, prose=(2,)),
    )


def skipped(summary: dict[str, Any]) -> Section | None:
    return _section(
        "Skipped methods",
        "These methods do not suit the data, and were not run.",
        Table(["method", "why"], list(summary["skipped"].items()), prose=(1,)),
    )
