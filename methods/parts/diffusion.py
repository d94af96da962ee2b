"""The Markov chain of CARD (Han et al. 2022; appendix, 77 to 79), on the residual r = y − f(x).

With b = β_t and A_t = Π(1 − β_l):

    r_t | r_0            ~  N(√A_t · r_0,  1 − A_t)
    r_{t−1} | r_t, r_0   ~  N(g₀ r_0 + g₁ r_t,  b (1 − A_{t−1}) / (1 − A_t))
    g₀ = b √A_{t−1} / (1 − A_t),    g₁ = (1 − A_{t−1}) √(1 − b) / (1 − A_t)

Adding f back gives it the weights 1 − √A_t and g₂ = 1 − g₀ − g₁ of the chain on y.
"""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor

from methods.core.noise import Noise

_LAST_SIGNAL = 1e-4


def signal_shares(schedule: Literal["cosine", "linear"], steps: int) -> list[float]:
    """A_1 … A_T. The last is near 0 however few the steps are."""
    times = [step / steps for step in range(1, steps + 1)]
    if schedule == "linear":
        # A rate of noise that is linear in time makes log A quadratic.
        return [_LAST_SIGNAL ** (time**2) for time in times]
    return [math.cos(time * math.acos(math.sqrt(_LAST_SIGNAL))) ** 2 for time in times]


@dataclass(frozen=True)
class ReverseStep:
    """From the step with A_t = `signal` to an earlier one."""

    signal: float
    earlier_signal: float

    @property
    def beta(self) -> float:
        return 1 - self.signal / self.earlier_signal

    @property
    def clean_weight(self) -> float:
        return self.beta * math.sqrt(self.earlier_signal) / (1 - self.signal)

    @property
    def noisy_weight(self) -> float:
        return (1 - self.earlier_signal) * math.sqrt(1 - self.beta) / (1 - self.signal)

    @property
    def variance(self) -> float:
        return self.beta * (1 - self.earlier_signal) / (1 - self.signal)


def reverse_steps(signals: list[float]) -> list[ReverseStep]:
    """From pure noise to r_0, through rising steps of any schedule."""
    return [ReverseStep(*pair) for pair in pairwise([*reversed(signals), 1.0])]


def chain_noise(steps: list[ReverseStep], samples: int, noise: Noise) -> Tensor:
    """Standard normal draws [1 + steps, samples]: for the start of the chain, and then for each step.

    All rows share them, so their sampling error would not average out over rows. For a Gaussian residual
    the chain ends at one linear combination of its draws, and that combination is stratified.
    """
    draws = noise.row_normal(samples, 1 + len(steps))[:, 0].T
    shares = [steps[0].signal, *(step.earlier_signal - step.signal for step in steps)]
    direction = draws.new_tensor(shares).sqrt()
    strata = torch.special.ndtri((torch.arange(samples).to(draws) + 0.5) / samples)
    ends = direction @ draws
    return draws + direction.outer(strata[ends.argsort().argsort()] - ends)
