"""Hamiltonian Monte Carlo on any density, with the chains as a tensor dimension, and its diagnostic."""

from typing import Protocol

import torch
from torch import Tensor

from methods.core.checkpoints import Snapshot, restore_generator
from methods.core.noise import Noise


class Density(Protocol):
    """Over positions [chains, dimensions]."""

    # Of the runs of dimensions that have one mass. Hidden units trade places, so a whole layer has one.
    sizes: list[int]

    def potential(self, positions: Tensor) -> Tensor:
        """Each chain's negative log density, up to a constant."""

    def gradient(self, positions: Tensor) -> Tensor: ...


# A step size that never varied could return every trajectory to its start, or hold a chain in a narrow place.
_JITTER = (0.4, 1.2)
# The share of a mass that the latest gradient gives.
_MASS_GAIN = 0.1
_TENSORS = ("position", "_energy", "_gradient", "_mass", "step_size", "_mean_log_step")


class Chains:
    """Independent chains (Neal 2011), each with a step size and masses of its own."""

    @torch.no_grad()
    def __init__(self, density: Density, start: Tensor, step_size: float, noise: Noise) -> None:
        self._density, self._noise, self.position = density, noise, start
        self._energy, self._gradient = density.potential(start), density.gradient(start)
        self._mass = torch.ones_like(start)
        self.step_size = start.new_full((len(start), 1), step_size)
        self._mean_log_step = self.step_size.log()
        self._adaptations = 0

    def snapshot(self) -> Snapshot:
        counters = {"adaptations": self._adaptations, "generator": self._noise.generator.get_state()}
        return counters | {name: getattr(self, name) for name in _TENSORS}

    def resume(self, snapshot: Snapshot) -> None:
        self._adaptations = snapshot["adaptations"]
        restore_generator(self._noise.generator, snapshot["generator"])
        for name in _TENSORS:
            setattr(self, name, snapshot[name].to(self.position.device))

    def _uniform(self) -> Tensor:
        return self._noise.row_uniform(len(self.position), 1)[:, 0]

    @torch.inference_mode()
    def move(self, leapfrog_steps: int) -> Tensor:
        """One trajectory and its Metropolis test. Returns each chain's chance of acceptance."""
        low, high = _JITTER
        step = self.step_size * self._mass.rsqrt() * (low + (high - low) * self._uniform())
        momentum = self._noise.shared_normal(*self.position.shape).to(self.position)
        before = self._energy + momentum.square().sum(1) / 2
        position, gradient = self.position.clone(), self._gradient
        for number in range(leapfrog_steps):
            momentum.addcmul_(step, gradient, value=-1 if number else -0.5)
            gradient = self._density.gradient(position.addcmul_(step, momentum))
        momentum.addcmul_(step, gradient, value=-0.5)
        energy = self._density.potential(position)
        after = energy + momentum.square().sum(1) / 2
        # A trajectory that diverged is a rejection like any other.
        chance = (before - after).clamp(max=0).exp().nan_to_num(0)
        accepted = self._uniform() < chance[:, None]
        self.position = torch.where(accepted, position, self.position)
        self._gradient = torch.where(accepted, gradient, self._gradient)
        self._energy = torch.where(accepted[:, 0], energy, self._energy)
        return chance

    def adapt(self, chance: Tensor, target: float) -> None:
        """A Robbins-Monro step of the log step size, towards a mean `chance` of `target`."""
        self._adaptations += 1
        gain = 2 / self._adaptations**0.5
        self.step_size = self.step_size * (gain * (chance[:, None] - target)).exp().to(self.step_size)
        self._mean_log_step = self._mean_log_step.lerp(self.step_size.log(), self._adaptations**-0.6)

    def adapt_masses(self) -> None:
        """Towards the mean squared gradient, which in equilibrium is the mean curvature.

        Only their ratios move, so the step size stays about right.
        """
        parts = self._gradient.square().split(self._density.sizes, dim=1)
        curvature = 1 + torch.cat([part.mean(1, keepdim=True).expand_as(part) for part in parts], dim=1)
        self._mass = self._mass.lerp(curvature / curvature.mean(1, keepdim=True), _MASS_GAIN)

    def restart_adaptation(self) -> None:
        """Let the step size move freely again."""
        self._adaptations = 0

    def end_adaptation(self) -> None:
        """Keep the mean of the recent step sizes, which is steadier than the last."""
        self.step_size = self._mean_log_step.exp()


def split_r_hat(draws: Tensor) -> Tensor:
    """Gelman and Rubin's R̂ of `draws` [4 or more, chains, quantities], with each chain cut in two.

    It is near 1 where every half has the spread of all of them together.
    """
    length = len(draws) // 2
    halves = torch.cat([draws[:length], draws[-length:]], dim=1).double()
    within, between = halves.var(0).mean(0), halves.mean(0).var(0)
    return ((length - 1) / length + between / within).sqrt()
