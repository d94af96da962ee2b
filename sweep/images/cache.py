"""Decoded images on disk. They are memory-mapped, so trials share them, and they may outgrow memory."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.common.files import atomic_write
from sweep.images.files import Frames, for_each_file
from sweep.images.spec import ImageInput
from sweep.images.storage import fetched, upload

_VALUES_AT_ONCE = 1 << 22


def write_cache(path: Path, image: ImageInput, frames: Frames) -> None:
    """Each file's raw [bands, size, size], one after another. A whole cache is left as it is."""
    size = len(frames.files) * image.bands * image.size**2 * np.dtype(image.depth).itemsize
    if path.exists() and path.stat().st_size == size:
        return
    free = shutil.disk_usage(path.parent).free
    if size > free:
        raise InputError(
            f"The decoded images need {size / 1e9:.1f} GB in {path.parent}, which has "
            f"{free / 1e9:.1f} GB free. Give a smaller --image-size, or an --out on a larger disk."
        )
    with atomic_write(path) as partial, partial.open("wb") as file:
        for pixels in for_each_file(frames.files, image.decode):
            file.write(pixels.tobytes())


def open_cache(path: Path, image: ImageInput) -> NDArray[Any]:
    return np.memmap(path, image.depth, "r").reshape(-1, image.bands, image.size, image.size)


def band_moments(decoded: NDArray[Any]) -> tuple[list[float], list[float]]:
    """Each band's mean and std over [images, bands, size, size], leaving out NaN."""
    blocks = np.array_split(decoded, min(len(decoded), math.ceil(decoded.size / _VALUES_AT_ONCE)))
    axes = (0, 2, 3)
    count = np.maximum(sum((~np.isnan(block)).sum(axes) for block in blocks), 1)
    mean = sum(np.nansum(block, axes, np.float64) for block in blocks) / count
    std = np.sqrt(sum(np.nansum((block - mean[:, None, None]) ** 2, axes) for block in blocks) / count)
    return mean.tolist(), np.where(std > 0, std, 1).tolist()


@dataclass(eq=False)
class CachedBank:
    """The images in one cache file. It is pickled without them, and a node that lacks the file fetches it."""

    image: ImageInput
    path: Path
    index: NDArray[np.int32]
    storage: str | None = None
    _decoded: NDArray[Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_decoded": None}

    def pixels(self, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        if self._decoded is None:
            path = self.path if self.path.exists() else fetched(self.path, self.storage)
            self._decoded = np.asarray(open_cache(path, self.image))
        return self.image.standardise(self._decoded[self.index[numbers]])


@dataclass(frozen=True)
class WholeBank:
    """The trials' images, and then those that only scoring may see."""

    tuning: CachedBank
    held_out: CachedBank

    def covering(self, count: int) -> "CachedBank | WholeBank":
        """No more than is needed for the first `count` images."""
        return self.tuning if count <= len(self.tuning.index) else self

    def shared(self) -> "WholeBank":
        """For workers that train on the held-out images too, which until then stay on this machine."""
        storage = self.tuning.storage
        if storage:
            upload(self.held_out.path, storage)
        return replace(self, held_out=replace(self.held_out, storage=storage))

    def pixels(self, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        count, shape = len(self.tuning.index), self.tuning.image.shape
        pixels = np.empty((len(numbers), shape.channels, shape.size, shape.size), np.float32)
        pixels[numbers < count] = self.tuning.pixels(numbers[numbers < count])
        # A single fit holds no images out.
        if len(self.held_out.index):
            pixels[numbers >= count] = self.held_out.pixels(numbers[numbers >= count] - count)
        return pixels
