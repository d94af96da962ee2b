"""One small plot. A `Chart` collects the marks, and a `Canvas` has matplotlib draw it with its axes."""

import contextlib
import io
import re
import textwrap
import threading
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import matplotlib.style
import numpy as np
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FixedFormatter, FixedLocator, LogLocator, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from methods.core.metrics import Column
from sweep.views.text import number

# Okabe and Ito's blue and vermilion, which every kind of colour vision tells apart. page.css repeats them.
BLUE, ORANGE, INK, GREY, PALE = "#0072b2", "#d55e00", "#1c2530", "#8793a1", "#e6eaef"
# In points. The words keep their room, and the plot takes the rest of the width.
_WIDTH, _PLOT_HEIGHT, _FONT = 200, 118, 10
# No common font's characters are wider on average, so no label is cut in any browser.
_CHARACTER = 0.65 * _FONT
_LONGEST_NAME = 16
# The share of each axis, at each end, that keeps marks clear of the frame.
_MARGIN = 0.05
_STYLE = {
    # Words stay text that can be searched, and none is taken for mathtext.
    "svg.fonttype": "none",
    "text.parse_math": False,
    "font.family": "DejaVu Sans",
    "font.size": _FONT,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1,
    "grid.color": PALE,
    "grid.linewidth": 0.6,
    "xtick.bottom": False,
    "ytick.left": False,
    "xtick.major.pad": 0,
    "ytick.major.pad": 0,
}
# Matplotlib's style is global.
_DRAWING = threading.Lock()


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    log: bool = False
    whole: bool = False
    # Names for the values 0, 1, …, in place of numbers.
    names: Sequence[str] = ()

    @classmethod
    def around(cls, label: str, values: ArrayLike, **kinds: Any) -> Self:
        finite = np.extract(np.isfinite(values), values)
        low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
        room = (abs(low) / 10 or 1) if high - low <= abs(low) * 1e-9 else 0
        return cls(label, low - room, high + room, **kinds)

    @property
    def limits(self) -> tuple[float, float]:
        if self.log:
            factor = (self.high / self.low) ** _MARGIN
            return self.low / factor, self.high * factor
        room = _MARGIN * (self.high - self.low)
        return self.low - room, self.high + room

    def ticks(self, room: float = _WIDTH) -> dict[float, str]:
        """Each value's label. There are fewer where they would not fit side by side in `room` points."""
        if self.names:
            return {place: textwrap.fill(name, _LONGEST_NAME) for place, name in enumerate(self.names)}
        low, high = self.limits
        for bins in (5, 4, 3, 2):
            locator: LogLocator | MaxNLocator = MaxNLocator(
                bins, steps=[1, 2, 2.5, 5, 10], integer=self.whole
            )
            if self.log and high / low > 10:
                locator = LogLocator(subs=(1, 3) if high / low < 100 else (1,), numticks=bins)
            ticks = {
                value: _tick_text(value) for value in locator.tick_values(low, high) if low <= value <= high
            }
            if len(ticks) * (_longest(ticks) + _CHARACTER) <= room:
                break
        return ticks


def _tick_text(value: float) -> str:
    if value and not 1e-3 <= abs(value) < 1e6:
        return np.format_float_scientific(value, 6, trim="-", exp_digits=1).replace("+", "")
    return f"{value:.8g}"


def _longest(ticks: dict[float, str]) -> float:
    """In points."""
    return _CHARACTER * max((len(line) for text in ticks.values() for line in text.split("\n")), default=0)


class Chart:
    """What is off the scale is drawn on the frame. A dot there becomes an arrowhead, and `note` says so."""

    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y = x, y
        self.marks: list[tuple[Path, dict[str, Any]]] = []
        # In shares of the frame, since their shape must not depend on the scales.
        self.arrowheads: list[tuple[Path, dict[str, Any]]] = []
        self._off_scale: list[float] = []

    @property
    def note(self) -> str:
        if not self._off_scale:
            return ""
        farthest = max(self._off_scale, key=lambda value: abs(value - self.y.low))
        text = number(farthest, 3) if np.isfinite(farthest) else "infinity"
        return f"off the scale: {len(self._off_scale)}, {'out to' if self._off_scale[1:] else 'at'} {text}"

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 1.3, dashed: bool = False) -> None:
        points, framed = self._points(x, y)
        is_off = (points != framed).any(1)
        # A stretch along the frame would pass for a value.
        skips = np.r_[True, is_off[:-1] & is_off[1:]][: len(points)]
        path = Path(framed, np.where(skips, Path.MOVETO, Path.LINETO))
        self._add(path, edgecolor=colour, linewidth=width, linestyle=(0, (3, 2.5)) if dashed else "solid")

    def band(self, x: Column, low: Column, high: Column, colour: str) -> None:
        _, outline = self._points(np.r_[x, x[::-1]], np.r_[low, high[::-1]])
        self._add(Path(outline), fill=True, facecolor=colour, linewidth=0, alpha=0.25)

    def whiskers(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str, width: float, alpha: float = 1
    ) -> None:
        ends = np.stack([self._points(x, low)[1], self._points(x, high)[1]], axis=1)
        path = Path(ends.reshape(-1, 2), np.tile([Path.MOVETO, Path.LINETO], len(ends)))
        self._add(path, edgecolor=colour, linewidth=width, alpha=alpha, capstyle="round")

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, size: float = 4, alpha: float = 1) -> None:
        points, framed = self._points(x, y)
        is_known = ~np.isnan(points).any(1)
        is_off = is_known & (points != framed).any(1)
        across, up = points[is_known & ~is_off].T
        # A round stroke of no length takes a fifth of a marker's bytes.
        self.whiskers(across, up, up, colour, size, alpha)
        for point, place in zip(points[is_off], framed[is_off], strict=True):
            along = int(point[1] != place[1])
            self._off_scale.append(point[along])
            self.arrowheads.append(
                (self._arrowhead(place, along, point[along] > place[along]), {"color": colour})
            )

    def ring(self, x: float, y: float) -> None:
        self.whiskers(x, y, y, INK, 8.5)
        self.whiskers(x, y, y, "white", 4.5)

    def _points(self, x: ArrayLike, y: ArrayLike) -> tuple[Column, Column]:
        """As they are, and moved into the frame."""
        points = np.column_stack(np.broadcast_arrays(np.atleast_1d(x), np.atleast_1d(y))).astype(float)
        return points, points.clip(*np.transpose([self.x.limits, self.y.limits]))

    def _arrowhead(self, place: Column, along: int, is_above: bool) -> Path:
        tip = []
        for axis, value in zip((self.x, self.y), place, strict=True):
            low, high, value = np.log([*axis.limits, value]) if axis.log else (*axis.limits, value)
            tip.append((value - low) / (high - low))
        corners = np.array([[0, 0], [-1, -0.55], [-1, 0.55], [0, 0]]) * (1 if is_above else -1)
        return Path(tip + (corners[:, ::-1] if along else corners) * [0.04, 0.05], closed=True)

    def _add(self, path: Path, **style: Any) -> None:
        if len(path):
            # Simplifying would drop the dots.
            path.should_simplify = False
            self.marks.append((path, {"fill": False} | style))


def as_svg(figure: Figure) -> str:
    """An element for a page, of a figure from within `drawing`. It has no ids, which would repeat there."""
    drawn = io.StringIO()
    FigureCanvasSVG(figure).print_svg(drawn, metadata={"Date": None})
    shapes = "".join(re.findall(r"<path d=[^>]*>|<text .*?</text>", drawn.getvalue(), re.DOTALL))
    # A tenth of a point is finer than a screen.
    shapes = re.sub(r'<path d="[^"]*"', lambda path: re.sub(r"(?<=\.\d)\d+|\n", "", path[0]), shapes)
    shapes = re.sub(r' clip-path="[^"]*"|font(-size|-family)?: [^;"]*(; )?', "", shapes)
    width, height = 72 * figure.get_size_inches()
    return f'<svg viewBox="0 0 {width:.0f} {height:.0f}">{shapes}</svg>'


class Canvas:
    """One figure for all of a page's charts, because making axes takes longer than drawing them."""

    def __init__(self) -> None:
        self._figure = Figure(dpi=72, frameon=False)
        self._axes = self._figure.add_axes((0, 0, 1, 1), autoscale_on=False)
        self._axes.patch.set_visible(False)

    def svg(self, chart: Chart) -> str:
        self._draw(chart)
        return as_svg(self._figure)

    def png(self, chart: Chart) -> bytes:
        self._draw(chart)
        drawn = io.BytesIO()
        self._figure.set_frameon(True)
        self._figure.savefig(drawn, format="png", dpi=288)
        self._figure.set_frameon(False)
        return drawn.getvalue()

    def _draw(self, chart: Chart) -> None:
        axes = self._axes
        for patch in list(axes.patches):
            patch.remove()
        self._set_axes(chart)
        for marks, transform in ((chart.marks, axes.transData), (chart.arrowheads, axes.transAxes)):
            for path, style in marks:
                axes.add_artist(
                    PathPatch(
                        path, transform=transform, joinstyle="round", snap=False, clip_on=False, **style
                    )
                )

    def _set_axes(self, chart: Chart) -> None:
        """The margins come from the labels' lengths. A layout engine would draw everything twice."""
        axes, y_ticks = self._axes, chart.y.ticks(room=np.inf)
        left = 2 * _FONT + _longest(y_ticks)
        x_ticks = chart.x.ticks(room=_WIDTH - left)
        longest = _longest(x_ticks)
        lines = max((text.count("\n") + 1 for text in x_ticks.values()), default=1)
        is_slanted = len(x_ticks) * longest > _WIDTH - left - _FONT
        if is_slanted:
            left, right = max(left, 0.71 * longest), float(_FONT)
            bottom = 0.71 * (longest + lines * _FONT) + 2 * _FONT
        else:
            right = 4 if chart.x.names else max(longest / 2, 4)
            bottom = (1.2 * lines + 1.9) * _FONT
        width, height = _WIDTH - left - right, bottom + _PLOT_HEIGHT + _FONT / 2
        self._figure.set_size_inches(_WIDTH / 72, height / 72)
        axes.set_position((left / _WIDTH, bottom / height, width / _WIDTH, _PLOT_HEIGHT / height))
        axes.set_xscale("log" if chart.x.log else "linear")
        axes.set_yscale("log" if chart.y.log else "linear")
        axes.set_xlim(chart.x.limits)
        axes.set_ylim(chart.y.limits)
        for side, ticks in ((axes.xaxis, x_ticks), (axes.yaxis, y_ticks)):
            side.set_major_locator(FixedLocator(list(ticks)))
            side.set_major_formatter(FixedFormatter(list(ticks.values())))
            side.set_minor_locator(NullLocator())
        for tick in axes.xaxis.get_major_ticks(len(x_ticks)):
            tick.label1.set_rotation(45 if is_slanted else 0)
            tick.label1.set_rotation_mode("anchor")
            tick.label1.set_horizontalalignment("right" if is_slanted else "center")
        # Centred on the plot, unless it is too long for that.
        middle = min(left + width / 2, _WIDTH - _CHARACTER * len(chart.x.label) / 2)
        axes.set_xlabel(chart.x.label, verticalalignment="bottom")
        axes.set_ylabel(chart.y.label, verticalalignment="top")
        axes.xaxis.set_label_coords(max(middle / _WIDTH, 0.5), 1 / height, self._figure.transFigure)
        upright = min(bottom + _PLOT_HEIGHT / 2, height - _CHARACTER * len(chart.y.label) / 2)
        axes.yaxis.set_label_coords(2 / _WIDTH, max(upright / height, 0.5), self._figure.transFigure)


@contextlib.contextmanager
def drawing() -> Iterator[Canvas]:
    """A canvas in our own style, whatever the user's is."""
    with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The browser has the glyphs that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph")
        yield Canvas()
