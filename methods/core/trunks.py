"""Networks that turn images into features."""

from collections.abc import Callable
from itertools import chain, pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from search_spaces.backbones import SMALL_CNN

_CHANNELS = (24, 48, 64)


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def _fold(pixels: Tensor) -> Tensor:
    even = functional.pad(pixels, (0, pixels.shape[-1] % 2, 0, pixels.shape[-2] % 2))
    return functional.pixel_unshuffle(even, 2)


def _average(maps: Tensor) -> Tensor:
    return maps.mean((2, 3))


class SmallCnn(nn.Module):
    """A stem that quarters the image's side, two residual stages that each halve it, and an average.

    A CPU is slow on large maps with few channels, so the stem first folds 2 × 2 pixels into channels.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.stem = _convolution(4 * channels, _CHANNELS[0], 2)
        self.halve = nn.ModuleList(_convolution(*pair, 2) for pair in pairwise(_CHANNELS))
        self.refine = nn.ModuleList(_convolution(width, width) for width in _CHANNELS[1:])

    def forward(self, pixels: Tensor) -> Tensor:
        maps = self.stem(_fold(pixels))
        for halve, refine in zip(self.halve, self.refine, strict=True):
            maps = halve(maps)
            maps = maps + refine(maps)
        return _average(maps)


def build_trunk(name: str, channels: int, pretrained: bool, size: int | None = None) -> tuple[nn.Module, int]:
    """A module [images, channels, height, width] → [images, features], and its number of features.

    `name` is `cnn` or a timm model. Those that take one image size only, such as ViT, are built for `size`.
    """
    if name == SMALL_CNN:
        return SmallCnn(channels), _CHANNELS[-1]
    import timm

    sized = size and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    options: dict[str, Any] = {"img_size": size} if sized else {}
    model: Any = timm.create_model(name, pretrained=pretrained, in_chans=channels, num_classes=0, **options)
    return model, getattr(model, "head_hidden_size", None) or model.num_features


class _Call(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


class _Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def trunk_parts(trunk: Any) -> tuple[nn.Module, list[nn.Module], nn.Module]:
    """Its stem, its blocks and its head, which share its layers and in turn compute what it does.

    It is `cnn`, or of one of `search_spaces.backbones.FAMILIES_WITH_BLOCKS`.
    """
    blocks: list[nn.Module]
    if isinstance(trunk, SmallCnn):
        blocks = [nn.Sequential(a, _Residual(b)) for a, b in zip(trunk.halve, trunk.refine, strict=True)]
        return nn.Sequential(_Call(_fold), trunk.stem), blocks, _Call(_average)
    head = _Call(trunk.forward_head)
    match type(trunk).__name__:
        case "ResNet":
            stem = nn.Sequential(trunk.conv1, trunk.bn1, trunk.act1, trunk.maxpool)
            return stem, [*trunk.layer1, *trunk.layer2, *trunk.layer3, *trunk.layer4], head
        case "EfficientNet":
            stem, blocks = nn.Sequential(trunk.conv_stem, trunk.bn1), list(chain(*trunk.blocks))
            return stem, blocks, nn.Sequential(trunk.conv_head, trunk.bn2, head)
        case "MobileNetV3":
            return nn.Sequential(trunk.conv_stem, trunk.bn1), list(chain(*trunk.blocks)), head
        case "ConvNeXt":
            blocks = []
            for stage in trunk.stages:
                blocks += [nn.Sequential(stage.downsample, stage.blocks[0]), *stage.blocks[1:]]
            return trunk.stem, blocks, nn.Sequential(trunk.norm_pre, head)
    raise ValueError(f"A {type(trunk).__name__} cannot be cut into blocks.")
