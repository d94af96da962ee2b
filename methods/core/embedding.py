"""How a network reads its rows through a trunk."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from methods.core.batch import Batch, Inputs, as_batch
from methods.core.image_bank import ImageBank
from methods.core.trunks import build_trunk
from search_spaces.backbones import PERCEPTRONS, SMALL_CNN, is_timm
from search_spaces.shared import NetworkConfig
from search_spaces.space import Shape

TrunkFactory = Callable[[Shape], tuple[nn.Module, int]]
plug_ins: dict[str, TrunkFactory] = {}

# Of Adam's steps. The rate that suits a small perceptron would wreck a pretrained network.
TIMM_PACE = 0.1
_PIXELS_AT_ONCE = 1 << 19
_ROWS_AT_ONCE = 4096


class _Paced(nn.Module):
    """A weight is stored enlarged, so that the optimiser's steps move it less."""

    def forward(self, stored: Tensor) -> Tensor:
        return stored * TIMM_PACE

    def right_inverse(self, weight: Tensor) -> Tensor:
        return weight / TIMM_PACE


def _new_trunk(config: NetworkConfig, shape: Shape) -> tuple[nn.Module, int]:
    name = SMALL_CNN if config.backbone in PERCEPTRONS else config.backbone
    if name in plug_ins:
        return plug_ins[name](shape)
    if violation := config.backbone_violation(shape):
        raise ValueError(violation)
    assert shape.image
    trunk, size = build_trunk(name, shape.image.channels, config.pretrained, shape.image.size)
    if is_timm(name):
        for layer in list(trunk.modules()):
            for part, _ in list(layer.named_parameters(recurse=False)):
                parametrize.register_parametrization(layer, part, _Paced())
    return trunk, size


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def _stack(trunks: Sequence[nn.Module]) -> nn.Module:
    """The first trunk, holding every member's tensors along a leading dimension."""
    each = [_tensors(trunk) for trunk in trunks]
    for name, tensor in each[0].items():
        tensor.data = torch.stack([tensors[name].data for tensors in each])
    return trunks[0]


@contextmanager
def at_rest(module: nn.Module) -> Iterator[None]:
    """In eval mode for a moment, without the work that a layer may do in `train`."""
    training = [layer for layer in module.modules() if layer.training]
    for layer in training:
        layer.training = False
    try:
        yield
    finally:
        for layer in training:
            layer.training = True


def flip_and_turn(pixels: Tensor) -> Tensor:
    """Each image in one of a square's eight orientations, drawn from the global generator."""
    coins = torch.rand(3, len(pixels), 1, 1, 1, device=pixels.device) < 0.5
    pixels = torch.where(coins[0], pixels.flip(-1), pixels)
    pixels = torch.where(coins[1], pixels.flip(-2), pixels)
    return torch.where(coins[2], pixels.mT.contiguous(), pixels)


class Embedding(nn.Module):
    """Rows → [(members,) rows, `size`]: the trunk's features, and after an image's, the row's own.

    Only a gradient step augments images and moves batch norm. Any other call, also in train mode, gives each
    row's own features, in bounded memory.
    """

    def __init__(self, config: NetworkConfig, shape: Shape, members: int | None = None) -> None:
        super().__init__()
        self.image, self.augment, self.members = shape.image, config.augment, members
        self.images: ImageBank | None = None
        trunks, sizes = zip(*(_new_trunk(config, shape) for _ in range(members or 1)), strict=True)
        self.trunk: nn.Module = _stack(trunks) if members else trunks[0]
        self.size: int = sizes[0] + (shape.features if shape.image else 0)
        self.rows_at_once = max(2, _PIXELS_AT_ONCE // shape.image.size**2) if shape.image else _ROWS_AT_ONCE
        # An image trunk stays in float32 when the rest predicts in float64; this follows it.
        self.like: Tensor = nn.Buffer(torch.empty(0), persistent=False)

    def trunk_inputs(self, batch: Batch) -> Tensor:
        """The rows' pixels, or on a table their features."""
        if not self.image:
            return batch.x.to(self.like)
        if self.images is None:
            raise RuntimeError("This model reads images: call show(images) first.")
        if batch.image is None:
            raise RuntimeError("These rows have lost their images: give the network x as you were given it.")
        return torch.tensor(self.images.pixels(batch.image.cpu().numpy())).to(self.like)

    def forward(self, inputs: Inputs) -> Tensor:
        batch = as_batch(inputs)
        if not self.members:
            return self._embed(self.trunk, batch)
        slices = {name: tensor.unbind() for name, tensor in _tensors(self.trunk).items()}
        features = []
        for member in range(self.members):
            rows = batch.take(member) if batch.x.dim() == 3 else batch
            own = {name: parts[member] for name, parts in slices.items()}
            features.append(self._embed(partial(torch.func.functional_call, self.trunk, own), rows))
        return torch.stack(features)

    def _embed(self, trunk: Callable[[Tensor], Tensor], batch: Batch) -> Tensor:
        # One row has no batch statistics.
        if self.training and torch.is_grad_enabled() and len(batch) > 1:
            inputs = self.trunk_inputs(batch)
            features = trunk(flip_and_turn(inputs) if self.image and self.augment else inputs)
        else:
            with at_rest(self.trunk):
                features = torch.cat(
                    [trunk(self.trunk_inputs(rows)) for rows in batch.split(self.rows_at_once)]
                )
        features = features.to(batch.x.dtype)
        return torch.cat([features, batch.x], dim=1) if self.image else features
