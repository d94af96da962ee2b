"""Preconditioned Langevin dynamics on a gradient from a batch of rows, with chains as a tensor dimension."""

import math

import torch
from torch import Tensor

from methods.core.checkpoints import Snapshot, restore_generator

# As in Li et al. (2016).
_DECAY = 0.99


def cycle_factor(step: int, steps: int, cycles: int) -> float:
    """The share of the peak step size at `step`, from 0. Each cycle is half a cosine, from 1 down."""
    return (1 + math.cos(math.pi * (step * cycles % steps) / steps)) / 2


class LangevinChains:
    """θ ← θ − εGg + N(0, 2εG · `temperature`), where G is RMSprop's 1 / (√(mean g²) + `damping`).

    Where g estimates the gradient of U, small steps sample exp(−U / `temperature`). As Li et al. do, we leave
    out the term for G's own change, which is slow.
    """

    def __init__(
        self, start: Tensor, temperature: float, damping: Tensor, generator: torch.Generator
    ) -> None:
        self.position, self._temperature, self._generator = start, temperature, generator
        self._square, self._damping, self._steps = torch.zeros_like(start), damping, 0

    def snapshot(self) -> Snapshot:
        counters = {"steps": self._steps, "generator": self._generator.get_state()}
        return counters | {"position": self.position, "square": self._square}

    def resume(self, snapshot: Snapshot) -> None:
        self._steps = snapshot["steps"]
        restore_generator(self._generator, snapshot["generator"])
        self.position, self._square = (snapshot[name].to(self.position) for name in ("position", "square"))

    def move(self, gradient: Tensor, step_size: float) -> None:
        self._steps += 1
        # A plain mean at first, so that the zeros it starts from do not count.
        self._square = self._square.lerp(gradient.square(), max(1 - _DECAY, 1 / self._steps))
        step = step_size / (self._square.sqrt() + self._damping)
        kick = torch.randn(step.shape, generator=self._generator, device=step.device, dtype=step.dtype)
        drifted = self.position.addcmul(step, gradient, value=-1)
        self.position = drifted.addcmul(step.sqrt(), kick, value=math.sqrt(2 * self._temperature))
