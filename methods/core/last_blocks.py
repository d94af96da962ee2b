"""An image trunk, cut before its last blocks so that these can run with many sets of weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from methods.core.batch import Batch
from methods.core.embedding import TIMM_PACE, Embedding, at_rest, flip_and_turn
from methods.core.trunks import trunk_parts


class LastBlocks:
    """The kernels and matrices of the last `count` blocks. Their biases and normalisations are left out.

    It owns no module, so it adds nothing to a `state_dict`. As in `Embedding`, only a gradient step augments
    images and moves batch norm, and any other call works through the rows in bounded memory.
    """

    def __init__(self, embedding: Embedding, count: int) -> None:
        self._embedding = embedding
        stem, blocks, self._head = trunk_parts(embedding.trunk)
        self._early, self._late = nn.Sequential(stem, *blocks[:-count]), nn.Sequential(*blocks[-count:])
        self._layers = {
            name: layer
            for name, layer in self._late.named_modules()
            if isinstance(layer, nn.Conv2d | nn.Linear)
        }

    def weights(self) -> list[Tensor]:
        return [layer.weight for layer in self._layers.values()]

    def maps(self, batch: Batch) -> list[Tensor]:
        """What the last blocks read, for one stretch of the rows after another."""
        embedding = self._embedding
        if self._is_step(batch):
            pixels = embedding.trunk_inputs(batch)
            return [self._early(flip_and_turn(pixels) if embedding.augment else pixels)]
        with at_rest(embedding.trunk):
            return [self._early(embedding.trunk_inputs(rows)) for rows in batch.split(embedding.rows_at_once)]

    def features(self, batch: Batch, maps: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
        """What the `Embedding` would give for the rows of these `maps`, if the blocks had these `weights`."""
        with self._mode_for(batch):
            features = torch.cat([self.finish(some, weights) for some in maps])
        return torch.cat([features.to(batch.x.dtype), batch.x], dim=1)

    def finish(self, maps: Tensor, weights: Sequence[Tensor]) -> Tensor:
        """The trunk's own features."""
        stored = {}
        for (name, layer), weight in zip(self._layers.items(), weights, strict=True):
            if parametrize.is_parametrized(layer, "weight"):
                stored[f"{name}.parametrizations.weight.original"] = weight / TIMM_PACE
            else:
                stored[f"{name}.weight"] = weight
        return self._head(torch.func.functional_call(self._late, stored, maps))

    def _is_step(self, batch: Batch) -> bool:
        return self._embedding.training and torch.is_grad_enabled() and len(batch) > 1

    @contextmanager
    def _mode_for(self, batch: Batch) -> Iterator[None]:
        if self._is_step(batch):
            yield
        else:
            with at_rest(self._embedding.trunk):
                yield
