"""Deterministic uncertainty estimation (van Amersfoort et al. 2021; appendix, Algorithm 1).

Deep kernel learning on a network that keeps distant rows apart: a linear map, then residual blocks

    h ← h + W₂ activation(W₁h + b₁) + b₂,    with every ‖W‖₂ ≤ bound

The bound limits how far features can stretch, and the skip connections how far they can collapse.
Beneath it, a trunk has the same bound on each convolution and batch norm.
"""

from torch import Tensor, nn

from methods.core.backbones import ACTIVATIONS
from methods.parts.gp.deep_kernel import DeepKernel
from methods.parts.gp.spectral import BoundedOperator, SpectralLinear, bounded_trunk
from methods.running.trainable import make_trainable
from search_spaces.due import DueConfig
from search_spaces.space import Shape


class ResidualBlock(nn.Module):
    def __init__(self, config: DueConfig) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation]
        self.widen = SpectralLinear(config.feature_size, config.width, config.lipschitz_bound)
        self.narrow = SpectralLinear(config.width, config.feature_size, config.lipschitz_bound)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.narrow(self.activation(self.widen(features)))


class Due(DeepKernel):
    def __init__(self, config: DueConfig, shape: Shape, seed: int) -> None:
        trunks = [bounded_trunk(config, shape, config.lipschitz_bound)] if config.has_trunk(shape) else []
        inputs = trunks[0].size if trunks else shape.features
        first = SpectralLinear(inputs, config.feature_size, config.lipschitz_bound)
        network = nn.Sequential(*trunks, first, *(ResidualBlock(config) for _ in range(config.depth)))
        super().__init__(config, shape, seed, network, config.feature_size)
        self.bounded_layers = [
            layer for layer in network.modules() if isinstance(layer, SpectralLinear | BoundedOperator)
        ]
        self.power_iterations = config.power_iterations

    def after_step(self, step: int, steps: int) -> None:
        for layer in self.bounded_layers:
            layer.power_iterate(self.power_iterations)


trainable = make_trainable(Due, DueConfig)
