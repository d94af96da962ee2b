"""A frozen backbone: images become a few plain features, so that every method can take them.

Each stage's feature maps are averaged under Gaussian windows about the image's centre, standardised, and
reduced to their principal components. All of that is fitted on training images. The bands' own means
under those windows join them, since a pretrained network was taught to ignore brightness and colour.
"""

import math
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError
from torch import Tensor, nn

from methods.core.image_bank import ImageBank
from methods.core.trunks import build_trunk
from sweep.common.errors import InputError, first_line
from sweep.images.history import with_history
from sweep.images.spec import WINDOWS, FileBank, ImageInput

_MOST_STAGES = 5
_MOST_FITTED_IMAGES = 5000
# In stds of the pixels. Images that were normalised one by one have means that differ only by rounding.
_LEAST_BAND_STD = 0.05
_PIXELS_AT_ONCE = {"cpu": 1 << 18, "cuda": 1 << 22}


def _pooled(maps: Tensor) -> Tensor:
    """[images, channels, height, width] → [images, windows · channels]."""
    y, x = (((torch.arange(n, device=maps.device) + 0.5) * 2 / n - 1) ** 2 for n in maps.shape[2:])
    windows = torch.stack([(-(y[:, None] + x) / (2 * std**2)).flatten().softmax(0) for std in WINDOWS])
    return (windows @ maps.flatten(2).mT).flatten(1)


def _view(pixels: Tensor, number: int) -> Tensor:
    """Itself, the half turn, the two quarter turns, and then the mirror images of those."""
    return (pixels.flip(3) if number >= 4 else pixels).rot90((0, 2, 1, 3)[number % 4], (2, 3))


class Extractor(nn.Module):
    centre: Tensor
    projection: Tensor

    def __init__(self, image: ImageInput, pretrained: bool) -> None:
        super().__init__()
        assert image.frozen is not None
        self._frozen, self._size = image.frozen, image.size
        self._band_means = image.frozen.frame_by_frame * len(WINDOWS) * image.bands
        self._device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        with torch.random.fork_rng(devices=[]):
            self.trunk = build_trunk(image.frozen.backbone, image.shape.channels, pretrained, image.size)[0]
        self.register_buffer("centre", torch.empty(0))
        self.register_buffer("projection", torch.empty(0))
        self.to(self._device).eval()

    @classmethod
    def load(cls, image: ImageInput) -> Self:
        assert image.frozen and image.frozen.weights
        extractor = cls(image, pretrained=False)
        try:
            state = safetensors.torch.load_file(image.frozen.weights, str(extractor._device))
            extractor.centre, extractor.projection = state["centre"], state["projection"]
            extractor.load_state_dict(state)
        except (OSError, KeyError, RuntimeError, SafetensorError) as error:
            cause = first_line(error)
            raise InputError(f"Cannot load {image.frozen.weights} ({cause}). Copy it again.") from None
        return extractor

    def save(self, path: Path) -> None:
        state = {name: value.cpu().contiguous().clone() for name, value in self.state_dict().items()}
        path.write_bytes(safetensors.torch.save(state))

    def fit(self, images: ImageBank, training_rows: int, rows: int) -> NDArray[np.float32]:
        """Fit on the first `training_rows` images, and return the features of all `rows`."""
        from sklearn.utils.extmath import randomized_svd

        fitted = np.arange(0, training_rows, math.ceil(training_rows / _MOST_FITTED_IMAGES))
        raw = torch.cat([self._raw_features(images, batch).cpu() for batch in self._batches(fitted)]).numpy()
        centre, std = raw.mean(0), raw.std(0)
        pooled = raw.shape[1] - self._band_means
        # A channel that hardly ever fires must not be blown up.
        scale = std[:pooled] + 0.01 * (std[:pooled].mean() or 1)
        standardised = (raw - centre)[:, :pooled] / scale
        _, values, directions = randomized_svd(standardised, self._frozen.features, random_state=0)
        # One factor for all components, so that the faint ones, which are mostly noise, stay faint.
        spread = np.sqrt(np.mean(values**2) / len(raw)) or 1
        projection = np.zeros((len(centre), self._frozen.features + self._band_means), np.float32)
        projection[:pooled, : len(values)] = directions.T / scale[:, None] / spread
        projection[pooled:, self._frozen.features :] = np.diag(1 / np.maximum(std[pooled:], _LEAST_BAND_STD))
        self.centre, self.projection = (torch.tensor(a, device=self._device) for a in (centre, projection))

        features = np.empty((rows, projection.shape[1]), np.float32)
        others = np.setdiff1d(np.arange(rows), fitted)
        features[fitted], features[others] = (raw - centre) @ projection, self.features(images, others)
        return features

    def features(self, images: ImageBank, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        batches = (self._raw_features(images, batch) for batch in self._batches(numbers))
        # No batch is left if every image was fitted on.
        found = [self.projection[:0], *((raw - self.centre) @ self.projection for raw in batches)]
        return torch.cat(found).cpu().numpy()

    def features_of_rows(self, bank: FileBank) -> NDArray[np.float32]:
        frames = bank.frames.singly() if bank.image.has_history else bank.frames
        features = self.features(FileBank(bank.image, frames), np.arange(len(frames.index)))
        return with_history(features, bank.frames.index) if bank.image.has_history else features

    def _batches(self, numbers: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        size = max(1, _PIXELS_AT_ONCE[self._device.type] // self._size**2)
        return [numbers[start : start + size] for start in range(0, len(numbers), size)]

    @torch.no_grad()
    def _raw_features(self, images: ImageBank, numbers: NDArray[np.int64]) -> Tensor:
        pixels = torch.from_numpy(images.pixels(numbers)).to(self._device)
        views = [self._pooled_stages(_view(pixels, view)) for view in range(self._frozen.views)]
        pooled = torch.stack(views).mean(0)
        return torch.cat([pooled, _pooled(pixels)], 1) if self._band_means else pooled

    def _pooled_stages(self, pixels: Tensor) -> Tensor:
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        stages = getattr(self.trunk, "forward_intermediates", None)
        if stages is None:
            return self.trunk(pixels)
        feature_maps = stages(pixels, intermediates_only=True)[-_MOST_STAGES:]
        return torch.cat([_pooled(maps) for maps in feature_maps], 1)
