"""From a model's forecasts and its calibration to the distributions that it predicts.

variance = pooling · (scale · own + offset) + the fold models' disagreement + propagated input noise
quantile at level p = mean + √variance · shape(the calibration's score for p)

That would push a family that keeps to the support past its bounds. So its std and its shape stay, and its
scores are stretched by the ratio of the two stds. For a Gaussian the two ways are one.
"""

import numpy as np
import torch
from scipy.special import ndtri

from methods.core.calibration.forecasts import LEVELS, PROBITS, Forecasts, Shapes, or_zero
from methods.core.calibration.records import Calibration
from methods.core.metrics import Column
from methods.core.predictive.quantiles import SmoothQuantiles

# Leaves a model as it is, but for a floor under its spread.
UNCHANGED = Calibration(1.0, 1e-12, tuple(PROBITS.tolist()))
# So that quantiles which a model left tied still rise.
_LEAST_GAUSSIAN_SHARE, _LEAST_BESIDE_A_BOUND = 0.01, 1e-12
# A row that is all but sure of a mass has next to no variance, and any offset would be many times that.
_MOST_STRETCH = 4.0
# Beside input noise, the model's own part keeps this much of its share of the variance.
_LEAST_OWN_KEPT = 0.5


class Rescaled:
    """Forecasts whose variance is corrected. What is added to a row's own has a Gaussian's shape."""

    def __init__(self, forecasts: Forecasts, calibration: Calibration) -> None:
        if calibration.tobit_line:
            forecasts = forecasts.on_line(*calibration.tobit_line)
        self._forecasts = forecasts
        pooling = 1.0 if forecasts.disagreement is None else calibration.pooling
        factor = pooling * calibration.incomplete_scale ** or_zero(forecasts.incomplete)
        scale, offset = factor * calibration.scale, factor * calibration.offset
        disagreement = or_zero(forecasts.disagreement)
        own = scale * forecasts.own_variance + offset + disagreement
        variance = own + or_zero(forecasts.propagated)
        self.std, self.own_share = np.sqrt(variance), own / variance
        self._epistemic_share = np.minimum((scale * or_zero(forecasts.epistemic) + disagreement) / own, 1)
        gaussian_share = np.maximum((offset + disagreement) / variance, _LEAST_GAUSSIAN_SHARE)
        # The std that the shape is read in, and the factor on its scores.
        self._unit, self._stretch = self.std, np.ones_like(self.std)
        if forecasts.keeps_to_support:
            self._unit, self._stretch = forecasts.std, np.minimum(self.std / forecasts.std, _MOST_STRETCH)
            gaussian_share = np.full_like(variance, _LEAST_BESIDE_A_BOUND)
        self._gaussian_share, self._shapes = gaussian_share, Shapes(forecasts.shape, gaussian_share)

    def label_std(self, y_std: Column | None) -> Column:
        """The std of labels that have this known error."""
        return np.hypot(self.std, or_zero(y_std))

    def score_of(self, y: Column, y_std: Column | None = None) -> Column:
        """Each label's normal score. These are standard normal if the shape needs no correction."""
        unit, stretch, shapes = self._unit, self._stretch, self._shapes
        if y_std is not None:
            unit = np.hypot(self._unit, y_std)
            stretch = np.hypot(stretch * self._unit, y_std) / unit
            shapes = Shapes(self._forecasts.shape, 1 - (1 - self._gaussian_share) * (self._unit / unit) ** 2)
        return shapes.score_of((y - self._forecasts.mean) / unit) / stretch

    def targets_at(self, scores: Column, probits: Column, least_own_share: float) -> Column:
        """The targets that have these `scores`, [rows, scores].

        Input noise beyond what the calibration rows had is known, and no error of the model's. So a row with
        such noise moves from the scores towards their levels' `probits`, by that noise's share.
        """
        corrected = np.minimum(self.own_share / least_own_share, 1)[:, None]
        by_row = scores[None] if corrected.min() == 1 else probits + corrected * (scores - probits)
        if self._forecasts.keeps_to_support:
            by_row = by_row * self._stretch[:, None]
        return self._forecasts.mean[:, None] + self._unit[:, None] * self._shapes.at(by_row)

    def parts(self, variance: Column) -> dict[str, Column]:
        """The final `variance`, split. Known input noise keeps its size, and the rest keep their shares."""
        if not self._forecasts.keeps_to_support:
            return self._split(variance)
        # A latent variance is not the target's, so only the shares count.
        return {name: part * variance / self.std**2 for name, part in self._split(self.std**2).items()}

    def _split(self, variance: Column) -> dict[str, Column]:
        forecasts, parts = self._forecasts, {}
        if forecasts.propagated is not None:
            own = np.maximum(variance - forecasts.propagated, _LEAST_OWN_KEPT * self.own_share * variance)
            parts["propagated_variance"], variance = variance - own, own
        if forecasts.epistemic is not None or forecasts.disagreement is not None:
            parts["epistemic_variance"] = variance * self._epistemic_share
        return parts | {"aleatoric_variance": variance * (1 - self._epistemic_share)}


def as_tensors(columns: dict[str, Column]) -> dict[str, torch.Tensor]:
    return {name: torch.from_numpy(values) for name, values in columns.items()}


class CalibratedDistribution(SmoothQuantiles):
    """Given by its `values` at `LEVELS`, [levels, rows]. See `Calibration.guessed_tail`."""

    def __init__(self, values: torch.Tensor, guessed_tail: float) -> None:
        super().__init__(LEVELS.tolist(), values)
        self._guessed_tail = guessed_tail

    def log_mgf(self, t: float) -> torch.Tensor:
        """A guessed tail is long on purpose, and its exponential would be nearly all of the mean.

        So here it goes on no faster than the Gaussian through the median and the last known quantile.
        """
        if not self._guessed_tail:
            return super().log_mgf(t)
        known, median = 1 - self._guessed_tail, self.quantile(0.5)
        gaussian = (
            median + (self.quantile(known) - median) * torch.from_numpy(PROBITS / ndtri(known))[:, None]
        )
        is_guessed = torch.from_numpy(known < LEVELS)[:, None]
        values = self.values.minimum(gaussian).where(is_guessed, self.values)
        return SmoothQuantiles(self.levels, values).log_mgf(t)


def calibrated(forecasts: Forecasts, calibration: Calibration) -> SmoothQuantiles:
    rescaled = Rescaled(forecasts, calibration)
    values = rescaled.targets_at(np.array(calibration.scores), PROBITS, calibration.least_own_share)
    predictive = CalibratedDistribution(torch.from_numpy(values.T).contiguous(), calibration.guessed_tail)
    if forecasts.propagated is not None and not forecasts.keeps_to_support:
        # Input noise is known, so a row keeps all of it even if the calibration rows did not bear it out.
        least = forecasts.propagated / (1 - _LEAST_OWN_KEPT * rescaled.own_share)
        stretch = (torch.from_numpy(least) / predictive.variance).clamp_min(1).sqrt()
        stretched = predictive.mean.lerp(predictive.values, stretch)
        predictive = CalibratedDistribution(stretched, calibration.guessed_tail)
    predictive.set_parts(as_tensors(rescaled.parts(predictive.variance.numpy())))
    return predictive
