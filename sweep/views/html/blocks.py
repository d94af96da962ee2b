"""What a page is made of. All text here is plain, and the template escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from sweep.views.html.chart import Chart

# In pixels. A table that needs more than its place has is set as a card for each row, so no number is cut.
TABLE_WIDTHS = (320, 440, 560, 680, 800, 900, 1000, 1100, 100_000)


@dataclass(frozen=True)
class Gauge:
    """A table cell with a bar, or with a dot and its whisker. Places run from 0 to 1."""

    text: str
    place: float
    whisker: tuple[float, float] | None = None
    reference: float | None = None
    flagged: bool = False


class Strong(str):
    """A table cell in bold."""

    is_strong = True


@dataclass(frozen=True)
class Link:
    text: str
    # Relative to the page.
    target: str


Cell = str | Gauge | Link


def _width(cell: Cell, wraps: bool) -> float:
    """In pixels, in the widest of the common fonts."""
    if isinstance(cell, Link):
        return _width(cell.text, wraps)
    if isinstance(cell, str):
        return 8.7 * (min(len(cell), 20) if wraps else len(cell))
    return 6.8 * len(cell.text) if cell.whisker else 34 + 8.7 * len(cell.text)


@dataclass(frozen=True)
class Table:
    """The first column holds names, the `prose` columns wrap, and the others hold numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    prose: Sequence[int] = ()
    highlight: str | None = None

    @property
    def needed_width(self) -> int:
        """The first of `TABLE_WIDTHS` in which it fits. A table with no header always does, and needs 0."""
        if not self.header:
            return 0
        needed = 0.0
        for column, (title, *cells) in enumerate(zip(self.header, *self.rows, strict=True)):
            longest_word = max(map(len, str(title).split()), default=0)
            widest = max((_width(cell, column == 0 or column in self.prose) for cell in cells), default=0)
            needed += 16 + max(8 * longest_word, widest)
        return next((width for width in TABLE_WIDTHS if needed <= width), TABLE_WIDTHS[-1])

    def gauge_characters(self, column: int) -> int:
        """Gauges leave the same room for their texts, so that their scales line up."""
        cells = (row[column] for row in self.rows)
        return max(len(cell.text) for cell in cells if isinstance(cell, Gauge))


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
    """With a `toggle`, it is collapsed behind a line of that text, unless `is_open`."""

    table: Table | None = None
    panels: Sequence[Panel] = ()
    note: str = ""
    toggle: str = ""
    is_open: bool = False
    pictures: Sequence[Picture] = ()
    # From `chart.as_svg`, which has escaped its words.
    svg: str = ""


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
    """The best methods' panels, with the others collapsed."""
    first, rest = panels[:shown], panels[shown:]
    collapsed = [Group(panels=rest, toggle=f"The other methods ({len(rest)})")] if rest else []
    return [Group(panels=first, note=note), *collapsed]


def long_table(table: Table, note: str = "", shown: int = 12) -> list[Group]:
    """The table's first rows, with the others collapsed."""
    first, rest = (replace(table, rows=rows) for rows in (table.rows[:shown], table.rows[shown:]))
    collapsed = [Group(rest, toggle=f"The rest of the table ({len(rest.rows)})")] if rest.rows else []
    return [Group(first, note=note), *collapsed]
