"""Rows as tensors on a device."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from methods.core.rows import NO_TARGET, Rows
from methods.core.thinning import evenly_spaced


@dataclass(frozen=True)
class Batch:
    """The fields of `Rows`, as tensors. Never write to them.

    Where several models train together, each has rows of its own, and every field has a leading model axis.

    Attributes:
        x, x_std: [(models,) rows, features].
        y, image, y_std, weight: [(models,) rows].
        row_numbers: In a gradient step, where each row is among the stage's training rows.
    """

    x: Tensor
    y: Tensor = NO_TARGET
    x_std: Tensor | None = None
    image: Tensor | None = None
    y_std: Tensor | None = None
    weight: Tensor | None = None
    row_numbers: Tensor | None = None

    @classmethod
    def of(
        cls, rows: Rows, device: torch.device | str, dtype: torch.dtype = torch.float32, copy: bool = True
    ) -> "Batch":
        """Without `copy`, a field that needs no conversion is the rows' own memory."""
        convert: Any = torch.tensor if copy else torch.as_tensor
        tensors = {}
        for name in ("x", "y", "x_std", "image", "y_std", "weight"):
            values = getattr(rows, name)
            if values is not None:
                tensors[name] = convert(
                    values, dtype=torch.int64 if name == "image" else dtype, device=device
                )
        return cls(**tensors)

    @classmethod
    def sharing(cls, rows: Rows, device: torch.device) -> "Batch":
        """In float32. On a CPU, `x` is the rows' own memory, which a node's trials share."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            return cls.of(rows, device, copy=False)

    @classmethod
    def to_train_on(cls, rows: Rows, device: torch.device) -> "Batch":
        """With weights whose mean is 1."""
        batch = cls.sharing(rows, device)
        return batch if batch.weight is None else replace(batch, weight=batch.weight / batch.weight.mean())

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        fields = [batch.fields() for batch in batches]
        return cls(**{name: torch.cat([own[name] for own in fields]) for name in fields[0]})

    def __len__(self) -> int:
        return self.x.shape[-2]

    def fields(self) -> dict[str, Tensor]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def take(self, index: int | slice | Tensor) -> "Batch":
        """Index the first axis of every field. An `index` [models, rows] adds the model axis."""
        return Batch(**{name: values[index] for name, values in self.fields().items()})

    def split(self, rows: int) -> list["Batch"]:
        return [self.take(slice(start, start + rows)) for start in range(0, len(self), rows)]

    def at_most(self, rows: int) -> "Batch":
        """Evenly spaced rows."""
        return self.take(evenly_spaced(len(self), rows))

    def double(self) -> "Batch":
        tensors = self.fields().items()
        return Batch(**{name: t.double() if t.is_floating_point() else t for name, t in tensors})

    @property
    def x_std_or_zero(self) -> Tensor:
        return torch.zeros_like(self.x) if self.x_std is None else self.x_std

    def as_x(self) -> Tensor:
        """For a method that takes only `x`. It remembers its images, so that a `Network` finds them."""
        if self.image is None:
            return self.x
        x: Any = self.x.view_as(self.x)
        x.image = self.image
        return x


# What a network reads: a batch, or only its features.
Inputs = Batch | Tensor


def as_batch(inputs: Inputs) -> Batch:
    """The inverse of `Batch.as_x`."""
    return inputs if isinstance(inputs, Batch) else Batch(inputs, image=getattr(inputs, "image", None))
