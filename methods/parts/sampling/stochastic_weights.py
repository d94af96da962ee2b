"""The weights of a network's stochastic layers, as one vector."""

from operator import attrgetter

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

TRUNK_PREFIX = "embedding.trunk."


class StochasticWeights:
    """With `trunk`, all of the trunk's; then each named layer's weight and bias, from input to output."""

    def __init__(self, network: nn.Module, layer_names: list[str], trunk: bool = False) -> None:
        self._network = network
        trained = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
        self._names = [name for name in trained if trunk and name.startswith(TRUNK_PREFIX)]
        self._names += [f"{layer}.{part}" for layer in layer_names for part in ("weight", "bias")]

    def parameters(self) -> list[nn.Parameter]:
        return [attrgetter(name)(self._network) for name in self._names]

    def vector(self) -> Tensor:
        return parameters_to_vector(self.parameters()).detach()

    def named(self, samples: Tensor) -> dict[str, Tensor]:
        """`samples` [..., weights] as the network's parameters, each [..., *its shape] and in its dtype."""
        parameters = self.parameters()
        pieces = samples.split([parameter.numel() for parameter in parameters], dim=-1)
        return {
            name: piece.reshape(samples.shape[:-1] + parameter.shape).to(parameter.dtype)
            for name, piece, parameter in zip(self._names, pieces, parameters, strict=True)
        }

    def outputs(self, samples: Tensor, x: Tensor) -> Tensor:
        """The network's outputs [samples, rows, outputs] with each of `samples` [samples, weights]."""
        stacked = self.named(samples)
        return torch.vmap(lambda weights: torch.func.functional_call(self._network, weights, x))(stacked)
