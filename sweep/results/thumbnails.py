"""A model's most uncertain test images. The sweep's folder keeps them, so a report needs no data."""

import base64
import io
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from sweep.common.files import replace_file
from sweep.common.own_files import THUMBNAILS

if TYPE_CHECKING:
    from sweep.data.dataset import Dataset

_COUNT, _MOST_IN_GROUP, _LARGEST_SIDE = 12, 4, 128
# Black and white, in training stds from the mean. All pictures share them, so they can be compared.
_CONTRAST = 2.5


def write_thumbnails(folder: Path, rows: pd.DataFrame, dataset: "Dataset") -> None:
    """`rows` are a model's row scores. Uncertainty is the std, or else the interval's width."""
    found, image, test = dataset.image_set, dataset.encoder.image, rows[rows["split"] == "test"]
    if not (found and found.bank and image and ("std" in test or "upper" in test)):
        return
    uncertainty = test["std"] if "std" in test else test["upper"] - test["lower"]
    ranked = test.loc[uncertainty.sort_values(ascending=False, kind="stable").index]
    # Neighbouring frames are near copies, and one sequence would fill the page.
    chosen = ranked.groupby("group").head(_MOST_IN_GROUP).head(_COUNT)
    places = np.searchsorted(dataset.held_out["test"].row, chosen["row"])
    pixels = found.bank.held_out.pixels(places)[:, -image.bands :]
    scores = json.loads(
        chosen.filter(["row", "y", "mean", "std", "lower", "upper"]).to_json(orient="records")
    )
    entries = [
        entry
        | {"name": found.held_out.files[found.held_out.index[place, -1]].path.name, "jpeg": _jpeg(bands)}
        for entry, place, bands in zip(scores, places, pixels, strict=True)
    ]
    replace_file(folder / THUMBNAILS, json.dumps(entries))


def read_thumbnails(folder: Path) -> list[dict[str, Any]]:
    return json.loads((folder / THUMBNAILS).read_bytes()) if (folder / THUMBNAILS).exists() else []


def has_damaged_thumbnails(folder: Path) -> bool:
    try:
        read_thumbnails(folder)
    except ValueError:
        return True
    return False


def _jpeg(bands: NDArray[np.float32]) -> str:
    """In base 64. Three bands are shown in colour, and any other number as their mean."""
    shown = np.moveaxis(bands, 0, -1) if len(bands) == 3 else bands.mean(0)
    picture = Image.fromarray((127.5 * (1 + (shown / _CONTRAST).clip(-1, 1))).round().astype(np.uint8))
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=85)
    return base64.b64encode(encoded.getvalue()).decode()
