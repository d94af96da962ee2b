"""The network that the neural methods share: a multilayer perceptron, perhaps above a trunk."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from methods.core.batch import Batch, Inputs
from methods.core.embedding import Embedding, TrunkFactory, plug_ins
from methods.core.noise import Noise
from methods.core.rows import TrialData
from search_spaces.backbones import PERCEPTRONS, SMALL_CNN, plug_in_names
from search_spaces.shared import NetworkConfig
from search_spaces.space import Shape

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "tanh": torch.tanh,
}

# Makes a layer from its name, its inputs and its outputs.
LayerFactory = Callable[[str, int, int], nn.Module]


def dense(name: str, inputs: int, outputs: int) -> nn.Module:
    return nn.Linear(inputs, outputs)


class SampledLayer(nn.Module):
    """A layer that is called as `layer(x, noise, samples)`, and returns [samples, rows, outputs]."""


class StackedLinear(nn.Module):
    """A linear layer for each member: [(members,) rows, inputs] → [members, rows, outputs]."""

    def __init__(self, members: int, inputs: int, outputs: int) -> None:
        super().__init__()
        layers = [nn.Linear(inputs, outputs) for _ in range(members)]
        self.weight = nn.Parameter(torch.stack([layer.weight.detach().T for layer in layers]))
        self.bias = nn.Parameter(torch.stack([layer.bias.detach()[None] for layer in layers]))

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, x.expand(len(self.weight), -1, -1), self.weight)


@dataclass(frozen=True)
class _Stacked:
    members: int

    def __call__(self, name: str, inputs: int, outputs: int) -> nn.Module:
        return StackedLinear(self.members, inputs, outputs)


def stacked(members: int) -> LayerFactory:
    """A network of these layers also has a trunk for each member."""
    return _Stacked(members)


def register_backbone(name: str) -> Callable[[TrunkFactory], TrunkFactory]:
    """Make `factory(shape) -> (module, size)` the trunk of every neural method under `backbone=name`.

    The module maps [rows, features], or with `shape.image` [rows, channels, height, width], to [rows, size].
    """
    if name in (*PERCEPTRONS, SMALL_CNN):
        raise ValueError(f"The backbone {name!r} is built in. Register yours under another name.")

    def enter(factory: TrunkFactory) -> TrunkFactory:
        plug_ins[name] = factory
        plug_in_names.add(name)
        return factory

    return enter


class Perceptron(nn.Module):
    """Layers `hidden0`, `hidden1`, … and `head`: [..., rows, inputs] → [..., rows, outputs].

    Given `noise`, dropout and sampled layers add a leading dimension of `samples`. Layers before the
    first of them run once for all samples. Without `noise`, nothing is random.
    """

    def __init__(self, config: NetworkConfig, layers: list[nn.Module], dropout_rate: float) -> None:
        super().__init__()
        self.activation = ACTIVATIONS[config.activation]
        self.residual = config.backbone == "residual_mlp"
        self.config, self.layers, self.dropout_rate = config, layers, dropout_rate
        # In a cohort the rate is a tensor, on which no branch can depend.
        self.drops = dropout_rate > 0
        for name, layer in zip(config.layer_names, layers, strict=True):
            self.add_module(name, layer)

    def from_features(self, x: Tensor, noise: Noise | None = None, samples: int = 1) -> Tensor:
        *hidden, head = self.layers
        for number, layer in enumerate(hidden):
            update = self.activation(_apply(layer, x, noise, samples))
            if self.drops and noise is not None:
                kept = noise.row_uniform(samples, update.shape[-1]) >= self.dropout_rate
                update = update * (kept.to(update.dtype) / (1 - self.dropout_rate))
            x = x + update if self.residual and number else update
        return _apply(head, x, noise, samples)

    def forward(self, x: Tensor, noise: Noise | None = None, samples: int = 1) -> Tensor:
        return self.from_features(x, noise, samples)


class Network(Perceptron):
    """A perceptron on the rows of `shape`, above a trunk where images or `config.backbone` call for one.

    Called on rows, it gives [(members or samples,) rows, outputs]. The trunk runs once for all samples.

    Args:
        shape: A number is that many inputs, and never a trunk.
        outputs: The width of the last layer.
        make_layer: Makes each layer. `stacked(members)` gives several networks in one.
        dropout_rate: The chance that a hidden unit is dropped, in a call with `noise`.
        extra_inputs: `from_features` takes this many columns after the `feature_size` that `embed` gives.
    """

    def __init__(
        self,
        config: NetworkConfig,
        shape: Shape | int,
        outputs: int,
        make_layer: LayerFactory = dense,
        dropout_rate: float = 0.0,
        extra_inputs: int = 0,
    ) -> None:
        embedding, size = None, shape if isinstance(shape, int) else shape.features
        if isinstance(shape, Shape) and config.has_trunk(shape):
            members = make_layer.members if isinstance(make_layer, _Stacked) else None
            embedding = Embedding(config, shape, members)
            size = embedding.size
        sizes = [size + extra_inputs, *[config.width] * config.depth, outputs]
        layers = [make_layer(name, *sizes[at : at + 2]) for at, name in enumerate(config.layer_names)]
        super().__init__(config, layers, dropout_rate)
        self.embedding, self.feature_size = embedding, size

    def embed(self, inputs: Inputs) -> Tensor:
        """What the first hidden layer reads. Without a trunk, that is the rows' features."""
        if self.embedding is not None:
            return self.embedding(inputs)
        return inputs.x if isinstance(inputs, Batch) else inputs

    def top(self) -> Perceptron:
        """The same layers without the trunk."""
        return Perceptron(self.config, self.layers, self.dropout_rate)

    @torch.no_grad()
    def embedded(self, data: TrialData) -> TrialData:
        """The table of the trunk's features, for stages that leave the trunk as it is."""
        if self.embedding is None:
            return data
        device = self.embedding.like.device
        train, val = (
            replace(rows, x=self.embed(Batch.of(rows, device)).cpu().numpy(), image=None)
            for rows in (data.train, data.val)
        )
        return replace(data, train=train, val=val, image=None, images=None)

    def forward(self, x: Inputs, noise: Noise | None = None, samples: int = 1) -> Tensor:
        return self.from_features(self.embed(x), noise, samples)


def _apply(layer: nn.Module, x: Tensor, noise: Noise | None, samples: int) -> Tensor:
    return layer(x, noise, samples) if isinstance(layer, SampledLayer) else layer(x)
