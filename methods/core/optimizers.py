"""The optimisers of a stage. Each updates all the weights at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from search_spaces.shared import GradientConfig

_SGD_MOMENTUM = 0.9
# Plain SGD blows up on a Gaussian NLL without it. Adam bounds its own steps.
SGD_MAX_NORM = 5.0
_BETA1, _BETA2, _EPSILON = 0.9, 0.999, 1e-8


class LeanAdam(torch.optim.Optimizer):
    """torch's Adam, without the checks that it repeats at each step: on a small network they cost more."""

    def __init__(self, groups: list[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": 0.0})
        for group in self.param_groups:
            for p in group["params"]:
                step = p.new_zeros((), dtype=torch.float32)
                self.state[p] = {"mean": torch.zeros_like(p), "square": torch.zeros_like(p), "step": step}
        self._moments = [
            [(p, *self.state[p].values()) for p in group["params"]] for group in self.param_groups
        ]

    def advance(self) -> None:
        """`step`, without its profiler hooks."""
        with torch.no_grad():
            for group, moments in zip(self.param_groups, self._moments, strict=True):
                active = [(p, p.grad, *state) for p, *state in moments if p.grad is not None]
                if active:
                    weights, gradients, means, squares, steps = map(list, zip(*active, strict=True))
                    adam(
                        *(weights, gradients, means, squares, [], steps),
                        fused=True,
                        lr=group["lr"],
                        weight_decay=group["weight_decay"],
                        beta1=_BETA1,
                        beta2=_BETA2,
                        eps=_EPSILON,
                        amsgrad=False,
                        maximize=False,
                    )


def resume_state(state: dict[str, Tensor], saved: dict[str, Tensor], device: torch.device) -> None:
    """Of one parameter. In place, because `LeanAdam` holds on to its tensors; SGD makes its own late."""
    for name, value in saved.items():
        state.setdefault(name, torch.empty_like(value, device=device)).copy_(value)


def _decaying(method: nn.Module) -> set[int]:
    """Only parameters named `weight` decay. These are their ids."""
    return {id(value) for name, value in method.named_parameters() if name.endswith(".weight")}


def make_optimizer(
    method: nn.Module, trained: Sequence[Tensor], config: GradientConfig
) -> torch.optim.Optimizer:
    weights = _decaying(method)
    groups: list[dict[str, Any]] = [
        {
            "params": [p for p in trained if id(p) in weights],
            "weight_decay": getattr(config, "weight_decay", 0),
        },
        {"params": [p for p in trained if id(p) not in weights]},
    ]
    groups = [group for group in groups if group["params"]]
    if config.optimizer == "sgd":
        return torch.optim.SGD(groups, lr=config.lr, momentum=_SGD_MOMENTUM, fused=True)
    return LeanAdam(groups, config.lr)


class CohortOptimizer:
    """The same two, on `weights` [models, weights], with a rate and a decay for each model.

    `method` and its `trained` parameters are any one model's.
    """

    def __init__(
        self,
        weights: Tensor,
        method: nn.Module,
        trained: Sequence[Tensor],
        members: int,
        configs: Sequence[GradientConfig],
    ) -> None:
        self._weights, self._is_adam = weights, configs[0].optimizer == "adam"
        self._shapes, self._sizes = [p.shape for p in trained], [p.numel() for p in trained]
        decaying = _decaying(method)
        decays = np.array([getattr(config, "weight_decay", 0.0) for config in configs])
        of_weight = np.repeat([id(p) in decaying for p in trained], self._sizes)
        self._decay = weights.new_tensor(np.outer(decays, of_weight)) if decays.any() else None
        member = np.concatenate([np.arange(members).repeat(size // members) for size in self._sizes])
        self.member_of_weight = torch.tensor(member, device=weights.device)
        self._membership = weights.new_tensor(np.eye(members)[member])
        names = ("mean", "square") if self._is_adam else ("momentum_buffer",)
        self._moments = {name: torch.zeros_like(weights) for name in names}
        self._gradient = torch.zeros_like(weights)
        self._views: dict[int, list[Tensor]] = {}

    def parts(self, flat: Tensor) -> list[Tensor]:
        """[..., weights] as views in the parameters' shapes."""
        parts = zip(flat.split(self._sizes, -1), self._shapes, strict=True)
        return [part.view(flat.shape[:-1] + shape) for part, shape in parts]

    def plan(self, rates: np.ndarray, numbers: np.ndarray) -> None:
        """An epoch's learning rates, and its steps' numbers in the stage from 1, each [steps, models]."""
        root = np.sqrt(1 - _BETA2**numbers)
        if self._is_adam:
            rates = rates * root / (1 - _BETA1**numbers)
        self._rates, self._epsilons = self._weights.new_tensor(np.stack([rates, _EPSILON * root])[..., None])

    def advance(self, step: int, gradients: Sequence[Tensor | None], count: int) -> None:
        """The first `count` models take this `step` of the epoch. An unused parameter stays as it is."""
        weights, gradient = self._weights[:count], self._gradient[:count]
        if count not in self._views:
            self._views[count] = self.parts(gradient)
            for at, part in enumerate(gradients):
                if part is None and self._decay is not None:
                    self.parts(self._decay)[at].zero_()
        pairs = zip(self._views[count], gradients, strict=True)
        used = [(view, part) for view, part in pairs if part is not None]
        torch._foreach_copy_([view for view, _ in used], [part for _, part in used])
        if not self._is_adam:
            factors = (SGD_MAX_NORM * (gradient.square() @ self._membership).rsqrt()).clamp(max=1)
            gradient.mul_(factors if factors.shape[1] == 1 else factors @ self._membership.T)
        if self._decay is not None:
            gradient.addcmul_(weights, self._decay[:count])
        if self._is_adam:
            mean, square = (moment[:count] for moment in self._moments.values())
            mean.lerp_(gradient, 1 - _BETA1)
            # In the gradient's memory, which is in the cache. An unused parameter's part ends as 0 again.
            square.lerp_(gradient.mul_(gradient), 1 - _BETA2)
            scale = torch.sqrt(square, out=gradient).add_(self._epsilons[step, :count])
            direction = torch.div(mean, scale, out=gradient)
        else:
            direction = self._moments["momentum_buffer"][:count].mul_(_SGD_MOMENTUM).add_(gradient)
        weights.addcmul_(direction, self._rates[step, :count], value=-1)

    def snapshot(self, at: int, steps_done: int) -> list[dict[str, Tensor]]:
        """One model's state for each parameter, as its own optimiser would hold it."""
        parts = {name: self.parts(moment[at]) for name, moment in self._moments.items()}
        count = {"step": torch.tensor(float(steps_done))} if self._is_adam else {}
        return [{name: parts[name][number] for name in parts} | count for number in range(len(self._sizes))]

    def resume(self, at: int, states: list[dict[str, Tensor]]) -> None:
        for name, moment in self._moments.items():
            for part, state in zip(self.parts(moment[at]), states, strict=True):
                if name in state:
                    part.copy_(state[name])

    def keep(self, index: Tensor, weights: Tensor) -> None:
        """Only these models stay, with these `weights`."""
        self._weights, self._gradient, self._views = weights, torch.zeros_like(weights), {}
        self._moments = {name: moment[index] for name, moment in self._moments.items()}
        self._decay = None if self._decay is None else self._decay[index]
