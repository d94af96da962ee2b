"""What a sweep knows of its images before any is decoded."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from search_spaces.backbones import is_timm, unknown_trunk
from sweep.common.errors import InputError
from sweep.data.options import DataOptions
from sweep.images.cache import WholeBank
from sweep.images.decode import SUFFIXES, Header, read_header
from sweep.images.files import Frames, earlier_rows, for_each_file
from sweep.images.nasa import NasaTable
from sweep.images.spec import Frozen, ImageInput
from sweep.tables.table import Table

# A network that trains sees every image in every epoch, and a frozen one only once.
_TRAINED_SIZE, _FROZEN_SIZE, _SMALLEST_SIZE = 64, 128, 16
# With more, networks overfit and their intervals under-cover.
_FROZEN_FEATURES = 24
_IMAGE_FLAGS = ("image_size", "frames", "frame_order", "frozen_backbone", "frozen_views")


@dataclass(frozen=True)
class ImageSet:
    """Images are numbered through the train and val rows, which are `tuning`, then the `held_out` rows."""

    tuning: Frames
    held_out: Frames
    training_rows: int
    # Of every file's bytes; and of those, and of the rows and splits that they fall in.
    content_hash: str
    layout_hash: str
    # For each number. Rows whose files have the same bytes have the same.
    identities: NDArray[np.intp]
    # For NASA's set: which split this is.
    split: str | None
    # Once they are decoded.
    bank: WholeBank | None = None

    def __len__(self) -> int:
        return len(self.identities)


def find_image_column(table: Table, options: DataOptions) -> str | None:
    """The column that was named. A table called labels.csv needs no flag."""
    if options.image_column:
        column = table.find(options.image_column)
    else:
        is_image_set = table.path is not None and table.path.name.lower() == "labels.csv"
        found = [name for name in table.columns if name not in options.drop and _holds_paths(table, name)]
        found = [name for name in found if not options.features or name in options.features]
        if is_image_set and len(found) > 1:
            raise InputError(f"Several columns of {table.name} hold images: {found}. Give --image-column.")
        column = found[0] if is_image_set and found else ""
        if found and not column:
            table.note(f"{found[0]!r} holds paths of images. To use them, give --image-column {found[0]!r}.")
    _check_flags(column, options)
    return column or None


def _holds_paths(table: Table, name: str) -> bool:
    if table.cells[name].dtype.kind != "O":
        return False
    cells = [text for cell in table.cells[name].head(200).dropna() if (text := str(cell).strip().lower())]
    return sum(cell.endswith(SUFFIXES) for cell in cells) > len(cells) / 2


def _check_flags(column: str, options: DataOptions) -> None:
    if not column:
        if flag := next((name for name in _IMAGE_FLAGS if getattr(options, name)), None):
            raise InputError(
                f"--{flag.replace('_', '-')} needs images. Name their column with --image-column."
            )
        return
    if column in (options.target, options.time, options.split_column, *options.drop, *options.categorical):
        raise InputError(f"{column!r} holds the images, so it cannot have another role. Take it out there.")
    if options.input_std or options.propagation:
        raise InputError("--input-std and --propagation do not work with images. Leave them out.")
    if (options.frames or 1) > 1 and not options.group:
        raise InputError("--frames needs --group: the column that says which frames form one sequence.")
    if options.frame_order and not options.frames:
        raise InputError("--frame-order has no frames to order. Add --frames, such as --frames 3.")
    if options.frozen_views and not options.frozen_backbone:
        raise InputError(
            "--frozen-views needs --frozen-backbone. A network that trains has --set augment=true."
        )
    if options.frozen_backbone:
        _check_backbone(options.frozen_backbone)


def _check_backbone(name: str) -> None:
    if not is_timm(name):
        raise InputError(f"--frozen-backbone {name} has no pretrained weights. Name a timm model: resnet18.")
    if reason := unknown_trunk(name):
        raise InputError(f"--frozen-backbone: {reason.partition(';')[0]}. Name a timm model: resnet18.")


def _survey(path: Path) -> tuple[Header, bytes]:
    header = read_header(path)
    with path.open("rb") as file:
        return header, hashlib.file_digest(file, "sha256").digest()


def survey_images(
    table: Table, options: DataOptions, rows: dict[str, NDArray[np.intp]]
) -> tuple[ImageInput, ImageSet]:
    """Read every header. `rows` are each split's rows of the table, train and val first."""
    column, count = str(options.image_column), options.frames or 1
    group, order = (options.group, options.frame_order or options.time) if count > 1 else (None, None)
    is_ood = np.isin(np.arange(len(table)), rows.get("ood", []))
    sources = earlier_rows(table, column, count, group, order, is_ood)[np.concatenate(list(rows.values()))]
    everything = Frames.of(table, column, sources)
    headers, digests = zip(*for_each_file(everything.files, _survey), strict=True)

    trained_on = [headers[at] for at in np.unique(everything.index[: len(rows["train"])])]
    side = int(np.median([min(header.width, header.height) for header in trained_on]))
    usual_size = min(max(side, _SMALLEST_SIZE), _FROZEN_SIZE if options.frozen_backbone else _TRAINED_SIZE)
    frozen = None
    if options.frozen_backbone:
        features = min(_FROZEN_FEATURES, len(rows["train"]) // 4)
        frozen = Frozen(backbone=options.frozen_backbone, features=features, views=options.frozen_views or 1)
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

    tuning, held_out = np.split(sources, [len(rows["train"]) + len(rows["val"])])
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


def _hash(parts: list[bytes]) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _commonest(values: list[Any]) -> Any:
    return Counter(values).most_common(1)[0][0]


def _note_conversions(table: Table, image: ImageInput, headers: tuple[Header, ...]) -> None:
    if count := sum(header.bands != image.bands for header in headers):
        was, now = ("colour", "grey") if image.bands == 1 else ("grey", "colour")
        table.note(f"{count:,} {was} image(s) are read as {now}, like most training images.")
    if count := sum(header.depth != image.depth for header in headers):
        bits = 8 * np.dtype(image.depth).itemsize
        table.note(f"{count:,} image(s) are scaled to {bits} bits, like most training images.")
    if count := sum(header.width != header.height for header in headers):
        table.note(f"{count:,} image(s) are not square, and are stretched.")
    if image.frames > 1 and not image.order:
        table.note("A group's frames are taken in the table's order. --frame-order names a column instead.")
