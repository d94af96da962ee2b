"""An ensemble's members: independent networks, or networks that share their hidden layers' matrices.

The shared form is BatchEnsemble (Wen et al. 2020), started as in TabM (Gorishniy et al. 2025).
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from methods.core.backbones import LayerFactory, StackedLinear, stacked
from methods.core.batch import Batch
from methods.core.predictive.base import Predictive
from methods.core.stage import Members
from search_spaces.shared import EnsembleConfig


class BatchEnsembleLinear(nn.Module):
    """[(members,) rows, inputs] → [members, rows, outputs].

    A member's matrix is `weight` times the outer product of its two scales, and is never formed.
    """

    def __init__(self, members: int, inputs: int, outputs: int, random_signs: bool) -> None:
        super().__init__()
        layer, ones = nn.Linear(inputs, outputs), torch.ones(members, 1, inputs)
        self.weight = nn.Parameter(layer.weight.detach().T.contiguous())
        self.input_scale = nn.Parameter(2 * torch.randint_like(ones, 2) - 1 if random_signs else ones)
        self.output_scale = nn.Parameter(torch.ones(members, 1, outputs))
        self.bias = nn.Parameter(layer.bias.detach().repeat(members, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addcmul(self.bias, (x * self.input_scale) @ self.weight, self.output_scale)


def ensemble_layers(config: EnsembleConfig) -> LayerFactory:
    """Shared members also have one trunk. They first differ in their inputs' signs and in their heads."""
    members = config.ensemble_size

    def shared(name: str, inputs: int, outputs: int) -> nn.Module:
        if name == "head":
            return StackedLinear(members, inputs, outputs)
        return BatchEnsembleLinear(members, inputs, outputs, random_signs=name == config.layer_names[0])

    return shared if config.member_weights == "shared" else stacked(members)


def independent_members(config: EnsembleConfig, predict: Callable[[Batch], Predictive]) -> Members | None:
    """None for shared members, which train as one model: on the same batches, and to one best epoch."""
    return None if config.member_weights == "shared" else Members(config.ensemble_size, predict)
