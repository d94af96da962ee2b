"""How a model takes its images. It is stored with every model: add fields only with defaults."""

import math
from dataclasses import dataclass
from operator import not_
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from search_spaces.space import ImageShape
from sweep.images.decode import Depth, decode, read_header
from sweep.images.files import Frames, earlier_rows, for_each_file
from sweep.images.history import history_width
from sweep.tables.table import Table

FROZEN_FILE = "frozen.safetensors"
# Gaussian windows about an image's centre, as stds in half-widths. The last is the plain average.
WINDOWS = (0.12, 0.25, math.inf)


class Frozen(BaseModel):
    """A pretrained network that turns each image into `features` principal components."""

    backbone: str
    features: int = Field(ge=1)
    # How many of an image's turns and mirror images are averaged.
    views: int = Field(1, ge=1, le=8)
    # Whether it takes each frame alone, and adds the bands' means. Otherwise frames are channels.
    # Format 1 lacks it, and its caches are named by a hash of these fields.
    frame_by_frame: bool = Field(False, exclude_if=not_)
    # The file with its weights: in a sweep's cache, or beside a saved model.
    weights: Path | None = Field(None, exclude=True)


class ImageInput(BaseModel):
    column: str
    size: int = Field(ge=1)
    bands: int = Field(ge=1)
    depth: Depth
    frames: int = Field(1, ge=1)
    # With several frames, the columns that say which rows form a sequence, and in what order.
    group: str | None = None
    order: str | None = None
    # Of each band, over the training images. They are known once those are decoded.
    mean: list[float] = []
    std: list[float] = []
    frozen: Frozen | None = None

    @property
    def shape(self) -> ImageShape:
        return ImageShape((1 if self.has_history else self.frames) * self.bands, self.size)

    @property
    def has_history(self) -> bool:
        """Whether earlier frames are averaged as features, and not stacked as channels."""
        return bool(self.frozen and self.frozen.frame_by_frame and self.frames > 1)

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for name in (self.column, self.group, self.order) if name))

    @property
    def width(self) -> int:
        """The columns of `x` that an image gives: a frozen backbone's features, or none."""
        if self.frozen is None:
            return 0
        width = self.frozen.features + self.frozen.frame_by_frame * len(WINDOWS) * self.bands
        return history_width(width) if self.has_history else width

    def describe(self) -> dict[str, Any]:
        found = {"column": self.column, "size": self.size, "bands": self.bands, "frames": self.frames}
        return found | {"frozen_backbone": self.frozen.backbone if self.frozen else None}

    def decode(self, path: Path) -> NDArray[Any]:
        return decode(path, self.size, self.bands, self.depth)

    def check(self, path: Path) -> None:
        """All that a header can tell."""
        read_header(path).check_fits(self.bands, self.depth)

    def standardise(self, frames: NDArray[Any]) -> NDArray[np.float32]:
        """From [rows, frames, bands, size, size] to [rows, channels, size, size]. NaN becomes the mean."""
        mean, std = (np.array(values, np.float32)[:, None, None] for values in (self.mean, self.std))
        pixels = np.subtract(frames, mean, dtype=np.float32)
        pixels /= std
        if self.depth == "float32":
            np.nan_to_num(pixels, copy=False)
        return pixels.reshape(len(frames), frames.shape[1] * self.bands, self.size, self.size)

    def bank(self, table: Table) -> "FileBank":
        rows = earlier_rows(table, self.column, self.frames, self.group, self.order)
        return FileBank(self, Frames.of(table, self.column, rows))


@dataclass(frozen=True)
class FileBank:
    """Decodes a table's images as they are asked for. An image's number is its row's."""

    image: ImageInput
    frames: Frames

    def check(self) -> None:
        list(for_each_file(self.frames.files, self.image.check))

    def pixels(self, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        index = self.frames.index[numbers]
        needed, places = np.unique(index, return_inverse=True)
        decoded = np.stack(list(for_each_file([self.frames.files[at] for at in needed], self.image.decode)))
        return self.image.standardise(decoded[places.reshape(index.shape)])
