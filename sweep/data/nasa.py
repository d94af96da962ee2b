"""NASA's Tropical Cyclone Wind Estimation set (Maskey et al. 2020), in any of its three layouts."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from sweep.common.errors import InputError
from sweep.data.builtin import BUILT_IN, BuiltIn
from sweep.tables.read import read_table
from sweep.tables.table import Table

OFFICIAL_SPLIT = "official_split"
_ARCHIVE = "nasa_tropical_storm_competition"
# Our column → its name in the set, without letter case, spaces or underscores.
_FIELDS = {"storm": "stormid", "relative_time": "relativetime", "ocean": "ocean", "wind": "windspeed"}

Frame = dict[str, Any]


class NasaTable(Table):
    """It brings its own roles, like a built-in set."""

    def roles(self, split_column: str | None) -> BuiltIn:
        # The official split cuts some storms in two, so only their two tracks can stay whole.
        return replace(BUILT_IN["storms"], features=("image",), group="track" if split_column else "storm")

    def split_in_words(self, split_column: str | None, group: str | None) -> str:
        if split_column == OFFICIAL_SPLIT:
            shared = int((self.cells.groupby("storm")[OFFICIAL_SPLIT].nunique() > 1).sum())
            return f"official split, in which {shared:,} test storm(s) also have training frames"
        if group == "storm":
            return "split by storm, not the official split"
        return "split by your flags, neither by storm nor the official split"


def read_nasa(folder: Path) -> Table | None:
    """A row for each frame, in order of storm and time. None if the folder has none of the layouts."""
    layouts = {"Source Cooperative": _from_tables, "Radiant MLHub": _from_archives, "per-storm": _from_storms}
    for layout, read in layouts.items():
        frames = list(read(folder))
        if frames:
            table = NasaTable(folder.resolve().name, _in_order(frames), path=folder / "labels.csv")
            table.note(f"Read NASA's tropical cyclone set, in the {layout} layout.")
            return table
    return None


def _in_order(frames: list[Frame]) -> pd.DataFrame:
    cells = pd.DataFrame(frames, dtype=str).fillna("")
    order = cells.assign(seconds=pd.to_numeric(cells["relative_time"], errors="coerce"))
    cells = cells.loc[order.sort_values(["storm", "seconds", "image"]).index].reset_index(drop=True)
    if OFFICIAL_SPLIT in cells:
        return cells.assign(track=cells["storm"] + "-" + cells[OFFICIAL_SPLIT])
    return cells.assign(track=cells["storm"])


def _plain(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def _frame(image: str, fields: Mapping[str, Any], source: Path) -> Frame:
    """The wind may be absent: such a frame can still be predicted."""
    found = {_plain(name): str(value).strip() for name, value in fields.items() if value is not None}
    if not found.get("stormid"):
        raise InputError(f"{source} gives no storm id for {image}. Download it again.")
    return {"image": image} | {ours: found.get(theirs, "") for ours, theirs in _FIELDS.items()}


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Download it again.") from None


def _records(path: Path, names: tuple[str, ...]) -> list[dict[str, str]]:
    """Columns are matched by name, or by position if the header has other words."""
    cells = read_table(path).cells.fillna("").rename(columns=_plain)
    if not set(names) <= set(cells):
        if cells.shape[1] != len(names):
            raise InputError(
                f"{path} should have {len(names)} columns: {', '.join(names)}. Download it again."
            )
        cells = cells.set_axis(names, axis=1)
    return cells[list(names)].astype(str).map(str.strip).to_dict("records")


def _from_tables(folder: Path) -> Iterator[Frame]:
    for prefix, part in (("training", "train"), ("test", "test")):
        features, labels = (folder / f"{prefix}_set_{kind}.csv" for kind in ("features", "labels"))
        if not features.is_file():
            continue
        labelled = _records(labels, ("imageid", "windspeed")) if labels.is_file() else []
        winds = {record["imageid"]: record for record in labelled}
        for record in _records(features, ("imageid", "stormid", "relativetime", "ocean")):
            fields = record | winds.get(record["imageid"], {})
            yield _frame(f"{part}/{record['imageid']}.jpg", fields, features) | {OFFICIAL_SPLIT: part}


def _from_archives(folder: Path) -> Iterator[Frame]:
    for part in ("train", "test"):
        source, labels = f"{_ARCHIVE}_{part}_source", f"{_ARCHIVE}_{part}_labels"
        for frame in (folder / source).glob(f"{source}_*/"):
            label = folder / labels / frame.name.replace(source, labels) / "labels.json"
            fields = _json(frame / "features.json") | (_json(label) if label.exists() else {})
            yield _frame(f"{source}/{frame.name}/image.jpg", fields, frame) | {OFFICIAL_SPLIT: part}


def _from_storms(folder: Path) -> Iterator[Frame]:
    for features in (*folder.glob("*_features.json"), *folder.glob("*/*_features.json")):
        # macOS leaves a hidden twin beside each file that it copies.
        if features.name.startswith("."):
            continue
        name = features.name.removesuffix("_features.json")
        label, image = features.with_name(f"{name}_label.json"), features.with_name(f"{name}.jpg")
        fields = _json(features) | (_json(label) if label.exists() else {})
        yield _frame(image.relative_to(folder).as_posix(), fields, features)
