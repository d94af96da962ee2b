"""Which column holds a table's images, and whether the image flags fit together."""

from search_spaces.backbones import is_timm, unknown_trunk
from sweep.common.errors import InputError
from sweep.data.options import DataOptions
from sweep.images.decode import SUFFIXES
from sweep.tables.table import Table

_IMAGE_FLAGS = ("image_size", "frames", "frame_order", "frozen_backbone", "frozen_views")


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
    return column or None


def _holds_paths(table: Table, name: str) -> bool:
    if table.column(name).cells.dtype.kind != "O":
        return False
    texts = (str(cell).strip().lower() for cell in table.column(name).cells.head(200).dropna())
    cells = [text for text in texts if text]
    return sum(cell.endswith(SUFFIXES) for cell in cells) > len(cells) / 2


def check_image_flags(options: DataOptions) -> DataOptions:
    """The options, with None for the '' that turns a frozen backbone off."""
    _check_flags(options.image_column, options)
    return options.model_copy(update={"frozen_backbone": options.frozen_backbone or None})


def _check_flags(column: str | None, options: DataOptions) -> None:
    if not column:
        for name in _IMAGE_FLAGS:
            if getattr(options, name):
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} needs images. Name their column with --image-column.")
        return
    if column in (options.target, options.time, options.split_column, *options.drop, *options.categorical):
        raise InputError(f"{column!r} holds the images, so it cannot have another role. Take it out there.")
    if options.input_std or options.propagation:
        raise InputError("--input-std and --propagation do not work with images. Leave them out.")
    if (options.frames or 1) > 1 and not options.group:
        raise InputError("--frames needs --group: the column that says which frames form one sequence.")
    if options.frozen_views and not options.frozen_backbone:
        raise InputError(
            "--frozen-views needs --frozen-backbone. A network that trains has --set augment=true."
        )
    if options.frozen_backbone:
        _check_backbone(options.frozen_backbone)


def _check_backbone(name: str) -> None:
    if not is_timm(name):
        raise InputError(f"--frozen-backbone {name} has no pretrained weights. Name a timm model: resnet18.")
    reason = unknown_trunk(name)
    if reason:
        raise InputError(f"--frozen-backbone: {reason.partition(';')[0]}. Name a timm model: resnet18.")
