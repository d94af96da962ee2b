"""The image flags that --method auto chooses, where the user gives none."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.data.options import DataOptions
from sweep.images.files import frame_times
from sweep.tables.table import Table

# The better first, each with an image size that its patches or strides divide.
BACKBONES = {"vit_small_patch14_dinov2.lvd142m": 126, "resnet18.a1_in1k": 128}
# More rows take too long to pass through one on a CPU, and are enough to train a network on.
_MOST_ROWS_TO_FREEZE = 20_000
_FRAMES = 24
_FEWEST_IN_SEQUENCE = 6
# The correlation of the target with its last value, within the groups.
_LEAST_PERSISTENCE = 0.7
_SORTED = 0.9


def _can_be_had(backbone: str) -> bool:
    import huggingface_hub

    weights = f"timm/{backbone}", "model.safetensors"
    if isinstance(huggingface_hub.try_to_load_from_cache(*weights), str):
        return True
    try:
        return huggingface_hub.file_exists(*weights)
    # The hub's errors, and those of whichever HTTP client it uses.
    except Exception:
        return False


def with_backbone(table: Table, options: DataOptions) -> DataOptions:
    if options.frozen_backbone is not None or len(table) > _MOST_ROWS_TO_FREEZE:
        return options
    backbone = next(filter(_can_be_had, BACKBONES), None)
    if backbone is None:
        table.note(
            "No pretrained weights could be had from huggingface.co or HF_HOME, so a small network trains "
            "on the images, which is usually worse."
        )
    return options.model_copy(update={"frozen_backbone": backbone})


def with_sequences(
    table: Table, options: DataOptions, train: NDArray[np.intp], features: list[str]
) -> DataOptions:
    """Earlier frames, if the training rows of each group are a sequence whose target changes slowly."""
    if options.frames or not (options.frozen_backbone and options.group and table.has(options.group)):
        return options
    # Rows with no group are in no sequence.
    train = train[table.labels(options.group)[train] != ""]
    groups, images = table.labels(options.group)[train], str(options.image_column)
    stated = options.frame_order or options.time
    order = stated or next((name for name in features if _counts_frames(table, name, train, groups)), images)
    if not table.has(order):
        return options
    rows = pd.DataFrame({"time": frame_times(table, images, order)[train], "group": groups})
    rows = rows.assign(y=table.numbers(str(options.target))[train]).dropna()
    # A file that stands in several rows would make any target look steady.
    rows = rows.drop_duplicates(["group", "time"]).sort_values("time")
    # Files that were numbered by their labels would show each row its neighbours' labels.
    if not options.frame_order and (not _persists(rows) or (not stated and _is_sorted(rows))):
        return options
    table.note(
        f"Each {options.group!r} is a sequence in the order of {order!r}, so a row also sees earlier frames. "
        "To predict from single images, give --frames 1."
    )
    # A --frame-order is a feature only where --features names it.
    named = features if order in features and not options.features else options.features
    return options.model_copy(update={"frames": _FRAMES, "frame_order": order, "features": named})


def _counts_frames(table: Table, name: str, train: NDArray[np.intp], groups: NDArray[np.object_]) -> bool:
    """A date, or a number that rises down the table within every group."""
    if table.kind(name) != "numeric":
        return table.kind(name) == "date" and not _has_ties(table.dates(name)[train], groups)
    values = pd.Series(table.numbers(name)[train], train).groupby(groups)
    return all((part.sort_index().diff().iloc[1:] > 0).all() for _, part in values)


def _has_ties(values: NDArray[np.float64], groups: NDArray[np.object_]) -> bool:
    return bool(pd.DataFrame({"value": values, "group": groups}).duplicated().any())


def _persists(rows: pd.DataFrame) -> bool:
    """By von Neumann's ratio of the steps' variance to the values'."""
    y = rows.groupby("group")["y"]
    if not y.size().median() >= _FEWEST_IN_SEQUENCE:
        return False
    steps, spread = (y.diff() ** 2).mean(), y.var().mean()
    return bool(steps < 2 * spread * (1 - _LEAST_PERSISTENCE))


def _is_sorted(rows: pd.DataFrame) -> bool:
    """By the correlation of ranks, since names such as 2.5 and 2.25 sort only roughly."""
    ranks = rows.groupby("group")[["time", "y"]].rank(pct=True)
    return bool(abs(ranks["time"].corr(ranks["y"])) > _SORTED)
