"""Where every random draw of a forward pass comes from."""

import math
import zlib
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

# The places in a table at which a draw may start. Tables are drawn in blocks of this size too.
_TABLE_STARTS = 1 << 13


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

    def _draw_for_rows(self, sampler: Callable[..., Tensor], samples: int, width: int) -> Tensor:
        return self._draw(sampler, samples, self._batch_rows, width)[:, self._rows]

    def shared_normal(self, samples: int, *shape: int) -> Tensor:
        """Standard normal [samples, *shape], the same for every row: for weights."""
        return self._draw(torch.randn, samples, *shape)

    def row_normal(self, samples: int, width: int) -> Tensor:
        """Standard normal [samples, rows, width]."""
        return self._draw_for_rows(torch.randn, samples, width)

    def row_uniform(self, samples: int, width: int) -> Tensor:
        """Uniform on [0, 1), [samples, rows, width]."""
        return self._draw_for_rows(torch.rand, samples, width)


class StretchNoise(Noise):
    """Each draw of a step is the start of one of these `stretches` of random numbers, in turn."""

    def __init__(self, stretches: Sequence[Tensor], batch_rows: int, rows: slice = slice(None)) -> None:
        self._stretches, self._batch_rows, self._rows = iter(stretches), batch_rows, rows

    def _draw(self, sampler: Callable[..., Tensor], *shape: int) -> Tensor:
        return next(self._stretches).narrow(0, 0, math.prod(shape)).view(shape)

    def _draw_for_rows(self, sampler: Callable[..., Tensor], samples: int, width: int) -> Tensor:
        """Row after row, so that rows which fill up a batch change no other's draws."""
        return self._draw(sampler, self._batch_rows, samples, width).transpose(0, 1)[:, self._rows]


def stretch_of(table: Tensor, number: int, position: tuple[int, int]) -> Tensor:
    """Of `table` [(models,) numbers], for the draw of this `number` at this epoch and step."""
    start = zlib.crc32(repr((position, number)).encode()) % _TABLE_STARTS
    return table.narrow(-1, start, table.shape[-1] - _TABLE_STARTS)


class TableNoise(StretchNoise):
    """Each draw of a step is a stretch of a table of its own, drawn once a stage (Salimans et al. 2017).

    A step's draws are independent as ever, and cost nothing. The position decides where a stretch starts and
    the seed what the table holds, so a cohort reads all its models' draws as one view.

    Args:
        tables: By the draw's number in the step. It fills them as they are needed.
        position: The epoch and the step.
    """

    def __init__(
        self,
        tables: dict[int, Tensor],
        seed: int,
        device: torch.device,
        position: tuple[int, int],
        batch_rows: int,
        rows: slice,
    ) -> None:
        super().__init__((), batch_rows, rows)
        self._tables, self._seed, self._device, self._position = tables, seed, device, position
        self._drawn: list[tuple[Callable[..., Tensor], int]] = []

    def _draw(self, sampler: Callable[..., Tensor], *shape: int) -> Tensor:
        number, size = len(self._drawn), math.prod(shape)
        self._drawn.append((sampler, size))
        if len(self._tables.get(number, ())) < size + _TABLE_STARTS:
            self._tables[number] = self._table(self._seed, number).to(self._device)
        return stretch_of(self._tables[number], number, self._position)[:size].view(shape)

    def _table(self, seed: int, number: int) -> Tensor:
        """In blocks, so that a longer table begins with a shorter one."""
        sampler, size = self._drawn[number]
        generator = torch.Generator().manual_seed(zlib.crc32(repr((seed, number)).encode()))
        blocks = range(math.ceil(size / _TABLE_STARTS) + 1)
        return torch.cat([sampler(_TABLE_STARTS, generator=generator, dtype=torch.float32) for _ in blocks])

    def tables_for(self, seeds: Sequence[int]) -> list[Tensor]:
        """What models with these seeds need for the draws made here, each [models, numbers]."""
        numbers = range(len(self._drawn))
        return [
            torch.stack([self._table(seed, number) for seed in seeds]).to(self._device) for number in numbers
        ]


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
