"""`predict --adapt`: a table's intervals, adapted to its earlier labels. This module needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri

from methods.core.deployed.adaptive import Intervals, adaptive_intervals
from methods.core.metrics import Column
from sweep.common.errors import InputError
from sweep.data.encode import Date
from sweep.models.labels import read_series, read_target, read_times, read_weights, with_roles
from sweep.models.saved_model import SavedModel
from sweep.tables.table import Table

# The least unit of a miss, in the target's stds: for an interval that ends at a bound, and for any other.
_UNIT_AT_BOUND, _LEAST_UNIT = 0.1, 1e-9
_ROUNDING = 1e-9


def _with_a_time(saved: SavedModel, table: Table) -> SavedModel:
    if saved.roles.time is not None:
        return saved
    dates = [feature.name for feature in saved.encoder.features if isinstance(feature, Date)]
    if len(dates) == 1:
        table.note(f"Took the rows in the order of {dates[0]!r}. --time changes that.")
        return with_roles(saved, table, time=dates[0])
    table.note("The model has no time column, so the rows are taken to be in time order. --time names one.")
    return saved


@dataclass(frozen=True)
class Adaptation:
    """A whole table's labels, with NaN for none, and their order. `series` numbers each row's."""

    saved: SavedModel
    y: Column
    times: Column
    weight: Column
    series: NDArray[np.int64]

    @classmethod
    def read(cls, saved: SavedModel, table: Table) -> Self:
        if not (saved.has_spread or saved.calibration or saved.is_conformal):
            raise InputError(
                f"{saved.method} has no intervals to adapt. `uqsweep recalibrate` gives it some."
            )
        if saved.roles.target_std:
            raise InputError(
                "--adapt would fit the intervals to labels, but under --target-std they are of the true "
                "value. Use `uqsweep recalibrate`, which allows for each label's error."
            )
        saved.encoder.with_stds({}).transform(table)
        y, rows = read_target(saved, table), np.arange(len(table))
        times = read_times(_with_a_time(saved, table), table, rows)
        labelled, weight = np.flatnonzero(~np.isnan(y)), np.ones(len(y))
        if (given := read_weights(saved, table, labelled)) is not None:
            weight[labelled] = given
        series = read_series(saved, table, rows)
        series = np.zeros(len(y), np.int64) if series is None else series
        return cls(saved, y, rows.astype(float) if times is None else times, weight, series)

    @property
    def _bounds(self) -> tuple[float, float]:
        scale = self.saved.target_scale
        low, high = scale.support.ends
        return max(low, -scale.offset) if scale.transform else low, high

    def _intervals(self, predictions: pd.DataFrame, level: float) -> Intervals:
        scale, (low, high) = self.saved.target_scale, self._bounds
        spread = float(np.ptp(scale.to_units(np.array([-0.5, 0.5]))))
        mean, lower, upper = (predictions[name].to_numpy() for name in ("mean", "lower", "upper"))
        # A conformal interval from few rows is infinite.
        reach = ndtri((1 + level) / 2) * predictions["std"].fillna(spread).to_numpy()
        lower = np.where(np.isfinite(lower), lower, mean - reach).clip(low, high)
        upper = np.where(np.isfinite(upper), upper, mean + reach).clip(low, high)
        is_count = scale.support.kind == "count"
        # An end at a bound stays there. The least step inwards would miss the whole of a mass.
        inner = (mean.round() if is_count else mean).clip(lower, upper)
        centre = np.select([lower == low, upper == high], [lower, upper], inner)
        unit = spread * np.where((lower == low) | (upper == high), _UNIT_AT_BOUND, _LEAST_UNIT)
        return Intervals(lower, centre, upper, np.maximum(unit, is_count))

    def applied(self, predictions: pd.DataFrame, level: float) -> pd.DataFrame:
        """The table's `predictions`, with other `lower` and `upper`. Each series adapts by itself."""
        intervals, ends = self._intervals(predictions, level), np.empty((2, len(self.y)))
        # No width would hold a label beyond a bound.
        y = self.y.clip(*self._bounds)
        for rows in pd.Series(self.series).groupby(self.series).indices.values():
            own = Intervals(*(column[rows] for column in intervals))
            ends[:, rows] = adaptive_intervals(own, y[rows], self.times[rows], self.weight[rows], level)
        lower, upper = ends.clip(*self._bounds)
        if self.saved.target_scale.support.kind == "count":
            lower, upper = np.ceil(lower - _ROUNDING) + 0.0, np.floor(upper + _ROUNDING)
        return predictions.assign(lower=lower, upper=upper)


def read_adaptation(
    saved: SavedModel, table: Table, adapt: bool, time: str | Sequence[str] | None
) -> Adaptation | None:
    if time is not None and not adapt:
        raise InputError("--time orders the rows for --adapt. Add --adapt, or leave --time out.")
    return Adaptation.read(with_roles(saved, table, time=time), table) if adapt else None
