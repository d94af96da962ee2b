"""One small plot. Matplotlib draws the marks, and the page sets the words around them.

So every word stays text that wraps, can be searched and keeps its size on a phone, and none meets mathtext.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import LogLocator, MaxNLocator
from numpy.typing import ArrayLike

from methods.core.metrics import Column

# Okabe and Ito's blue and vermilion, which every kind of colour vision tells apart. page.css repeats them.
BLUE, ORANGE, INK, GREY, PALE = "#0072b2", "#d55e00", "#1c2530", "#8793a1", "#e6eaef"
_INCHES = (4, 3)
# The share of each axis, at each end, that keeps marks clear of the frame.
_MARGIN = 0.05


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

    def place(self, values: ArrayLike) -> Column:
        """From 0 to 1 across the frame. What is off the scale lands on the frame."""
        ends, found = np.array([self.low, self.high]), np.array(values, dtype=float, ndmin=1)
        if self.log:
            ends, found = np.log(ends), np.log(np.maximum(found, 1e-300))
        return np.clip(_MARGIN + (1 - 2 * _MARGIN) * (found - ends[0]) / (ends[1] - ends[0]), 0, 1)

    def ticks(self) -> list[tuple[float, str]]:
        if self.names:
            return list(zip(self.place(range(len(self.names))), self.names, strict=True))
        bins = 3 if self.log else 4
        locator: LogLocator | MaxNLocator = MaxNLocator(bins, steps=[1, 2, 2.5, 5, 10], integer=self.whole)
        if self.log and self.high / self.low > 6:
            locator = LogLocator(subs=_ticks_in_a_decade(self.high / self.low), numticks=4)
        values = np.asarray(locator.tick_values(self.low, self.high))
        places = zip(self.place(values), values, strict=True)
        return [(place, _tick_text(value)) for place, value in places if 0.01 < place < 0.99]


def _ticks_in_a_decade(span: float) -> tuple[int, ...]:
    if span < 20:
        return (1, 2, 5)
    return (1, 3) if span < 100 else (1,)


def _tick_text(value: float) -> str:
    if value and not 1e-3 <= abs(value) < 1e6:
        return np.format_float_scientific(value, 6, trim="-", exp_digits=1).replace("+", "")
    return f"{value:.8g}"


class Chart:
    def __init__(self, x: Axis, y: Axis) -> None:
        self.x, self.y, self.x_ticks, self.y_ticks = x, y, x.ticks(), y.ticks()
        self._figure = Figure(_INCHES, frameon=False)
        across = [[(0, place), (1, place)] for place, _ in self.y_ticks]
        self._strokes(np.array(across + [[(place, 0), (place, 1)] for place, _ in self.x_ticks]), PALE, 0.8)

    def line(self, x: ArrayLike, y: ArrayLike, colour: str, width: float = 1.8, dashed: bool = False) -> None:
        style = (0, (3, 2.5)) if dashed else "solid"
        self._add(Path(self._points(x, y)), edgecolor=colour, linewidth=width, linestyle=style)

    def band(self, x: Column, low: Column, high: Column, colour: str) -> None:
        outline = self._points(np.r_[x, x[::-1]], np.r_[low, high[::-1]])
        self._add(Path(outline), fill=True, facecolor=colour, linewidth=0, alpha=0.25)

    def whiskers(
        self, x: ArrayLike, low: ArrayLike, high: ArrayLike, colour: str, width: float, alpha: float = 1
    ) -> None:
        ends = np.stack([self._points(x, low), self._points(x, high)], axis=1)
        self._strokes(ends, colour, width, alpha)

    def dots(self, x: ArrayLike, y: ArrayLike, colour: str, size: float = 6, alpha: float = 1) -> None:
        # A round stroke of no length takes a fifth of a marker's bytes.
        self.whiskers(x, y, y, colour, size, alpha)

    def ring(self, x: float, y: float, colour: str = INK) -> None:
        self.dots(x, y, colour, 12)
        self.dots(x, y, "white", 6.5)

    def svg_paths(self) -> str:
        """The marks, in a box of 288 by 216. Matplotlib's wrapping is left out: its ids would repeat."""
        drawn = io.StringIO()
        FigureCanvasSVG(self._figure).print_svg(drawn)
        paths = "".join(re.findall(r"<path d=[^>]*>", drawn.getvalue()))
        # A tenth of a point is finer than a screen.
        return re.sub(r"(?<=\d\.\d)\d{2,}|\n", "", paths)

    def _points(self, x: ArrayLike, y: ArrayLike) -> Column:
        return np.column_stack(np.broadcast_arrays(self.x.place(x), self.y.place(y)))

    def _strokes(self, ends: Column, colour: str, width: float, alpha: float = 1) -> None:
        """`ends` is [strokes, 2, 2]."""
        path = Path(ends.reshape(-1, 2), np.tile([Path.MOVETO, Path.LINETO], len(ends)))
        self._add(path, edgecolor=colour, linewidth=width, alpha=alpha, capstyle="round")

    def _add(self, path: Path, fill: bool = False, **style: Any) -> None:
        if len(path):
            # Simplifying would drop the dots.
            path.should_simplify = False
            patch = PathPatch(path, fill=fill, joinstyle="round", snap=False, **style)
            self._figure.add_artist(patch)
