"""A data set's images: surveyed when it is built, and decoded once the sweep has a folder."""

import hashlib
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.data.conventions import Conventions
from sweep.data.dataset import Dataset
from sweep.data.image_defaults import BACKBONES
from sweep.data.nasa import NasaTable
from sweep.data.options import DataOptions
from sweep.images.decode import Header, read_header
from sweep.images.files import Frames, earlier_rows, for_each_file
from sweep.images.history import shortened
from sweep.images.image_set import ImageSet
from sweep.images.prepare import prepare_images
from sweep.images.spec import Frozen, ImageInput
from sweep.tables.table import Table

# A network that trains sees every image in every epoch, and a frozen one only once.
_TRAINED_SIZE, _FROZEN_SIZE, _SMALLEST_SIZE = 64, 128, 16
_COMPONENTS, _COMPONENTS_OF_FORMAT_1 = 48, 24


def _survey(path: Path) -> tuple[Header, bytes]:
    header = read_header(path)
    with path.open("rb") as file:
        return header, hashlib.file_digest(file, "sha256").digest()


def survey_images(
    table: Table, options: DataOptions, rows: dict[str, NDArray[np.intp]], conventions: Conventions
) -> tuple[ImageInput, ImageSet]:
    """Read every header. `rows` are each split's rows of the table, train and val first."""
    column, count = str(options.image_column), options.frames or 1
    if options.frame_order and not options.frames:
        raise InputError("--frame-order has no frames to order. Add --frames, such as --frames 3.")
    group, order = (options.group, options.frame_order or options.time) if count > 1 else (None, None)
    for entry in (group, order):
        if entry and not table.has(entry):
            raise InputError(
                f"--frames takes one column as --group, and one as --frame-order or --time, not {entry!r}."
            )
    is_ood = np.isin(np.arange(len(table)), rows.get("ood", []))
    sources = earlier_rows(table, column, count, group, order, is_ood)[np.concatenate(list(rows.values()))]
    frozen, tuning_rows = (
        _frozen(options, len(rows["train"]), conventions),
        len(rows["train"]) + len(rows["val"]),
    )
    if frozen and frozen.frame_by_frame:
        sources[:tuning_rows] = shortened(sources[:tuning_rows], options.seed)
    everything = Frames.of(table, column, sources)
    headers, digests = zip(*for_each_file(everything.files, _survey), strict=True)

    trained_on = [headers[at] for at in np.unique(everything.index[: len(rows["train"])])]
    side = int(np.median([min(header.width, header.height) for header in trained_on]))
    usual_size = min(max(side, _SMALLEST_SIZE), _FROZEN_SIZE if frozen else _TRAINED_SIZE)
    if frozen and frozen.frame_by_frame:
        usual_size = BACKBONES.get(frozen.backbone, usual_size)
    image = ImageInput(
        column=column,
        size=options.image_size or usual_size,
        bands=_commonest([header.bands for header in trained_on]),
        depth=_commonest([header.depth for header in trained_on]),
        frames=count,
        group=group,
        order=order,
        frozen=frozen,
    )
    paths = [file.path for file in everything.files]
    known = dict(zip(paths, headers, strict=True))
    list(for_each_file(everything.files, lambda path: known[path].check_fits(image.bands, image.depth)))
    _note_conversions(table, image, headers)

    tuning, held_out = np.split(sources, [tuning_rows])
    contents = pd.factorize(np.array(digests, object))[0][everything.index]
    nasa = table if isinstance(table, NasaTable) else None
    return image, ImageSet(
        Frames.of(table, column, tuning),
        Frames.of(table, column, held_out),
        training_rows=len(rows["train"]),
        content_hash=_hash([digest for _, digest in sorted(zip(paths, digests, strict=True))]),
        layout_hash=_hash(
            [*digests, everything.index.tobytes(), f"{len(rows['train'])} {len(tuning)}".encode()]
        ),
        identities=np.unique(contents, axis=0, return_inverse=True)[1].ravel(),
        split=None if nasa is None else nasa.split_in_words(options.split_column, options.group),
    )


def _frozen(options: DataOptions, training_rows: int, conventions: Conventions) -> Frozen | None:
    if not options.frozen_backbone:
        return None
    most = _COMPONENTS if conventions.freezes_frame_by_frame else _COMPONENTS_OF_FORMAT_1
    return Frozen(
        backbone=options.frozen_backbone,
        features=min(most, training_rows // 4),
        views=options.frozen_views or 1,
        frame_by_frame=conventions.freezes_frame_by_frame,
    )


def _hash(parts: list[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _commonest(values: list[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]


def _note_conversions(table: Table, image: ImageInput, headers: tuple[Header, ...]) -> None:
    recoloured = sum(header.bands != image.bands for header in headers)
    rescaled = sum(header.depth != image.depth for header in headers)
    stretched = sum(header.width != header.height for header in headers)
    if recoloured:
        was, now = ("colour", "grey") if image.bands == 1 else ("grey", "colour")
        table.note(f"{recoloured:,} {was} image(s) are read as {now}, like most training images.")
    if rescaled:
        bits = 8 * np.dtype(image.depth).itemsize
        table.note(f"{rescaled:,} image(s) are scaled to {bits} bits, like most training images.")
    if stretched:
        table.note(f"{stretched:,} image(s) are not square, and are stretched.")
    if image.frames > 1 and not image.order:
        table.note("A group's frames are taken in the table's order. --frame-order names a column instead.")


def check_images(dataset: Dataset) -> None:
    """Decode every image and keep none. A header does not show that a file is truncated."""
    found, image = dataset.image_set, dataset.encoder.image
    if found and image:
        for _ in for_each_file(found.tuning.files + found.held_out.files, image.decode):
            pass


def with_images(
    dataset: Dataset,
    cache: Path | None = None,
    storage: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> Dataset:
    """The data set with its images ready. The other arguments are those of `prepare_images`."""
    found, image = dataset.image_set, dataset.encoder.image
    if found is None or image is None:
        return dataset
    image, found, features = prepare_images(image, found, cache, storage, say)
    if features is None:
        return dataset.with_decoded_images(image, found)
    return dataset.with_decoded_images(image, found, features)
