"""The diagonal of the Gauss-Newton matrix in an image trunk's last blocks.

One Kronecker factor of a convolution in ResNet-18's last block would hold 21 million numbers.
"""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.last_blocks import LastBlocks

_ROWS_AT_ONCE, _GRADIENT_NUMBERS = 64, 1 << 23
# Each weight's curvature is rounded, by at most 5%, to one of these levels, which span ten decades.
_LEVELS, _DECADES = 256, 10


class BlockCurvature(nn.Module):
    """Weights of one level share their posterior variance, so a row needs one sum of gradients for each."""

    def __init__(self, blocks: LastBlocks) -> None:
        super().__init__()
        self.blocks = blocks
        self.levels: Tensor = nn.Buffer(torch.empty(0))
        self.level_of_weight: Tensor = nn.Buffer(torch.empty(0, dtype=torch.uint8))

    def counts(self) -> Tensor:
        """Of the weights at each level."""
        return self.level_of_weight.bincount(minlength=_LEVELS)

    @torch.no_grad()
    def measure(self, top: nn.Module, rows: Batch, row_weight: Tensor) -> None:
        """Σ weight · J² over the rows. `top` maps the embedding's features to the output."""
        diagonal = rows.x.new_zeros(sum(weight.numel() for weight in self.blocks.weights()))
        for some, weights in zip(rows.split(_ROWS_AT_ONCE), row_weight.split(_ROWS_AT_ONCE), strict=True):
            _, maps, slopes = self._forward(top, some)
            for squares in self._squared_gradients(maps, slopes * weights.sqrt()[:, None]):
                diagonal += squares.sum(0)
        largest, step = diagonal.max().clamp_min(1e-30), _DECADES / (_LEVELS - 1)
        below = (largest / diagonal).log10() / step
        self.level_of_weight = below.round().clamp(0, _LEVELS - 1).to(torch.uint8)
        self.levels = largest * 10 ** (-step * torch.arange(_LEVELS).to(diagonal))

    @torch.no_grad()
    def features_and_squares(self, top: nn.Module, rows: Batch) -> tuple[Tensor, Tensor]:
        """The embedding's features [rows, size], and each level's sum of J², [rows, levels]."""
        level, features, sums = self.level_of_weight.long(), [], []
        for some in rows.split(_ROWS_AT_ONCE):
            own, maps, slopes = self._forward(top, some)
            features.append(own)
            for squares in self._squared_gradients(maps, slopes):
                empty = own.new_zeros(len(squares), _LEVELS)
                sums.append(empty.scatter_add_(1, level.expand_as(squares), squares.to(own.dtype)))
        return torch.cat(features), torch.cat(sums)

    def _forward(self, top: nn.Module, rows: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The features, what the blocks read, and the output's gradient in the trunk's own features."""
        maps = self.blocks.maps(rows)
        features = self.blocks.features(rows, maps, self.blocks.weights())
        slopes = torch.func.grad(lambda x: top(x).sum())(features)
        return features, torch.cat(maps), slopes[:, : features.shape[1] - rows.x.shape[1]]

    def _squared_gradients(self, maps: Tensor, slopes: Tensor) -> Iterator[Tensor]:
        """J², [a few rows, weights] at a time."""
        weights = [weight.detach() for weight in self.blocks.weights()]

        def output(weights: list[Tensor], one_map: Tensor, slope: Tensor) -> Tensor:
            return self.blocks.finish(one_map[None], weights)[0] @ slope

        gradients = torch.vmap(torch.func.grad(output), in_dims=(None, 0, 0))
        size = max(1, _GRADIENT_NUMBERS // sum(weight.numel() for weight in weights))
        for some in zip(maps.split(size), slopes.to(maps.dtype).split(size), strict=True):
            yield torch.cat([own.flatten(1) for own in gradients(weights, *some)], 1).square_()
