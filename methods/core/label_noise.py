"""Fitting to labels that have weights and known errors.

A row of weight w, among weights whose mean is 1, has its likelihood raised to the power w. A label with the
known error s has the noise variance σ² + s². So for a Gaussian, the row's precision is w / (σ² + s²).
"""

import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.rows import Rows
from methods.core.weights import resampled

# Stands for σ² before any is learnt, as a share of the target's variance.
_GUESSED_NOISE = 0.1
_LEAST_NOISE = 1e-6
_STEPS = 30


def relative_weights(rows: Batch) -> Tensor:
    """w, [rows], in float64."""
    if rows.weight is None:
        return torch.ones_like(rows.y, dtype=torch.float64)
    return rows.weight.double() / rows.weight.double().mean()


def label_variance(noise_variance: Tensor, rows: Batch) -> Tensor:
    return noise_variance if rows.y_std is None else noise_variance + rows.y_std.square()


def precisions(noise_variance: Tensor, rows: Batch) -> Tensor:
    """[rows]."""
    return relative_weights(rows) / label_variance(noise_variance, rows)


def squared_errors(mean: Tensor, rows: Batch) -> Tensor:
    """For a loss without a noise of its own. A label with a large known error counts for less."""
    errors = (mean - rows.y).square()
    return errors if rows.y_std is None else errors / (1 + rows.y_std.square() / _GUESSED_NOISE)


def likeliest_noise(errors: Tensor, rows: Batch) -> Tensor:
    """The σ² under which these squared `errors` [rows] are likeliest, by Fisher scoring."""
    weight = relative_weights(rows)
    variance = (weight * errors).mean()
    if rows.y_std is None:
        return variance
    known = rows.y_std.square()
    for _ in range(_STEPS):
        information = weight / (variance.clamp_min(_LEAST_NOISE) + known).square()
        variance = ((information * (errors - known)).sum() / information.sum()).maximum(variance / 2)
    return variance.clamp_min(_LEAST_NOISE)


def rows_to_start_from(rows: Rows) -> Rows:
    """Rows whose plain residuals give a first σ: heavy and exact ones repeat, and the others thin out."""
    weight = rows.weight
    if rows.y_std is not None:
        weight = (1 if weight is None else weight) / (_GUESSED_NOISE + rows.y_std**2) ** 2
    return rows if weight is None else rows.take(resampled(rows.y, weight, len(rows)))
