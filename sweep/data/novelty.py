"""How unusual a row is beside the training rows, judging its columns together.

One distance over all columns would drown a broken relation among the irrelevant ones. So a row is scored in
many small views: each column's residual from a linear fit to the others, and Gaussian mixtures over the few
columns that depend on each other, which follow curves and gaps. Each view's score becomes a tail
probability p, and the row's unusualness is log Σ 1/p. Its novelty is the rank of that among training rows,
each scored by a fit that left it out. All that is kept are moments and quantiles.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.floating]

# Nothing is kept of a smaller set of rows, whose mean would give them away.
FEWEST_IN_CELL = 5
_MOST_FITTED_ROWS = 2000
_MOST_RANKED_ROWS = 2000
_FOLDS = 5
_MOST_JOINT_VIEWS, _MOST_VIEWS = 48, 96
_WIDEST_VIEW = 4
# For a view of one column, and of several.
_ROWS_PER_CELL, _MOST_CELLS = (80, 8), (5, 32)
_LLOYD_STEPS = 5
# A cell's Gaussian is widened to overlap its neighbours', and is nowhere thinner than this many stds.
_WIDENING, _THINNEST = 2.0, 0.02
_RIDGE = 1e-3
# A residual is not judged where a column with this partial correlation is empty.
_LEANS_ON = 0.2
_LEAST_STEP = 0.05
_FARTHEST = 1e4
_ROWS_AT_ONCE = 4096


def _dependence(x: Matrix) -> Matrix:
    """Pearson's χ² per row between each pair of binned columns, and 0 where chance explains it."""
    rows, size = x.shape
    bins = int(np.clip(np.sqrt(rows / 6), 2, 6))
    binned = np.zeros((rows, size, bins), np.float32)
    for at, (column, ordered) in enumerate(zip(x.T, np.sort(x.T), strict=True)):
        rank = (ordered.searchsorted(column, "left") + ordered.searchsorted(column, "right") - 1) / 2
        binned[np.arange(rows), at, (rank * bins / rows).astype(int)] = 1
    counts = binned.sum(0)
    flat = ((binned - counts / rows) / np.sqrt(counts.clip(FEWEST_IN_CELL))).reshape(rows, -1)
    chi_square = rows * np.square(flat.T @ flat).reshape(size, bins, size, bins).sum((1, 3))
    freedom = np.outer(*[(counts > 0).sum(1) - 1] * 2)
    # Chance passes this in under 1 of size² pairs (Laurent and Massart 2000).
    odds = 2 * np.log(size)
    return np.where(chi_square > freedom + 2 * np.sqrt(freedom * odds) + 2 * odds, chi_square / rows, 0)


def _choose_views(x: Matrix, owners: NDArray[np.integer]) -> NDArray[np.int64]:
    """[views, _WIDEST_VIEW] columns, padded with -1. Columns of one owner are no partners."""
    # So few columns are taken together even if the rows are too few to show that they depend.
    are_few = len(owners) <= _WIDEST_VIEW
    strength = np.where(owners[:, None] == owners, 0, _dependence(x) + are_few)
    joint: dict[tuple[int, ...], None] = {}
    for column in np.argsort(-strength.max(1), kind="stable").tolist():
        partners = [
            at for at in np.argsort(-strength[column], kind="stable").tolist() if strength[column, at]
        ]
        for count in (1, _WIDEST_VIEW - 1) if partners else ():
            joint[tuple(sorted([column, *partners[:count]]))] = None
    alone = [(at,) for at, column in enumerate(x.T) if len(np.unique(column)) > 2]
    views = [*list(joint)[:_MOST_JOINT_VIEWS], *alone][:_MOST_VIEWS]
    padded = [[*view, *[-1] * (_WIDEST_VIEW - len(view))] for view in views]
    return np.array(padded, np.int64).reshape(-1, _WIDEST_VIEW)


def _cells(z: Matrix, rng: np.random.Generator) -> Matrix:
    """k-means on z [columns, rows]. Whether each row is in each cell, [cells, rows]."""
    is_joint = len(z) > 1
    count = np.clip(z.shape[1] // _ROWS_PER_CELL[is_joint], 2, _MOST_CELLS[is_joint])
    distinct = np.unique(rng.normal(size=len(z)) @ z, return_index=True)[1]
    centres = z.T[distinct[np.unique(((np.arange(count) + 0.5) / count * len(distinct)).astype(int))]]
    for _ in range(_LLOYD_STEPS):
        nearest = (z.T @ centres.T - np.square(centres).sum(1) / 2).argmax(1)
        sizes = np.bincount(nearest)
        kept = np.flatnonzero(sizes >= min(FEWEST_IN_CELL, sizes.max()))
        members = (nearest == kept[:, None]).astype(float)
        centres = members @ z.T / sizes[kept, None]
    return members


def _products(z: Matrix) -> Matrix:
    """1, each column and each product of two, in which a Gaussian's log density is linear."""
    with_one = np.vstack([np.ones(z.shape[1]), z])
    return np.vstack([with_one[at] * with_one[at:] for at in range(len(with_one))])


def _fit_mixture(z: Matrix, rng: np.random.Generator) -> Matrix:
    """Each component's log of weight times density, as coefficients [components, products]."""
    size, members = len(z), _cells(z, rng)
    counts = members.sum(1)[:, None, None]
    means = (members @ z.T)[:, :, None] / counts
    squares = (members @ (z[:, None] * z).reshape(size * size, -1).T).reshape(-1, size, size)
    own = squares / counts - means * means.mT
    # A small cell would be thin by chance, so it borrows from the average cell.
    pooled = np.average(own, 0, counts.ravel())
    covariances = _WIDENING * (counts * own + pooled) / (counts + 1) + _THINNEST**2 * np.eye(size)
    centring = np.concatenate([-means, np.broadcast_to(np.eye(size), own.shape)], 2)
    form = -centring.mT @ np.linalg.solve(covariances, centring) / 2
    form[:, 0, 0] += np.log(counts.ravel()) - np.linalg.slogdet(covariances)[1] / 2
    first, second = np.triu_indices(size + 1)
    return form[:, first, second] * np.where(first == second, 1, 2)


def _log_sum_exp(logs: Matrix) -> Matrix:
    top = logs.max(0)
    # Clipped, because an exponential that underflows is slow.
    return top + np.log(np.exp(np.maximum(logs - top, -50)).sum(0))


@dataclass
class Detector:
    """Unusualness. The fields are stored names, and rows are given as [rows, columns] with NaN for empty."""

    centre: Matrix
    scale: Matrix
    residuals: Matrix
    views: NDArray[np.int64]
    # All views' coefficients, end to end, and where each view's stop.
    mixtures: Matrix
    stops: NDArray[np.int64]
    # Each view's scores at the tail probabilities 1, 1/2, 1/4, …, and its rise per nat beyond them.
    knots: Matrix
    tail_slopes: Matrix

    @classmethod
    def fit(cls, x: Matrix, views: NDArray[np.int64], rng: np.random.Generator) -> Self:
        (rows, size), known = x.shape, np.ma.masked_invalid(x)
        centre, scale = known.mean(0).filled(0), known.std(0).filled(0)
        scale = np.where(scale > 0, scale, _THINNEST)
        z = np.ascontiguousarray(((x - centre) / scale).T)
        filled = np.nan_to_num(z)
        precision = np.linalg.inv(filled @ filled.T / rows + (_RIDGE + (size / rows) ** 2) * np.eye(size))
        mixtures = []
        for view in views:
            own = z[view[view >= 0]]
            is_whole = ~np.isnan(own).any(0)
            own = own[:, is_whole] if is_whole.sum() >= FEWEST_IN_CELL else np.nan_to_num(own)
            mixtures.append(_fit_mixture(own, rng).ravel())
        detector = cls(
            centre,
            scale,
            (precision / np.sqrt(precision.diagonal())[:, None]).astype(np.float32),
            views,
            np.concatenate([[], *mixtures]).astype(np.float32),
            np.cumsum([len(own) for own in mixtures], dtype=np.int64),
            knots=np.empty(0),
            tail_slopes=np.empty(0),
        )
        detector._fit_tails(x)
        return detector

    def _fit_tails(self, x: Matrix) -> None:
        halvings = np.arange(max(2, int(np.log2(len(x) / 2))))
        knots, slopes = [], []
        for scores in self._scores(x):
            known = np.sort(scores[~np.isnan(scores)]) if not np.isnan(scores).all() else np.zeros(1)
            own = known[((1 - 0.5**halvings) * (len(known) - 1)).astype(int)]
            # Tied scores are parted upwards, so that they count as the least unusual of their knots.
            knots.append(np.maximum.accumulate(own - _LEAST_STEP * halvings) + _LEAST_STEP * halvings)
            slopes.append(max((known[-1] - own[0]) / np.log(len(x)), _LEAST_STEP))
        self.knots, self.tail_slopes = np.array(knots, np.float32), np.array(slopes, np.float32)

    def _scores(self, x: Matrix) -> Iterator[Matrix]:
        """Each view's negative log density but for a constant, and NaN where it lacks a cell."""
        z = np.ascontiguousarray(((x - self.centre) / self.scale).clip(-_FARTHEST, _FARTHEST).T)
        is_empty, filled = np.isnan(z), np.nan_to_num(z)
        squares = np.square(self.residuals @ filled) / 2
        if is_empty.any():
            leans = np.abs(self.residuals) > _LEANS_ON * self.residuals.diagonal()
            squares[leans.astype(np.float32) @ is_empty > 0] = np.nan
        yield from squares
        # Many columns that are each a little unusual.
        yield np.square(filled).sum(0) / 2
        for view, coefficients in zip(self.views, np.split(self.mixtures, self.stops), strict=False):
            products = _products(z[view[view >= 0]])
            yield -_log_sum_exp(coefficients.reshape(-1, len(products)) @ products)

    def unusualness(self, x: Matrix) -> Matrix:
        if len(x) > _ROWS_AT_ONCE:
            chunks = np.split(x, range(_ROWS_AT_ONCE, len(x), _ROWS_AT_ONCE))
            return np.concatenate([self.unusualness(chunk) for chunk in chunks])
        nats = np.log(2) * np.arange(self.knots.shape[1])
        surprises = [
            np.interp(scores, knots, nats) + np.maximum(scores - knots[-1], 0) / slope
            for scores, knots, slope in zip(self._scores(x), self.knots, self.tail_slopes, strict=True)
        ]
        return _log_sum_exp(np.nan_to_num(surprises))


def fit_detector(
    x: Matrix, owners: NDArray[np.integer], groups: NDArray[np.integer] | None
) -> tuple[Detector, Matrix]:
    """A detector, and the quantiles of the training rows' unusualness, evenly spaced from 0 to 1.

    Args:
        x: The training rows in random order, [rows, columns].
        owners: Numbers the feature that each column encodes.
        groups: Rows that are left out together, as a new row is of a new group.
    """
    rng = np.random.default_rng(0)
    views = _choose_views(np.nan_to_num(x[:_MOST_FITTED_ROWS]), owners)
    folds = np.arange(len(x)) % _FOLDS
    if groups is not None:
        by_group = np.unique(groups, return_inverse=True)[1] % _FOLDS
        folds = by_group if np.bincount(by_group).max() <= len(x) / 2 else folds
    left_out: list[float] = []
    for fold in np.unique(folds):
        if len(left_out) < _MOST_RANKED_ROWS:
            detector = Detector.fit(x[folds != fold][:_MOST_FITTED_ROWS], views, rng)
            left_out += detector.unusualness(x[folds == fold]).tolist()
    quantiles = np.quantile(left_out, np.linspace(0, 1, min(len(left_out), 501)))
    # A fit to all the rows would be surprised less often than those that ranked them.
    return detector, quantiles


def share_below(quantiles: Matrix, unusualness: Matrix) -> Matrix:
    """Continuous even where training rows tie, so that rounding moves no row far."""
    rising = quantiles + 1e-6 * np.arange(len(quantiles))
    return np.interp(unusualness, rising, np.linspace(0, 1, len(quantiles))).round(4)
