"""A saved model's distributions for rows that are already encoded."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from methods.core.batch import Batch
from methods.core.columns import in_chunks, scored_columns
from methods.core.image_bank import ImageBank
from methods.core.method import Method
from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.conformal import Conformal, NonconformityScore
from methods.core.predictive.pool import pooled
from methods.core.predictive.units import in_units
from methods.core.rows import Rows
from methods.propagation.input_noise import InputNoise
from methods.running.predicting import predict_rows
from methods.running.trainable import method_class
from sweep.common.catalog import find_method
from sweep.common.errors import InputError
from sweep.models.saved_model import Part, SavedModel, State, damaged
from sweep.models.uncertain_inputs import NoisePlan


def _restore(part: Part, state: State) -> Method:
    config_class = find_method(part.method).config
    config = None
    try:
        config = config_class(**part.config)
        return method_class(part.method).restore(config, part.shape, part.seed, state)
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

    def standardised(
        self, encoded: Rows, plan: NoisePlan | None = None, rows: slice = slice(None)
    ) -> Predictive:
        """The parts' mixture for these `rows`, before units and calibration, under the noise of `plan`."""
        plan = plan or self.noise
        inputs = Batch.of(encoded.take(rows), "cpu", torch.float64)
        noise = None
        if plan.covariance is not None:
            noise = InputNoise(plan.columns, torch.tensor(plan.covariance[rows]), plan.degrees_of_freedom)
        elif plan.rule:
            noise = InputNoise.independent(plan.columns, inputs.x_std_or_zero)
            noise = replace(noise, degrees_of_freedom=plan.degrees_of_freedom)
        members = [predict_rows(part, inputs, plan.rule, noise) for part in self._parts]
        return pooled(members, [part.weight for part in self._saved.parts])

    def scored_columns(self, encoded: Rows, y: Column) -> dict[str, Column]:
        return self.tabulate(encoded, lambda predictive, rows: scored_columns(predictive, y[rows]))

    def moments(self, encoded: Rows) -> dict[str, Column]:
        return self.tabulate(encoded, lambda p, _: {"mean": p.mean.numpy(), "std": p.variance.sqrt().numpy()})

    def conformal_scores(self, encoded: Rows, y: Column) -> list[float]:
        truth = torch.tensor(self._saved.target_scale.standardise(y))

        def scores_of(rows: slice) -> dict[str, Column]:
            return {"score": NonconformityScore(self.standardised(encoded.take(rows)))(truth[rows]).numpy()}

        return np.sort(in_chunks(len(encoded), scores_of)["score"]).tolist()

    def tabulate(
        self,
        encoded: Rows,
        columns_of: Callable[[Predictive, slice], dict[str, Column]],
        noise: NoisePlan | None = None,
    ) -> dict[str, Column]:
        """Join `columns_of(the final predictive, its rows)` over chunks of the rows, in bounded memory."""
        scale, scores = self._saved.target_scale, self._saved.conformal_scores

        def chunk(rows: slice) -> dict[str, Column]:
            predictive = in_units(self.standardised(encoded, noise, rows), scale)
            if scores is None:
                return columns_of(predictive, rows)
            return columns_of(Conformal(predictive, torch.tensor(scores, dtype=torch.float64)), rows)

        return in_chunks(len(encoded), chunk)
