"""Plausible values for an empty cell that the model has not learnt to do without.

Numbers and dates are drawn given the row's others, from a Gaussian copula of the training rows. Categories
are drawn by their frequency, and a date's cycles at any phase. Every row takes the same evenly spread draws,
so its values depend on that row alone.
"""

from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from methods.core.rows import Rows
from methods.core.thinning import evenly_spaced
from sweep.data.encode import Categorical, Date, Encoder, Numeric, PlausibleValues, is_learnable

DRAWS = 64
# A feature's quantiles are kept at these normal scores.
_SCORES = np.linspace(-2.5, 2.5, 21)
_MOST_ROWS = 20_000
# The correlations grow with the square of this. Among more features, each is drawn by itself.
_MOST_CORRELATED = 100
_NORMAL = NormalDist()


def fit_plausible_values(encoder: Encoder, rows: Rows) -> PlausibleValues:
    """From the encoded training rows."""
    empty = np.zeros((len(rows), len(encoder.features)), bool) if rows.empty is None else rows.empty
    plausible, scores = PlausibleValues(), []
    some = evenly_spaced(len(rows), _MOST_ROWS)
    for at, (feature, columns) in enumerate(zip(encoder.features, encoder.blocks, strict=True)):
        filled = rows.x[~empty[:, at], columns][some]
        if isinstance(feature, Categorical):
            plausible.shares[feature.name] = filled[:, : len(feature.categories)].mean(0, np.float64).tolist()
            is_learnt = "" in feature.categories and is_learnable(empty[:, at])
        else:
            quantiles = np.quantile(filled[:, 0].astype(float), [_NORMAL.cdf(score) for score in _SCORES])
            plausible.quantiles[feature.name] = quantiles.tolist()
            own = _normal_scores(rows.x[some, columns.start], quantiles.tolist())
            scores.append(np.where(empty[some, at], 0, own))
            is_learnt = feature.flags_empty
        if is_learnt:
            plausible.learnt.append(feature.name)
    if 1 < len(scores) <= _MOST_CORRELATED:
        plausible.correlation = _shrunk_correlation(np.column_stack(scores)).round(6).tolist()
    return plausible


def needs_draws(encoder: Encoder, rows: Rows) -> NDArray[np.intp]:
    """The rows that have an empty cell of a kind which training had too few of."""
    if rows.empty is None or encoder.plausible is None:
        return np.zeros(0, np.intp)
    return np.flatnonzero((rows.empty & _is_unlearnt(encoder)).any(1))


def drawn_rows(encoder: Encoder, rows: Rows) -> Rows:
    """Each row DRAWS times in turn. Only the cells that the model has learnt to do without stay empty."""
    repeated = rows.take(np.arange(len(rows)).repeat(DRAWS))
    assert repeated.empty is not None
    x = draw_features(encoder, rows).swapaxes(0, 1).reshape(len(repeated), -1)
    return replace(repeated, x=x, empty=repeated.empty & ~_is_unlearnt(encoder))


def draw_features(encoder: Encoder, rows: Rows) -> NDArray[np.float32]:
    """`rows.x` with plausible values in those empty cells, [DRAWS, rows, columns]."""
    plausible = encoder.plausible
    assert plausible is not None and rows.empty is not None
    x = np.repeat(rows.x[None], DRAWS, axis=0)
    scores = _drawn_scores(encoder, plausible, rows.x, rows.empty)
    to_draw, blocks = rows.empty & _is_unlearnt(encoder), encoder.blocks
    for at in np.flatnonzero(to_draw.any(0)).tolist():
        feature, columns, chosen = encoder.features[at], blocks[at], to_draw[:, at]
        if isinstance(feature, Categorical):
            # What the shares leave over is the rare categories, which are 0 in every column.
            category = np.searchsorted(np.cumsum(plausible.shares[feature.name]), _uniform(at))
            common = slice(columns.start, columns.start + len(feature.categories))
            x[:, chosen, common] = (category[:, None] == np.arange(len(feature.categories)))[:, None]
            continue
        quantiles = plausible.quantiles[feature.name]
        x[:, chosen, columns.start] = np.interp(scores[at][:, chosen], _SCORES, quantiles)
        for cycle in range(len(feature.cycles) if isinstance(feature, Date) else 0):
            angle, sine = 2 * np.pi * _uniform(at, 1 + cycle)[:, None], columns.start + 1 + 2 * cycle
            x[:, chosen, sine], x[:, chosen, sine + 1] = np.sin(angle), np.cos(angle)
    return x


def _is_unlearnt(encoder: Encoder) -> NDArray[np.bool_]:
    assert encoder.plausible is not None
    learnt = set(encoder.plausible.learnt)
    return np.array([feature.name not in learnt for feature in encoder.features], bool)


def _uniform(*key: int) -> NDArray[np.float64]:
    """The middles of DRAWS equal strata, in an order that `key` fixes: a column of a Latin hypercube."""
    return (np.random.default_rng(key).permutation(DRAWS) + 0.5) / DRAWS


def _normal_scores(values: NDArray[np.floating], quantiles: list[float]) -> NDArray[np.float64]:
    """Tied values share the median of their scores."""
    knots = pd.Series(_SCORES).groupby(np.array(quantiles)).median()
    return np.interp(values, knots.index, knots.to_numpy())


def _shrunk_correlation(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Drawn towards independence, so that few rows do not seem to fix one feature by the others."""
    rows, size = scores.shape
    centred = scores - scores.mean(0)
    unit = centred / np.linalg.norm(centred, axis=0).clip(1e-12)
    correlation = (1 - max(0.01, size / (size + rows))) * unit.T @ unit
    np.fill_diagonal(correlation, 1)
    return correlation


def _drawn_scores(
    encoder: Encoder, plausible: PlausibleValues, x: NDArray[np.float32], empty: NDArray[np.bool_]
) -> dict[int, NDArray[np.float64]]:
    """The normal scores [DRAWS, rows] of each numeric feature with an empty cell, by the feature's number."""
    numeric = np.array([at for at, one in enumerate(encoder.features) if isinstance(one, Numeric)], int)
    gaps = empty[:, numeric]
    noise = {at: np.array([_NORMAL.inv_cdf(share) for share in _uniform(at)]) for at in numeric[gaps.any(0)]}
    drawn = {at: np.repeat(values[:, None], len(x), axis=1) for at, values in noise.items()}
    if not (plausible.correlation and noise):
        return drawn
    correlation, blocks = np.array(plausible.correlation), encoder.blocks
    observed = np.column_stack(
        [
            _normal_scores(x[:, blocks[at].start], plausible.quantiles[encoder.features[at].name])
            for at in numeric
        ]
    )
    for gap in np.unique(gaps[gaps.any(1)], axis=0):
        alike, across = (gaps == gap).all(1), correlation[~gap][:, gap]
        slopes = np.linalg.solve(correlation[~gap][:, ~gap], across)
        root = np.linalg.cholesky(correlation[gap][:, gap] - across.T @ slopes)
        means = observed[alike][:, ~gap] @ slopes
        deviations = root @ np.array([noise[at] for at in numeric[gap]])
        for position, at in enumerate(numeric[gap]):
            drawn[at][:, alike] = means[:, position] + deviations[position][:, None]
    return drawn
