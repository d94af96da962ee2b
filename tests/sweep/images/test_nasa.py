import json
import shutil

import pandas as pd
import pytest

import sweep
from sweep.data.nasa import read_nasa

ARCHIVE = "nasa_tropical_storm_competition"


@pytest.fixture
def frames(labels, spirals):
    """Synthetic frames with NASA's fields. The last two of four storms are official test frames."""
    step, storm = labels.index % 8, labels.index // 8
    return labels.assign(
        id=[f"s{a:02}_{b:03}" for a, b in zip(storm, step, strict=True)],
        storm=[f"s{number:02}" for number in storm],
        seconds=step * 1800,
        part=["test" if a < 4 and b > 5 else "train" for a, b in zip(storm, step, strict=True)],
        image=[spirals / name for name in labels.image],
    )


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content)) if isinstance(content, dict) else shutil.copy(content, path)


def as_tables(folder, frames, header=("Image ID", "Storm ID", "Relative Time", "Ocean", "Wind Speed")):
    for frame in frames.itertuples():
        put(folder / frame.part / f"{frame.id}.jpg", frame.image)
    for part, rows in frames.assign(ocean=1).groupby("part"):
        stem = f"{folder}/{'training' if part == 'train' else part}_set"
        rows[["id", "storm", "seconds", "ocean"]].to_csv(
            f"{stem}_features.csv", index=False, header=header[:4]
        )
        rows[["id", "wind"]][::-1].to_csv(f"{stem}_labels.csv", index=False, header=header[::4])


def features(frame):
    return {"storm_id": frame.storm, "relative_time": str(frame.seconds), "ocean": "1"}


def as_archives(folder, frames):
    for frame in frames.itertuples():
        source, labels = (f"{ARCHIVE}_{frame.part}_{kind}" for kind in ("source", "labels"))
        put(folder / source / f"{source}_{frame.id}/image.jpg", frame.image)
        put(folder / source / f"{source}_{frame.id}/features.json", features(frame))
        put(folder / labels / f"{labels}_{frame.id}/labels.json", {"wind_speed": frame.wind})


def as_storms(folder, frames):
    for frame in frames.itertuples():
        put(folder / frame.storm / f"{frame.id}.jpg", frame.image)
        put(folder / frame.storm / f"{frame.id}_features.json", features(frame))
        put(folder / frame.storm / f"{frame.id}_label.json", {"wind_speed": str(frame.wind)})


@pytest.mark.parametrize(
    "write",
    [
        as_tables,
        lambda *given: as_tables(*given, ("image_id", "storm_id", "relative_time", "ocean", "wind_speed")),
        lambda *given: as_tables(*given, ("id", "storm", "time", "basin", "wind")),
        as_archives,
        as_storms,
    ],
)
def test_every_layout_gives_the_same_frames(tmp_path, frames, write):
    write(folder := tmp_path / "nasa", frames.sample(frac=1, random_state=0))
    table = read_nasa(folder)
    assert list(table.numbers("wind")) == list(frames.wind)
    assert list(table.labels("storm")) == list(frames.storm)
    images = [(folder / name).read_bytes() for name in table.labels("image")]
    assert images == [path.read_bytes() for path in frames.image]


def test_both_splits_are_offered_and_named(tmp_path, frames):
    as_tables(folder := tmp_path / "nasa", frames)
    by_storm = sweep.load_data(folder)
    assert by_storm.describe()["features"] == {"image": "image"}
    assert by_storm.describe()["images"]["split"].startswith("split by storm")
    assert not set(frames.storm[by_storm.training.row]) & set(frames.storm[by_storm.held_out["test"].row])

    official = sweep.load_data(folder, split_column="official_split", frames=3)
    assert "official split, in which 4 test storm(s)" in official.describe()["images"]["split"]
    assert list(official.held_out["test"].row) == list(frames.index[frames.part == "test"])
    paths = pd.Series([file.path.parent.name for file in official.image_set.tuning.files])
    assert (paths == "train").all()


def test_a_damaged_label_is_named(tmp_path, frames):
    assert read_nasa(tmp_path) is None
    as_storms(folder := tmp_path / "nasa", frames)
    (folder / "s03/s03_001_label.json").write_text('{"wind_')
    with pytest.raises(sweep.InputError, match=r"s03_001_label\.json"):
        read_nasa(folder)
