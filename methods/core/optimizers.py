"""The optimisers of a stage. Both are fused: one kernel updates all the weights."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from search_spaces.shared import GradientConfig

_SGD_MOMENTUM = 0.9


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
                        beta1=0.9,
                        beta2=0.999,
                        eps=1e-8,
                        amsgrad=False,
                        maximize=False,
                    )


def resume_state(state: dict[str, Tensor], saved: dict[str, Tensor], device: torch.device) -> None:
    """Of one parameter. In place, because `LeanAdam` holds on to its tensors; SGD makes its own late."""
    for name, value in saved.items():
        state.setdefault(name, torch.empty_like(value, device=device)).copy_(value)


def make_optimizer(method: nn.Module, trained: list[Tensor], config: GradientConfig) -> torch.optim.Optimizer:
    """Only parameters named `weight` decay."""
    weights = {id(value) for name, value in method.named_parameters() if name.endswith(".weight")}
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
