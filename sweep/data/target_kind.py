"""Which values the target can take: as the user states, and else as the training rows show.

A false bound is a wrong answer too, so each needs evidence. That no row passes it is not enough.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from search_spaces.target import Support, TargetKind
from sweep.common.errors import InputError
from sweep.data.options import DataOptions
from sweep.tables.table import Table

Values = NDArray[np.float64]

# This many rows are no accident, if they all lie on a bound, or if a Gaussian would put them beyond it.
_TELLING_ROWS = 3
_LEAST_SHARE_ON_BOUND = 0.01
# Rows that crowd towards a bound come within this many stds of it.
_WIDEST_GAP = 0.5
# A multiplicative target spans this factor, and a log-normal beats a Gaussian by this log likelihood.
_LEAST_SPAN, _CLEAR_GAIN = 4, 3
# Counts begin no higher than this, and their first few values mostly follow one another.
_HIGHEST_FIRST_COUNT, _FIRST_VALUES = 3, 10
# A scale of ratings ends at one of these.
_TOP_RATINGS = (4, 5, 6, 7, 10)
# A tail is cut off if its trend would put this many rows on the next step, where there are none.
_MISSING_ROWS = 10
# Percentages are counted in steps of each of these widths, down from 100.
_PERCENT_STEPS = (2, 5)
# Fractions spread wider than this. A density or a ratio may lie just below 1 by chance.
_LEAST_STD_OF_FRACTION = 0.02
_TAIL_ROWS = 10
_MOST_ERRORS = 6
_WORDS: dict[TargetKind, str] = {
    "real": "any real number",
    "positive": "positive",
    "nonnegative": "nonnegative",
    "count": "a count",
    "fraction": "a fraction",
}


def _piles_up(is_on_bound: NDArray[np.bool_]) -> bool:
    return bool(is_on_bound.sum() >= max(_TELLING_ROWS, _LEAST_SHARE_ON_BOUND * len(is_on_bound)))


def _is_multiplicative(y: Values) -> bool:
    if y.min() <= 0 or y.max() < _LEAST_SPAN * y.min():
        return False
    logs = np.log(y)
    return bool(len(y) * (np.log(y.std() / logs.std()) - logs.mean()) > _CLEAR_GAIN)


def _stops_at_zero(y: Values) -> bool:
    """Whether they pile up on 0, crowd towards it, or vary by factors."""
    if y.min() < 0:
        return False
    gaussian_rows_below = len(y) * math.erfc(y.mean() / y.std() / math.sqrt(2)) / 2
    crowds = gaussian_rows_below >= _TELLING_ROWS and y.min() <= _WIDEST_GAP * y.std()
    return _piles_up(y == 0) or bool(crowds) or _is_multiplicative(y[y > 0])


def _is_fraction(y: Values) -> bool:
    if y.min() < 0 or y.max() > 1:
        return False
    # Were 1 no bound, a tail that comes this close would go on past it.
    nears_one = 1 - y.max() <= y.max() - np.quantile(y, 0.9)
    # An index that climbs towards 1 neither spans the range nor slows down.
    is_spread = y.min() < 0.5 or _is_multiplicative(1 - y)
    return _piles_up(y == 1) or bool(nears_one and is_spread and y.std() > _LEAST_STD_OF_FRACTION)


def _ends_abruptly(steps_from_end: Values) -> bool:
    last, before = np.sum(steps_from_end == 0), np.sum(steps_from_end == 1)
    return bool(last * min(last / max(before, 1), 1) >= _MISSING_ROWS)


def _is_percentage(y: Values) -> bool:
    if y.min() < 0 or not 100 - min(_PERCENT_STEPS) < y.max() <= 100:
        return False
    return _piles_up(y == 100) or any(_ends_abruptly((100 - y) // step) for step in _PERCENT_STEPS)


def _starts_like_counts(y: Values) -> bool:
    """Prices and hours are whole too, but they leave out most small numbers."""
    first = np.unique(y)[:_FIRST_VALUES]
    if np.any(y % 1) or not 0 <= first[0] <= _HIGHEST_FIRST_COUNT:
        return False
    return bool(first[first > 0][0] <= _HIGHEST_FIRST_COUNT and np.median(np.diff(first)) <= 2)


def _judge(y: Values) -> Support:
    high = 100.0 if _is_percentage(y) else None
    if _starts_like_counts(y):
        top = float(y.max())
        is_rating = top == 1 or (top in _TOP_RATINGS and _ends_abruptly(top - y))
        starts_at_one = y.min() == 1 and (is_rating or _ends_abruptly(y - 1))
        if is_rating or starts_at_one or high or _stops_at_zero(y):
            return Support("count", float(starts_at_one), top if is_rating else high)
    if _is_fraction(y):
        return Support("fraction", 0.0, 1.0)
    if high or _stops_at_zero(y):
        return Support("nonnegative" if y.min() == 0 else "positive", 0.0, high)
    return Support()


def _of_kind(kind: TargetKind) -> Support:
    return Support(kind, None if kind == "real" else 0.0, 1.0 if kind == "fraction" else None)


def _stated(options: DataOptions) -> Support:
    """What the flags alone rule out."""
    support, (low, high) = _of_kind(options.target_kind or "real"), options.stated_bounds
    low = max((end for end in (low, support.low) if end is not None), default=None)
    high = min((end for end in (high, support.high) if end is not None), default=None)
    return replace(support, low=low, high=high)


def _within_stated_bounds(y: Values, low: float | None, high: float | None) -> Support:
    """The judged kind must agree with them. An end that is left empty is judged."""
    judged = _judge(y)
    low, high = judged.low if low is None else low, judged.high if high is None else high
    if low is None or low < 0:
        return Support("real", low, high)
    if judged.kind == "count":
        return Support("count", low, high)
    if (low, high) == (0, 1):
        return Support("fraction", low, high)
    return Support("nonnegative" if y.min() == 0 else "positive", low, high)


def _far_value(y: Values) -> float:
    """The largest, raised by the factor that the top ten span. Under a power law, 1 row in 10n passes it."""
    top = np.sort(y[y > 0])[-_TAIL_ROWS:]
    return float(top[-1] ** 2 / top[0])


def fit_support(y: Values, options: DataOptions) -> Support:
    """From the training rows' targets, which vary."""
    support = _stated(options) if options.target_kind else _within_stated_bounds(y, *options.stated_bounds)
    return _as_seen(support, y, options)


def widened(support: Support, y: Values, options: DataOptions) -> Support:
    """For more training rows. It is judged anew only if they prove it wrong."""
    return fit_support(y, options) if support.excludes(y).any() else _as_seen(support, y, options)


def _as_seen(support: Support, y: Values, options: DataOptions) -> Support:
    low, high = support.low, support.high
    if support.kind == "count" and options.target_std:
        # Whole labels with a known error were rounded, and the true values were not.
        support = replace(support, kind="nonnegative")
    if support.kind == "count":
        low, high = float(math.ceil(low or 0)), None if high is None else float(math.floor(high))
    is_open = (support.kind != "real" or options.target_transform) and high is None and y.max() > 0
    far = _far_value(y) if is_open else None
    return Support(support.kind, low, high, bool(y.min() == low), bool(y.max() == high), far)


def check_stated_support(
    table: Table, y: Values, kept: NDArray[np.intp], options: DataOptions, y_std: Values | None
) -> None:
    """Bounds are those of the true value, so a label may pass them by a few of its `y_std`."""
    support, labels = _stated(options), y[kept]
    if y_std is not None:
        if support.kind == "count":
            raise InputError("A count has no Gaussian error. Leave out --target-std or --target-kind count.")
        labels = labels.clip(*support.ends).clip(labels - _MOST_ERRORS * y_std, labels + _MOST_ERRORS * y_std)
    outside = kept[support.excludes(labels)]
    if len(outside):
        flags = (("--target-kind", options.target_kind), ("--bounds", options.bounds))
        raise InputError(
            f"The target {options.target!r} is {y[outside[0]]:.15g} at {table.place(outside[0])}, which "
            f"{' with '.join(f'{flag} {value}' for flag, value in flags if value)} rules out. "
            f"Correct the {len(outside):,} such row(s), or change the flag."
        )


def in_words(support: Support) -> str:
    """Such as "a count, from 1 to 5"."""
    usual = _of_kind(support.kind)
    ends = [f"from {support.low:g}"] if support.low is not None else []
    ends += [f"up to {support.high:g}"] if support.high is not None else []
    if (support.low, support.high) == (usual.low, usual.high):
        return _WORDS[support.kind]
    return f"{_WORDS[support.kind]} {' '.join(ends)}"
