"""Forecasts of rows that the model did not train on, and the calibration that they give."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import poch

from methods.core.calibration.applying import UNCHANGED, Rescaled, calibrated
from methods.core.calibration.drift import drifting_either_way
from methods.core.calibration.forecasts import PROBITS, Forecasts
from methods.core.calibration.incomplete import with_incomplete_scale
from methods.core.calibration.records import Calibration
from methods.core.calibration.shape import fit_shape, guessed_tail, spread_of
from methods.core.calibration.ties import untied
from methods.core.calibration.tobit_line import (
    LEVEL_WIDTHS,
    censored_crps,
    fit_tobit_line,
    stretched_from,
    touched_edges,
)
from methods.core.calibration.variance import fit_variance
from methods.core.metrics import Column
from methods.core.predictive.censored import LEAST_MASS, cells
from methods.core.predictive.labels import with_label_error
from methods.core.rows import Rows
from methods.core.thinning import evenly_spaced
from methods.core.weights import effective_rows, or_equal, resampled, weighted_quantile, weighted_variance
from search_spaces.target import TargetScale

Index = NDArray[np.intp]

_MOST_ROWS = 50_000
_COMPARED_ROWS = 256
# Without folds, the validation rows are cut into this many parts for scoring.
_PARTS = 5
# Correlation within few sets is hard to see, so this many sets of identical rows are assumed beside them.
_PRIOR_SETS = 2
_FEWEST_INDEPENDENT_ROWS = 5
# Measured: how much more fold models disagree on new rows, if each fits its own rows exactly.
_GROWTH_IF_LEARNT = 0.7
_LEAST_POOLING = 0.25
_LEAST_WEIGHT = 1e-100
# Each time this many rows, a std may fall by a further factor of e.
_ROWS_TO_NARROW = 5
# A model keeps its own variance if that wins by this many standard errors, on at most this many rows.
_CLEAR_GAIN, _TESTED_ROWS = 3, 512
# A family that keeps to the support keeps it anyway, unless a correction wins by this many.
_GAIN_TO_RESCALE = 2
# The Tobit line is fitted to at most this many rows, and tried if it is this steep: in these shares.
_ROWS_FOR_LINE, _LEAST_SLOPE, _SHARES_OF_LINE = 4000, 1.15, (0.5, 1.0)
# It must gain this many standard errors. To stretch a low mean further would cost the quantiles their levels.
_GAIN_FOR_LINE, _MOST_STRETCH = 1, 1.15


def _variance_among(means: Column, weight: Column | None) -> float:
    """Of models' `means` [models, rows]. It is found from the mean std, which few rows do not sway."""
    freedom = len(means) - 1
    if not freedom:
        return 0.0
    mean_of_chi = np.sqrt(2) * poch(freedom / 2, 0.5)
    return float(len(means) * (np.average(means.std(0), weights=weight) / mean_of_chi) ** 2)


def compared_rows(by_fold: Sequence[Rows]) -> Rows:
    """Some of the held-out rows, on which the fold models are compared with each other."""
    rows = reduce(Rows.join, by_fold)
    return rows.take(evenly_spaced(len(rows), _COMPARED_ROWS))


def independent_rows(
    errors: Column, sets: Index | None, prior_sets: int = _PRIOR_SETS, weight: Column | None = None
) -> float:
    """How many independent rows these are worth, by the design effect of their errors' signs and sizes."""
    weight = or_equal(weight, len(errors))
    rows = effective_rows(weight)
    if sets is None:
        return rows
    set_of_row = np.unique(sets, return_inverse=True)[1]
    sizes = np.bincount(set_of_row, weight)
    count, greatest = len(sizes), np.sum(sizes**2) / np.sum(weight**2)
    effect = 1.0
    for values in (errors, np.abs(errors)):
        order = values.argsort()
        ranks = (np.cumsum(weight[order]) - weight[order] / 2)[order.argsort()] - weight.sum() / 2
        ranks = ranks * weight / weight.mean() ** 2
        between = np.sum(np.bincount(set_of_row, ranks) ** 2) * count / max(count - 1, 1)
        effect = max(effect, between / max(np.sum(ranks**2), 1))
    effect = min((count * effect + prior_sets * greatest) / (count + prior_sets), greatest)
    return max(rows / effect, min(rows, _FEWEST_INDEPENDENT_ROWS))


def _ranges(rows: Rows, scale: TargetScale) -> Column | None:
    lower, upper = (end.numpy() for end in cells(torch.tensor(scale.to_units(rows.y)), scale))
    # A label with an error has no mass.
    has_mass = (lower < upper) & (rows.y_std is None or rows.y_std == 0)
    if not has_mass.any():
        return None
    return np.where(has_mass, scale.standardise(np.stack([lower, upper])), rows.y).T


@dataclass(frozen=True)
class HeldOutForecasts:
    """Rows in the order of their folds, each forecast by a model that did not train on it.

    Attributes:
        forecasts: Of the standardised target.
        y: The standardised target, [rows].
        folds: Each row's fold, [rows]. With one split, all are 0.
        sets: Numbers the groups, or the stretches of time, whose rows are not independent, [rows].
        forward: Whether the folds are stretches of a series, and a later model will predict.
        weight: How much each row counts, [rows].
        y_std: Each label's known error, standardised, [rows]. The calibration is of the true value.
        ranges: The least and the greatest latent value that give each target, [rows, 2], if any has a mass.
        is_transformed: Whether `y` stands for a logarithm of the target.
    """

    forecasts: Forecasts
    y: Column
    folds: Index
    sets: Index | None
    forward: bool = False
    weight: Column | None = None
    y_std: Column | None = None
    ranges: Column | None = None
    is_transformed: bool = False

    @classmethod
    def of(cls, by_fold: Sequence[Rows], forecasts: Sequence[Forecasts], scale: TargetScale) -> Self:
        rows = reduce(Rows.join, by_fold)
        folds = np.repeat(np.arange(len(by_fold)), [len(part) for part in by_fold])
        sets = rows.dependent_sets
        forward = rows.times is not None and len(by_fold) > 1
        # No choice of rows may then have a total weight of 0.
        weight = None if rows.weight is None else rows.weight.clip(_LEAST_WEIGHT * rows.weight.max())
        joined, ranges = Forecasts.join(forecasts), _ranges(rows, scale)
        return cls(joined, rows.y, folds, sets, forward, weight, rows.y_std, ranges, bool(scale.transform))

    @property
    def labels(self) -> Rows:
        """The rows without their features."""
        return Rows(np.empty((len(self.y), 0), np.float32), self.y, y_std=self.y_std, weight=self.weight)

    def take(self, index: slice | Index) -> Self:
        arrays: dict[str, Any] = {
            name: values[index] for name, values in vars(self).items() if isinstance(values, np.ndarray)
        }
        return replace(self, forecasts=self.forecasts.take(index), **arrays)

    def _at_most(self, rows: int) -> Self:
        return self.take(evenly_spaced(len(self.y), rows))

    def scores(self, rescaled: Rescaled) -> Column:
        """Each row's normal score under its `rescaled` forecast."""
        if self.ranges is None:
            return rescaled.score_of(self.y, self.y_std)
        lower, upper = (rescaled.score_of(end, self.y_std) for end in self.ranges.T)
        return untied(lower, upper, self.weight)

    def latent_errors(self) -> Column:
        """For a family that keeps to the support, those of a Gaussian whose rows have the same scores."""
        mean, ranges = self.forecasts.mean, None if self.forecasts.keeps_to_support else self.ranges
        if ranges is None and not self.forecasts.keeps_to_support:
            return self.y - mean
        unchanged = Rescaled(self.forecasts, UNCHANGED)
        errors = unchanged.label_std(self.y_std) * self.scores(unchanged)
        # A mean far beyond a bound is no error in a row on that bound.
        return errors if ranges is None else errors.clip(*(ranges.T - mean))

    def calibration(self, fold_means: Sequence[Column] = ()) -> Calibration:
        """If the fold models will be averaged, `fold_means` are each one's means for `compared_rows`."""
        found = self._about_the_mean(fold_means)
        if self.ranges is None or self.forecasts.keeps_to_support or np.isfinite(self.ranges).all():
            return found
        found = self._on_tobit_line(found, fold_means)
        return self._at_most(_MOST_ROWS)._with_labels_mean(found)

    def _quantiles(self, calibration: Calibration) -> Column:
        rescaled = Rescaled(self.forecasts, calibration)
        return rescaled.targets_at(np.array(calibration.scores), PROBITS, calibration.least_own_share)

    def _on_tobit_line(self, plain: Calibration, fold_means: Sequence[Column]) -> Calibration:
        """The line assumes Gaussian errors. So it is taken, whole or in part, only if it clearly gains."""
        some = self._at_most(_ROWS_FOR_LINE)
        ranges = some.ranges
        assert ranges is not None and plain.rows

        def crps(calibration: Calibration) -> Column:
            return censored_crps(some._quantiles(calibration), some.y, ranges)

        def on_line(shift: float, slope: float) -> Calibration:
            moved = replace(self, forecasts=self.forecasts.on_line(shift, slope))
            found = moved._about_the_mean([slope * means for means in fold_means])
            return replace(found, tobit_line=(shift, slope))

        shift, slope = fit_tobit_line(some.forecasts, some.labels, ranges)
        if slope < _LEAST_SLOPE:
            return plain
        lines = [on_line(share * shift, 1 + share * (slope - 1)) for share in _SHARES_OF_LINE]
        best = min(lines, key=lambda line: np.average(crps(line), weights=some.weight))
        return best if some._is_clear(crps(plain) - crps(best), plain.rows, _GAIN_FOR_LINE) else plain

    def _with_labels_mean(self, calibration: Calibration) -> Calibration:
        """One shape for all rows gives the wide ones too little of the tail above a lone lower bound."""
        assert self.ranges is not None and calibration.rows
        low, high = touched_edges(self.ranges)
        if self.is_transformed or np.isfinite(high) or np.isinf(low):
            return calibration
        observed = (self.y - low).clip(0)
        predicted = (self._quantiles(calibration) - low).clip(0) @ LEVEL_WIDTHS
        if not self._is_clear(observed - predicted, calibration.rows, _GAIN_FOR_LINE):
            return calibration
        wanted, given = np.average([observed, predicted], 1, self.weight)
        return stretched_from(low, calibration, float(wanted / max(given, wanted / _MOST_STRETCH)))

    def _about_the_mean(self, fold_means: Sequence[Column]) -> Calibration:
        rows = self._at_most(_MOST_ROWS)
        errors = rows.latent_errors()
        count = within_folds = independent_rows(errors, rows.sets, weight=rows.weight)
        if self.forward:
            # Drift can outlast a stretch, and make a whole fold's errors alike.
            count = min(count, independent_rows(errors, rows.folds, prior_sets=0, weight=rows.weight))
        labels = replace(rows.labels, y=rows.forecasts.mean + errors)
        scale, offset = fit_variance(rows.forecasts, labels, count)
        found = replace(UNCHANGED, scale=scale, offset=offset)
        found = rows._with_shape(with_incomplete_scale(found, rows.forecasts, labels, count), count)
        found = replace(rows._or_shape_alone(found, count), rows=float(within_folds))
        if not len(fold_means):
            return found
        std = Rescaled(rows.forecasts, found).label_std(rows.y_std)
        error = float(np.average(np.abs(errors) / std, weights=rows.weight))
        return replace(found, pooling=self._pooling(found, np.stack(fold_means), error))

    def _or_shape_alone(self, rescaled: Calibration, count: float) -> Calibration:
        """The variance is fitted as if errors had one mode. That would push a right model's modes apart."""
        if self.ranges is None and self.forecasts.are_gaussian:
            return rescaled
        shape_alone = self._with_shape(UNCHANGED, count)
        if self.forecasts.keeps_to_support:
            return rescaled if self._wins(rescaled, shape_alone, count, _GAIN_TO_RESCALE) else shape_alone
        return shape_alone if self._wins(shape_alone, rescaled, count, _CLEAR_GAIN) else rescaled

    def _with_shape(self, calibration: Calibration, count: float) -> Calibration:
        """`calibration` corrects the variance, and the rows are worth `count` independent ones."""
        rescaled = Rescaled(self.forecasts, calibration)
        observed, weight = self.scores(rescaled), self.weight
        if self.y_std is not None:
            # A label that is mostly error says little of the true value's shape.
            given = or_equal(weight, len(self.y))
            weight = given * (rescaled.std / rescaled.label_std(self.y_std)) ** 2
            count = min(count, effective_rows(weight))
        equal = resampled(observed, weight)
        observed = observed[equal]
        scores = fit_shape(
            drifting_either_way(observed, self.folds[equal]) if self.forward else observed, count
        )
        # A handful of small errors may be luck, so it takes rows to narrow a model far.
        ratios = rescaled.std / Rescaled(self.forecasts, UNCHANGED).std
        narrowing = weighted_quantile(ratios, 0.5, self.weight) * spread_of(scores)
        scores = scores * max(np.exp(-count / _ROWS_TO_NARROW) / narrowing, 1)
        least_own_share = float(rescaled.own_share.min())
        return replace(
            calibration,
            scores=tuple(scores.tolist()),
            least_own_share=least_own_share,
            guessed_tail=guessed_tail(count),
        )

    def _wins(self, first: Calibration, second: Calibration, count: float, errors: float) -> bool:
        """By this many standard `errors`, in a paired test of these rows' NLL."""
        some = self._at_most(_TESTED_ROWS)
        y, y_std = torch.tensor(some.y), None if some.y_std is None else torch.tensor(some.y_std)

        def log_density(calibration: Calibration) -> Column:
            latent = with_label_error(calibrated(some.forecasts, calibration), y_std)
            if some.ranges is None:
                return latent.log_density(y).numpy()
            lower, upper = torch.tensor(some.ranges).T
            mass = (latent.cdf(upper) - latent.cdf(lower)).clamp_min(LEAST_MASS)
            return mass.log().where(lower < upper, latent.log_density(y)).numpy()

        return some._is_clear(log_density(first) - log_density(second), count, errors)

    def _is_clear(self, gains: Column, count: float, errors: float) -> bool:
        """Whether these rows' mean gain passes this many standard `errors`."""
        count = min(count, len(gains) if self.weight is None else effective_rows(self.weight))
        error = np.sqrt(weighted_variance(gains, self.weight) / count)
        return bool(np.average(gains, weights=self.weight) > errors * error)

    def _pooling(self, calibration: Calibration, fold_means: Column, error: float) -> float:
        """Held-out errors are one model's. The average's squared error is less by their disagreement d.

        Each new row's own d is then added to its variance, so the mean of d comes off twice.
        `error` is the mean absolute error, in corrected stds.
        """
        compared = self._at_most(_COMPARED_ROWS)
        std = Rescaled(compared.forecasts, calibration).std
        disagreement = _variance_among(fold_means / std, compared.weight)
        count = len(fold_means)
        trained = np.arange(count) != compared.folds[:, None]
        among_trained = _variance_among(
            (fold_means / std).T[trained].reshape(-1, count - 1).T, compared.weight
        )
        # Models that agree on the rows they trained on have learnt those rows, and differ more on new ones.
        learnt = max(1 - among_trained / disagreement, 0) if disagreement else 0
        on_new_rows = disagreement * (count - 1) / count * (1 + _GROWTH_IF_LEARNT * learnt)
        return float(max(1 - 2 * on_new_rows / max(np.pi / 2 * error**2, 1e-18), _LEAST_POOLING))

    def cross_fitted(self) -> Iterator[tuple[Index, Calibration]]:
        """Each part of the rows, with the calibration that the others give. No row flatters its own score."""
        parts = self.folds
        if not parts.any():
            units = np.arange(len(parts))
            if self.sets is not None and np.ptp(self.sets):
                units = np.unique(self.sets, return_inverse=True)[1]
            parts = units * _PARTS // (units.max() + 1)
        for part in np.unique(parts):
            yield np.flatnonzero(parts == part), self.take(np.flatnonzero(parts != part)).calibration()
