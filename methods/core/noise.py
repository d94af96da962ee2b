"""Where every random draw of a forward pass comes from."""

from collections.abc import Callable

import torch
from torch import Tensor


class Noise:
    """Draws for a training step, with a leading dimension of samples.

    Per-row draws are made for the whole batch and cut to `rows`, so a batch that is split between
    workers sees the same noise as on one.
    """

    predicting = False

    def __init__(self, generator: torch.Generator, batch_rows: int, rows: slice = slice(None)) -> None:
        self.generator, self._batch_rows, self._rows = generator, batch_rows, rows

    def _draw(self, sampler: Callable[..., Tensor], *shape: int) -> Tensor:
        return sampler(shape, generator=self.generator, device=self.generator.device, dtype=torch.float32)

    def shared_normal(self, samples: int, *shape: int) -> Tensor:
        """Standard normal [samples, *shape], the same for every row: for weights."""
        return self._draw(torch.randn, samples, *shape)

    def row_normal(self, samples: int, width: int) -> Tensor:
        """Standard normal [samples, rows, width]."""
        return self._draw(torch.randn, samples, self._batch_rows, width)[:, self._rows]

    def row_uniform(self, samples: int, width: int) -> Tensor:
        """Uniform on [0, 1), [samples, rows, width]."""
        return self._draw(torch.rand, samples, self._batch_rows, width)[:, self._rows]


class PredictionNoise(Noise):
    """Draws that depend on the seed alone, and that all rows share: their row dimension is 1.

    They are made on the CPU, so a model answers alike on every device, and are balanced, so few
    samples give a steady mean. They come on the device and in the dtype of `like`.
    """

    predicting = True

    def __init__(self, seed: int, like: Tensor) -> None:
        super().__init__(torch.Generator().manual_seed(seed), batch_rows=1)
        self._like = like
        self._uncorrelated: list[Tensor] = []

    def shared_normal(self, samples: int, *shape: int) -> Tensor:
        """In pairs of opposite sign."""
        half = super().shared_normal((samples + 1) // 2, *shape)
        return torch.cat([half, -half])[:samples].to(self._like)

    def row_uniform(self, samples: int, width: int) -> Tensor:
        """Each column has one value in each of `samples` equal strata, in random order."""
        strata = super().row_uniform(samples, width).argsort(dim=0, stable=True)
        return (strata + super().row_uniform(samples, width).double()).to(self._like) / samples

    def row_normal(self, samples: int, width: int) -> Tensor:
        """Each column has the middle of each of `samples` equally likely strata, in random order."""
        strata = super().row_uniform(samples, width).argsort(dim=0, stable=True)
        return torch.special.ndtri((strata.double() + 0.5) / samples).to(self._like)

    def uncorrelated_normal(self, samples: int, width: int) -> Tensor:
        """`row_normal`, moved to variance 1 and to no correlation with any column drawn here before.

        All rows share the draws, so a chance correlation would bias them all alike. It can be removed only
        while there are fewer columns than samples.
        """
        self._uncorrelated.append(self.row_normal(samples, width)[:, 0])
        columns = torch.cat(self._uncorrelated, 1)
        if columns.shape[1] < samples:
            basis, triangle = torch.linalg.qr(columns)
            columns = basis * torch.where(triangle.diagonal() < 0, -1, 1) * samples**0.5
        return columns[:, None, columns.shape[1] - width :]


def stratified_normal(noise: Noise, samples: int, width: int) -> Tensor:
    """Standard normal [samples, rows or 1, width], with one draw in each of `samples` equal strata."""
    if isinstance(noise, PredictionNoise):
        return noise.uncorrelated_normal(samples, width)
    uniform = (noise.row_uniform(samples, width).argsort(0) + noise.row_uniform(1, width)) / samples
    return torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6))
