"""Decoding a set of images, once, and passing them through its frozen backbone."""

import atexit
import contextlib
import hashlib
import re
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from sweep.common.errors import InputError, first_line
from sweep.common.files import atomic_write, checksum, replace_file
from sweep.common.storage import absolute
from sweep.images.cache import CachedBank, WholeBank, band_moments, open_cache, write_cache
from sweep.images.history import with_history
from sweep.images.image_set import ImageSet
from sweep.images.spec import FROZEN_FILE, ImageInput
from sweep.images.storage import upload

if TYPE_CHECKING:
    from sweep.images.frozen import Extractor

CACHE = "image-cache"
# Raise it when the same files would be decoded or described in another way.
_CACHE_FORMAT = 2
_CHECKSUMS = "checksums.txt"
_CACHED = ("tuning.raw", "held-out.raw", "features.npy", FROZEN_FILE, _CHECKSUMS, ".partial-*")


def prepare_images(
    image: ImageInput, found: ImageSet, cache: Path | None, storage: str | None, say: Callable[[str], None]
) -> tuple[ImageInput, ImageSet, NDArray[np.float32] | None]:
    """Decode the images into a cache, unless they are there already.

    Args:
        image: How the images are read.
        found: The surveyed files.
        cache: The cache's folder. With None, the cache lasts as long as this process.
        storage: A folder or URI through which other machines get the cache.
        say: Shows progress.

    Returns:
        `image` with its bands' moments, `found` with its bank, and the frozen backbone's features
        [images, features] if there is one.
    """
    folder = _own_folder(cache or _temporary_folder(), _key(image, found))
    tuning, held_out = folder / "tuning.raw", folder / "held-out.raw"
    if not held_out.exists():
        say(f"Decoding {len(found.tuning.files) + len(found.held_out.files):,} images.")
    write_cache(tuning, image, found.tuning)
    write_cache(held_out, image, found.held_out)
    mean, std = band_moments(open_cache(tuning, image)[: found.tuning.files_of_first(found.training_rows)])
    image = image.model_copy(update={"mean": mean, "std": std})

    storage = absolute(storage) if storage and not image.frozen else None
    if storage:
        upload(tuning, storage)
    bank = WholeBank(
        CachedBank(image, tuning, found.tuning.index, storage),
        CachedBank(image, held_out, found.held_out.index),
    )
    found = replace(found, bank=bank)
    if image.frozen is None:
        return image, found, None
    features = _frozen_features(image, found, folder, say)
    frozen = image.frozen.model_copy(update={"weights": folder / FROZEN_FILE})
    return image.model_copy(update={"frozen": frozen}), found, features


def _temporary_folder() -> Path:
    folder = tempfile.mkdtemp(prefix="uqsweep-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _key(image: ImageInput, found: ImageSet) -> str:
    facts = f"{_CACHE_FORMAT} {image.model_dump_json()} {found.layout_hash}"
    return hashlib.sha256(facts.encode()).hexdigest()[:16]


def _own_folder(cache: Path, key: str) -> Path:
    """What other settings, or a killed process, left in the cache is removed."""
    for stale in cache.glob("*/"):
        if stale.name != key and re.fullmatch("[0-9a-f]{16}", stale.name):
            for file in (file for pattern in _CACHED for file in stale.glob(pattern)):
                file.unlink()
            with contextlib.suppress(OSError):
                stale.rmdir()
    for unfinished in (cache / key).glob(".partial-*"):
        unfinished.unlink()
    (cache / key).mkdir(parents=True, exist_ok=True)
    return cache.absolute() / key


def _frozen_checksums(folder: Path) -> str:
    return " ".join(checksum(folder / name) for name in ("features.npy", FROZEN_FILE))


def _fit(extractor: "Extractor", image: ImageInput, found: ImageSet) -> NDArray[np.float32]:
    """Each row's features. With a history, a file passes through once, however many rows see it."""
    assert found.bank
    if not image.has_history:
        return extractor.fit(found.bank, found.training_rows, len(found))
    tuning, held_out = found.tuning, found.held_out
    files = WholeBank(
        replace(found.bank.tuning, index=tuning.singly().index),
        replace(found.bank.held_out, index=held_out.singly().index),
    )
    count = len(tuning.files)
    features = extractor.fit(files, tuning.files_of_first(found.training_rows), count + len(held_out.files))
    return with_history(features, np.vstack([tuning.index, count + held_out.index]))


def _frozen_features(
    image: ImageInput, found: ImageSet, folder: Path, say: Callable[[str], None]
) -> NDArray[np.float32]:
    assert image.frozen
    stored, name = folder / "features.npy", image.frozen.backbone
    with contextlib.suppress(OSError, ValueError, EOFError):
        # Earlier releases kept no checksums.
        checksums = folder / _CHECKSUMS
        current = _frozen_checksums(folder)
        if not checksums.exists() or checksums.read_text() == current:
            return np.load(stored)
    say(f"Passing {len(found):,} images through {name}, once for the whole sweep.")
    from sweep.images.frozen import Extractor

    try:
        extractor = Extractor(image, pretrained=True)
    # The hub's client, timm and each architecture have errors of their own.
    except Exception as error:
        raise InputError(
            f"Cannot get the pretrained {name}: {first_line(error)}. Its weights come from huggingface.co, "
            "or from the cache in HF_HOME. With --frozen-backbone '', nothing is downloaded."
        ) from None
    try:
        features = _fit(extractor, image, found)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"{name} cannot take images of {image.size} pixels: {first_line(error)}. "
            "Give another --image-size or --frozen-backbone."
        ) from None
    with atomic_write(folder / FROZEN_FILE) as partial:
        extractor.save(partial)
    with atomic_write(stored) as partial, partial.open("wb") as file:
        np.save(file, features)
    replace_file(folder / _CHECKSUMS, _frozen_checksums(folder))
    return features
