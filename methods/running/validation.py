"""How a trial scores its models on their validation rows: as they are, or calibrated.

`columns_of` gives all that is needed of one fold's model, as arrays that a checkpoint can hold.
"""

import numpy as np

from methods.core.calibration.forecasts import Forecasts
from methods.core.calibration.held_out import HeldOutForecasts, compared_rows
from methods.core.calibration.records import Calibration
from methods.core.columns import join_columns, scored_rows
from methods.core.method import Method
from methods.core.metrics import Column
from methods.core.plan import Diverged
from methods.core.rows import Rows, TrialData
from methods.running.calibrating import calibrated_columns
from methods.running.predicting import forecast, standardised_means, tabulate

Columns = dict[str, Column]
_COMPARED = "compared_means"


class RawValidation:
    def __init__(self, data: TrialData) -> None:
        self._scale, self._rule = data.target_scale, data.propagation

    def columns_of(self, method: Method, rows: Rows) -> Columns:
        labels = rows.in_units(self._scale)
        return tabulate(
            method,
            rows,
            self._scale,
            lambda p, some: scored_rows(p, labels.take(some), numbers=np.arange(len(rows))[some]),
            self._rule,
        )

    def finish(self, by_fold: list[Columns]) -> tuple[Columns, Calibration | None]:
        """Every validation row's `scored_columns`, and the calibration of the trial's model."""
        return join_columns(by_fold), None


class CalibratedValidation(RawValidation):
    def __init__(self, data: TrialData) -> None:
        super().__init__(data)
        self._rows = [split.val for split in data.cv_splits()]
        self._compared = compared_rows(self._rows) if data.averages_folds else None

    def columns_of(self, method: Method, rows: Rows) -> Columns:
        columns = forecast(method, rows, self._rule).columns()
        if not all(np.isfinite(values).all() for values in columns.values()):
            raise Diverged("a validation row's prediction is not finite")
        if self._compared:
            columns[_COMPARED] = standardised_means(method, self._compared)
        return columns

    def finish(self, by_fold: list[Columns]) -> tuple[Columns, Calibration | None]:
        fold_means = [columns.pop(_COMPARED) for columns in by_fold if _COMPARED in columns]
        held_out = HeldOutForecasts.of(self._rows, [Forecasts(**columns) for columns in by_fold], self._scale)
        return calibrated_columns(held_out, self._scale), held_out.calibration(fold_means)
