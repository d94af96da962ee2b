"""What a calibration stores. The fields are keys of model.json, and this module needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Calibration:
    """A correction of the variance and then of the shape, for the standardised target.

    Attributes:
        scale: Multiplies the model's own variance.
        offset: Is added to that.
        scores: For each of `forecasts.LEVELS`, the normal score below which that share of targets fall.
        least_own_share: The least share of a calibration row's variance that was not input noise.
        pooling: The share of that corrected variance that stays when fold models are averaged.
        incomplete_scale: Multiplies that corrected variance in a row with an empty cell.
        guessed_tail: The share of each tail whose `scores` are extrapolated from few rows.
        rows: How many independent rows it rests on, and so how sure its coverage is.
        tobit_line: A shift and a slope, which first turn a censored target's mean into the latent one.
    """

    scale: float
    offset: float
    scores: tuple[float, ...]
    least_own_share: float = 1.0
    pooling: float = 1.0
    incomplete_scale: float = 1.0
    guessed_tail: float = 0.0
    rows: float | None = None
    tobit_line: tuple[float, float] | None = None


@dataclass(frozen=True)
class ConformalScores:
    """Held-out rows' normal scores, sorted: a list for each fold's model, or one for the whole model."""

    by_fold: tuple[tuple[float, ...], ...]
    least_own_share: float = 1.0
