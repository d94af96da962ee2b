"""What a page is made of. All text here is plain, and the template escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sweep.views.html.chart import Chart
from sweep.views.terminal.screen import number

_TITLES = {
    "r2": "R²",
    "coverage": "90% coverage",
    "interval_width": "90% width",
    "retained_fraction": "rows kept",
    "rmse_delta": "RMSE gain",
} | {name: name.upper() for name in ("rmse", "mae", "nll", "crps", "mace")}


def metric_title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def metric_text(scores: dict[str, Any] | None, metric: str) -> str:
    value = (scores or {}).get(metric)
    is_share = metric in ("coverage", "retained_fraction")
    return f"{value:.1%}" if is_share and value is not None else number(value)


def change_text(before: dict[str, Any], after: dict[str, Any], metric: str) -> str:
    texts = [metric_text(scores, metric) for scores in (before, after)]
    return "-" if texts == ["-", "-"] else " → ".join("none" if text == "-" else text for text in texts)


def setting_text(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True)
class Gauge:
    """A table cell with a bar, or with a dot and its whisker. Places run from 0 to 1."""

    text: str
    place: float
    whisker: tuple[float, float] | None = None
    reference: float | None = None
    flagged: bool = False


@dataclass(frozen=True)
class Table:
    """The first column holds names, the `prose` columns wrap, and the others hold numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str | Gauge]]
    prose: Sequence[int] = ()
    highlight: str | None = None

    def gauge_characters(self, column: int) -> int:
        """Gauges leave the same room for their texts, so that their scales line up."""
        return max(len(cell.text) for row in self.rows if isinstance(cell := row[column], Gauge))


@dataclass(frozen=True)
class Panel:
    """One of a set of small multiples."""

    title: str
    content: Chart | Table
    remark: str = ""


@dataclass(frozen=True)
class Picture:
    title: str
    # In base 64.
    jpeg: str
    lines: Sequence[str]


@dataclass(frozen=True)
class Group:
    """With a `fold`, it sits behind a line of that text."""

    table: Table | None = None
    panels: Sequence[Panel] = ()
    note: str = ""
    fold: str = ""
    is_open: bool = False
    pictures: Sequence[Picture] = ()


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    groups: Sequence[Group]
    # Each label, with the style of its swatch.
    legend: dict[str, str] = field(default_factory=dict)

    @property
    def anchor(self) -> str:
        return self.title.lower().replace(" ", "-")


def small_multiples(panels: Sequence[Panel], note: str = "", shown: int = 8) -> list[Group]:
    """The best methods' panels, with the others folded away."""
    first, rest = panels[:shown], panels[shown:]
    folded = [Group(panels=rest, fold=f"The other methods ({len(rest)})")] if rest else []
    return [Group(panels=first, note=note), *folded]


def long_table(table: Table, note: str = "", shown: int = 12) -> list[Group]:
    """The table's first rows, with the others folded away."""
    first, rest = (replace(table, rows=rows) for rows in (table.rows[:shown], table.rows[shown:]))
    folded = [Group(rest, fold=f"The rest of the table ({len(rest.rows)})")] if rest.rows else []
    return [Group(first, note=note), *folded]
