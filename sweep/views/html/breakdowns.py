"""Where the error lies, and which features the winner leans on."""

from typing import Any

from sweep.results.ledger import Ledger
from sweep.results.row_scores import is_scored
from sweep.results.thumbnails import read_thumbnails
from sweep.results.verdict import intervals_text
from sweep.views.html.blocks import Gauge, Group, Picture, Section, Table, long_table
from sweep.views.text import metric_text, metric_title, number


def _bars(values: list[float | None], texts: list[str]) -> list[Gauge | str]:
    """Bars from zero, on one scale. With a negative value there are only the texts."""
    known = [value for value in values if value is not None]
    if not any(known) or min(known) < 0:
        return list(texts)
    return [
        text if value is None else Gauge(text, value / max(known))
        for value, text in zip(values, texts, strict=True)
    ]


def _slice_table(column: str, by_label: dict[str, dict[str, Any]], metric: str) -> Table:
    keys = [key for key in ("rmse", "coverage", "interval_width", "retained_fraction") if key != metric]
    keys = [key for key in keys if any(scores.get(key) is not None for scores in by_label.values())]
    objective = _bars(
        [scores[metric] for scores in by_label.values()],
        [metric_text(scores, metric) for scores in by_label.values()],
    )
    rows = [
        [
            label,
            bar,
            f"{scores['rows']:,}",
            intervals_text(scores),
            *(metric_text(scores, key) for key in keys),
        ]
        for (label, scores), bar in zip(by_label.items(), objective, strict=True)
    ]
    return Table(
        [column, metric_title(metric), "test rows", "intervals", *map(metric_title, keys)], rows, prose=(1,)
    )


def slices(summary: dict[str, Any]) -> Section | None:
    sliced = {name: method["slices"] for name, method in summary["methods"].items() if "slices" in method}
    if not sliced:
        return None
    leader, groups = next(iter(sliced)), []
    for column, by_label in sliced[leader].items():
        groups.append(Group(_slice_table(column, by_label, summary["metric"])))
        for key in (summary["metric"], "coverage") if len(sliced) > 1 else ():
            rows = [
                [name, *(metric_text(found[column][label], key) for label in by_label)]
                for name, found in sliced.items()
            ]
            toggle = f"Every method's {metric_title(key)} by {column}"
            groups.append(Group(Table(["method", *by_label], rows), toggle=toggle))
    return Section(
        "Slices",
        f"These are {leader}'s test scores on each part of the data, where a good average can hide "
        "a bad part, and a part with few rows is noisy.",
        groups,
    )


def most_uncertain_images(ledger: Ledger, summary: dict[str, Any]) -> Section | None:
    winner = summary["best_method"]
    entries = read_thumbnails(ledger.folder / winner) if winner and is_scored(ledger, winner) else []
    if not entries:
        return None

    def lines(entry: dict[str, Any]) -> list[str]:
        keys = ("y", "mean", "std", "lower", "upper")
        y, mean, std, lower, upper = (number(entry.get(key), 3) for key in keys)
        spread = f"± {std}" if "std" in entry else f"({lower} to {upper})"
        return [f"predicted {mean} {spread}", f"observed {y}, row {entry['row']}"]

    return Section(
        "Most uncertain images",
        f"These are the test images on which {winner}'s spread is largest, as it sees them, "
        "and at most four of one group.",
        [Group(pictures=[Picture(entry["name"], entry["jpeg"], lines(entry)) for entry in entries])],
    )


def feature_importance(ledger: Ledger, summary: dict[str, Any]) -> Section | None:
    winner = summary["best_method"]
    moves = ledger.methods[winner].importance if winner else None
    if not moves:
        return None
    features = sorted(moves, key=lambda feature: -moves[feature].get("mean", 0))
    columns = {}
    for key, title in (("mean", "moves the mean by"), ("std", "moves the spread (std) by")):
        values = [moves[feature].get(key) for feature in features]
        if any(values):
            columns[title] = _bars(values, [number(value, 3) for value in values])
    header, rows = ["feature", *columns], list(zip(features, *columns.values(), strict=True))
    shown, total = len(features), len(summary["data"]["features"])
    note = f"Only the first {shown} of {total} features are measured." if total > shown else ""
    measure = {"shapley": "by its Shapley values on", "permutation": "when it is shuffled among"}
    return Section(
        "Features",
        f"Each bar is how far a feature moves {winner}'s prediction on average, in the target's units, "
        f"{measure[ledger.methods[winner].importance_by]} validation rows: what the model uses, not what "
        "causes the target.",
        long_table(Table(header, rows, prose=(1, 2)), note),
    )
