"""Hamiltonian Monte Carlo on any density, with the chains as a tensor dimension, and its diagnostic."""

from collections.abc import Callable

import torch
from torch import Tensor

from methods.core.checkpoints import Snapshot, restore_generator
from methods.core.noise import Noise

# Positions [chains, dimensions] → each chain's negative log density, up to a constant.
Potential = Callable[[Tensor], Tensor]

# A step size that never varied could return every trajectory to its start, or hold a chain in a narrow place.
_JITTER = (0.6, 1.2)
_TENSORS = ("position", "_energy", "_gradient", "step_size", "_mean_log_step")


class Chains:
    """Independent chains (Neal 2011), each with a step size of its own."""

    def __init__(self, potential: Potential, start: Tensor, step_size: float, noise: Noise) -> None:
        self._potential, self._noise = potential, noise
        self.position = start.detach()
        self._energy, self._gradient = self._evaluate(self.position)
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

    @torch.enable_grad()
    def _evaluate(self, position: Tensor) -> tuple[Tensor, Tensor]:
        position = position.detach().requires_grad_()
        energy = self._potential(position)
        return energy.detach(), torch.autograd.grad(energy.sum(), position)[0]

    def _uniform(self) -> Tensor:
        return self._noise.row_uniform(len(self.position), 1)[:, 0]

    def move(self, leapfrog_steps: int) -> Tensor:
        """One trajectory and its Metropolis test. Returns each chain's chance of acceptance."""
        low, high = _JITTER
        step = self.step_size * (low + (high - low) * self._uniform())
        momentum = self._noise.shared_normal(*self.position.shape).to(self.position)
        before = self._energy + momentum.square().sum(1) / 2
        position, gradient = self.position, self._gradient
        for _ in range(leapfrog_steps):
            momentum = momentum.addcmul(step, gradient, value=-0.5)
            position = position.addcmul(step, momentum)
            energy, gradient = self._evaluate(position)
            momentum = momentum.addcmul(step, gradient, value=-0.5)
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
