"""The model at draws of the input:  p(y) ≈ Σₜ p(y | m + S^½ zₜ) / T.

All rows share the draws z. They fill the space evenly, and have exactly mean 0 and covariance I, so a
linear model's moments are exact.
"""

import math

import torch
from scipy import special
from torch import Tensor

from methods.core.method import Method
from methods.propagation.input_noise import InputNoise
from methods.propagation.moments import at_nodes, root

DRAWS = 256
# A covariance can be matched only with several draws for each column.
_LEAST_DRAWS_PER_COLUMN = 4


def at_draws(method: Method, x: Tensor, noise: InputNoise) -> Tensor:
    """The model's moments, [3, draws, rows]."""
    draws = standard_draws(len(noise.columns), noise.degrees_of_freedom, method.seed)
    return at_nodes(method, x, noise.columns, draws.to(x), root(noise))


def standard_draws(size: int, degrees_of_freedom: float | None, seed: int) -> Tensor:
    """[draws, size], on the CPU so that every device answers alike."""
    count = DRAWS * math.ceil(size * _LEAST_DRAWS_PER_COLUMN / DRAWS)
    sobol = torch.quasirandom.SobolEngine(size, scramble=True, seed=seed).draw(count, dtype=torch.float64)
    # The middle of each stratum, so that no draw is far out by chance.
    uniform = (sobol.argsort(0).argsort(0).double() + 0.5) / count
    draws = torch.special.ndtri(uniform)
    if degrees_of_freedom is not None:
        # Each draw moves outwards, to the same quantile of the Student t's radius, whose square is F.
        squares = draws.square().sum(1, keepdim=True)
        stretched = special.fdtri(size, degrees_of_freedom, special.chdtr(size, squares.numpy()))
        draws = draws * (torch.tensor(stretched) / squares).sqrt()
    draws = draws - draws.mean(0)
    values, vectors = torch.linalg.eigh(draws.T @ draws / count)
    return draws @ (vectors / values.sqrt()) @ vectors.T
