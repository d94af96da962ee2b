"""A saved model's distributions for rows that are already encoded."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray

from methods.core.batch import Batch
from methods.core.calibration.applying import UNCHANGED, calibrated
from methods.core.calibration.conformal import conformal
from methods.core.calibration.forecasts import Forecasts
from methods.core.columns import ROWS_AT_ONCE, in_chunks, join_columns, scored_rows
from methods.core.deployed.drifted_mean import moved
from methods.core.image_bank import ImageBank
from methods.core.method import Method
from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.pool import pooled
from methods.core.predictive.symmetric_conformal import SymmetricConformal
from methods.core.predictive.units import in_units
from methods.core.rows import Rows
from methods.propagation.averaging import averaged
from methods.propagation.input_noise import InputNoise
from methods.running.predicting import predict_rows
from methods.running.trainable import method_class
from sweep.common.errors import InputError
from sweep.data.empty_cells import DRAWS, drawn_rows, needs_draws
from sweep.models.saved_model import Part, SavedModel, State, damaged
from sweep.models.uncertain_inputs import NoisePlan

_DRAWN_CELLS_AT_ONCE = 1 << 23


def _restore(part: Part, state: State) -> Method:
    entry, config = part.entry, None
    try:
        config = entry.config(**part.config)
        return method_class(entry).restore(config, part.shape, part.seed, state)
    except (RuntimeError, ValueError, KeyError) as error:
        # Most often a backbone whose plug-in is not loaded.
        violation = config.constraint_violation(part.shape) if config else None
        if violation:
            raise InputError(f"This {part.method} model cannot be loaded: {violation}.") from None
        raise damaged("its folder", error) from None


class Predictor:
    def __init__(self, saved: SavedModel, images: ImageBank | None = None) -> None:
        """`images` are those that the encoded rows number."""
        self._saved = saved = saved.for_new_rows()
        self.noise = NoisePlan.as_launched(saved)
        self._parts = [_restore(part, state) for part, state in zip(saved.parts, saved.states, strict=True)]
        if images:
            self.show(images)

    def show(self, images: ImageBank) -> None:
        for part in self._parts:
            part.show(images)

    def _predict_parts(self, encoded: Rows, plan: NoisePlan | None, rows: slice) -> list[Predictive]:
        plan = plan or self.noise
        inputs = Batch.of(encoded.take(rows), "cpu", torch.float64)
        noise = None
        if plan.covariance is not None:
            noise = InputNoise(plan.columns, torch.tensor(plan.covariance[rows]), plan.degrees_of_freedom)
        elif plan.rule:
            noise = InputNoise.independent(plan.columns, inputs.x_std_or_zero)
            noise = replace(noise, degrees_of_freedom=plan.degrees_of_freedom)
        return [predict_rows(part, inputs, plan.rule, noise) for part in self._parts]

    def standardised(
        self, encoded: Rows, plan: NoisePlan | None = None, rows: slice = slice(None)
    ) -> Predictive:
        """The parts' mixture for these `rows`, before units and calibration, under the noise of `plan`."""
        return pooled(self._predict_parts(encoded, plan, rows), [part.weight for part in self._saved.parts])

    def _fold_forecasts(self, encoded: Rows, plan: NoisePlan | None, rows: slice) -> list[Forecasts]:
        """One for each fold. In a stack, it is of the mixture of that fold's parts."""
        by_fold = defaultdict(list)
        for part, predictive in zip(self._saved.parts, self._predict_parts(encoded, plan, rows), strict=True):
            by_fold[part.fold].append((predictive, part.weight))
        scale = self._saved.target_scale
        forecasts = [Forecasts.of(pooled(*zip(*members, strict=True)), scale) for members in by_fold.values()]
        if self._saved.mean_line:
            forecasts = [moved(own, *self._saved.mean_line, scale) for own in forecasts]
        return [replace(own, incomplete=encoded.take(rows).incomplete) for own in forecasts]

    def forecasts(self, encoded: Rows) -> Forecasts:
        """The uncalibrated model, as calibration reads it."""

        def chunk(rows: slice) -> dict[str, Column]:
            return Forecasts.average(self._fold_forecasts(encoded, None, rows)).columns()

        return Forecasts(**in_chunks(len(encoded), chunk))

    def _calibrated(self, encoded: Rows, plan: NoisePlan | None, rows: slice) -> Predictive:
        saved = self._saved
        if saved.conformal:
            members = self._fold_forecasts(encoded, plan, rows)
            return conformal(members, saved.calibration or UNCHANGED, saved.conformal)
        if saved.calibration:
            return calibrated(Forecasts.average(self._fold_forecasts(encoded, plan, rows)), saved.calibration)
        return self.standardised(encoded, plan, rows)

    def _at_plausible_values(
        self, encoded: Rows, plan: NoisePlan, numbers: NDArray[np.intp]
    ) -> Iterator[Predictive]:
        """For each of these rows in turn, at each draw of its empty cells."""
        count = max(1, _DRAWN_CELLS_AT_ONCE // (DRAWS * encoded.x.shape[1]))
        for some in np.split(numbers, range(count, len(numbers), count)):
            drawn, repeated = drawn_rows(self._saved.encoder, encoded.take(some)), some.repeat(DRAWS)
            noise = plan if plan.covariance is None else replace(plan, covariance=plan.covariance[repeated])
            for start in range(0, len(drawn), ROWS_AT_ONCE):
                yield self._calibrated(drawn, noise, slice(start, start + ROWS_AT_ONCE))

    def _predictive(self, encoded: Rows, plan: NoisePlan | None, rows: slice) -> Predictive:
        """Calibrated, averaged over what empty cells may hold, and in the target's units."""
        saved = self._saved
        predictive = self._calibrated(encoded, plan, rows)
        lacking = needs_draws(saved.encoder, encoded.take(rows))
        if len(lacking):
            drawn = self._at_plausible_values(encoded, plan or self.noise, rows.start + lacking)
            predictive = averaged(predictive, torch.from_numpy(lacking), drawn, saved.target_scale)
        final = in_units(predictive, saved.target_scale)
        if saved.conformal_scores:
            return SymmetricConformal(final, torch.tensor(saved.conformal_scores, dtype=torch.float64))
        return final

    def scored_columns(self, encoded: Rows, y: Column) -> dict[str, Column]:
        """Of the labels `y`. They and any `y_std` of the rows are in the target's units."""
        labelled = replace(encoded, y=y)
        return self.tabulate(
            encoded,
            lambda predictive, rows: scored_rows(predictive, labelled.take(rows), numbers=rows),
        )

    def tabulate(
        self,
        encoded: Rows,
        columns_of: Callable[[Predictive, NDArray[np.intp]], dict[str, Column]],
        noise: NoisePlan | None = None,
    ) -> dict[str, Column]:
        """Join `columns_of(the final predictive, its rows)` over chunks of the rows, in bounded memory."""
        numbers = np.arange(len(encoded))

        def of_rows(model: Predictor, some: NDArray[np.intp]) -> dict[str, Column]:
            rows, plan = encoded if len(some) == len(encoded) else encoded.take(some), noise
            if noise and noise.covariance is not None:
                plan = replace(noise, covariance=noise.covariance[some])
            return in_chunks(len(some), lambda at: columns_of(model._predictive(rows, plan, at), some[at]))

        if not self._saved.strata or encoded.stratum is None:
            return of_rows(self, numbers)
        members = {
            int(stratum): numbers[encoded.stratum == stratum] for stratum in np.unique(encoded.stratum)
        }
        joined = join_columns([of_rows(self._of_stratum(stratum), some) for stratum, some in members.items()])
        position = np.concatenate(list(members.values())).argsort()
        return {name: values[position] for name, values in joined.items()}

    def _of_stratum(self, number: int) -> "Predictor":
        """It shares the restored parts."""
        own = copy.copy(self)
        own._saved = self._saved.of_stratum(number)
        return own

    def of_one_fold(self) -> "Predictor":
        """A quicker likeness of a model of several folds. It shares the restored parts."""
        own, saved = copy.copy(self), self._saved
        fold = saved.parts[0].fold
        assert fold is not None
        # Conformal scores need every fold's model.
        own._saved = saved.of_fold(fold).model_copy(update={"conformal": None, "strata": {}})
        own._parts = list(compress(self._parts, (part.fold == fold for part in saved.parts)))
        return own
