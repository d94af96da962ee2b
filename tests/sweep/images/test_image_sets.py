import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import sweep
from sweep.data.build import build_dataset
from sweep.data.images import with_images
from sweep.data.options import DataOptions

ROLES = {"target": "wind", "group": "storm"}
LAUNCH = ["launch", "--data", "spirals", "--target", "wind", "--group", "storm", "--method", "mve"]


def read(folder, names):
    return np.stack([np.asarray(Image.open(folder / name), float) for name in names])


def pixels(bank, rows):
    return bank.pixels(rows.image)


def test_each_row_has_its_image_standardised_by_the_training_images(spirals, labels):
    data = sweep.load_data(spirals, **ROLES, conformal=True)
    images = read(spirals, labels.image)
    expected = (images - images[data.training.row].mean()) / images[data.training.row].std()
    for rows in (data.training, data.calibration, *data.held_out.values()):
        np.testing.assert_allclose(pixels(data.images, rows)[:, 0], expected[rows.row], atol=1e-5)
    assert data.describe()["features"] == {"image": "image"}
    assert data.name == "spirals"


def test_trials_get_a_small_bank_with_no_test_image(spirals):
    data = sweep.load_data(spirals, **ROLES)
    bank = data.for_trials().images
    expected = pixels(bank, data.val)
    assert len(pickle.dumps(bank)) < 2000
    np.testing.assert_array_equal(pixels(pickle.loads(pickle.dumps(bank)), data.val), expected)
    assert bank.path.stat().st_size == 16 * 16 * (len(data.train) + len(data.val))
    with pytest.raises(IndexError):
        pixels(bank, data.held_out["test"])


def test_frames_are_a_groups_last_ones_even_below_the_minimum_target(spirals, labels):
    shuffled = labels.assign(step=labels.index % 8).sample(frac=1, random_state=0)
    shuffled.to_csv(spirals / "labels.csv", index=False)
    data = sweep.load_data(spirals, **ROLES, frames=3, frame_order="step", min_target=50)
    assert data.describe()["rows"] == (labels.wind >= 50).sum() < len(labels)
    own = shuffled.index[data.training.row].to_numpy()[:, None]
    expected = read(spirals, labels.image)[np.maximum(own + np.array([-2, -1, 0]), own // 8 * 8)]
    image = data.encoder.image
    np.testing.assert_allclose(
        pixels(data.images, data.training) * image.std + image.mean, expected, atol=1e-3
    )
    assert data.shape.features == 0


def test_missing_values_in_bands_become_their_mean(spirals, labels):
    rng = np.random.default_rng(0)
    for name in labels.image:
        bands = np.stack([rng.normal(300, 5, (8, 8)), np.zeros((8, 8))]).astype(np.float32)
        bands[0, 0, :2] = np.nan, np.finfo(np.float32).min
        tifffile.imwrite(spirals / name, bands, photometric="minisblack")
    data = sweep.load_data(spirals, **ROLES, image_size=8)
    assert data.encoder.image.std == pytest.approx([5, 1], rel=0.05)
    seen = pixels(data.images, data.val)
    assert np.isfinite(seen).all() and not seen[:, 0, 0, :2].any()


def test_a_copy_of_a_training_image_among_the_test_rows_is_pointed_out(spirals, labels):
    assert sweep.load_data(spirals, target="wind", features="image").leakage_warnings() == []
    for name in labels.image[2:]:
        shutil.copy(spirals / labels.image[0], spirals / name)
    labels.assign(wind=labels.index % 2).to_csv(spirals / "labels.csv", index=False)
    assert (
        "have copies in training"
        in sweep.load_data(spirals, target="wind", features="image").leakage_warnings()[0]
    )


def test_a_node_without_the_cache_fetches_it_once_from_storage(spirals, tmp_path, monkeypatch):
    surveyed = build_dataset(spirals, DataOptions(**ROLES))
    without = pickle.dumps(with_images(surveyed, Path("cache")).for_trials().images)
    data = with_images(surveyed, Path("cache"), "shared")
    sent, expected = pickle.dumps(data.for_trials().images), pixels(data.images, data.val)
    assert [path.name[17:] for path in Path("shared").rglob("*.*")] == ["tuning.raw"]
    shutil.rmtree("cache")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    np.testing.assert_array_equal(pixels(pickle.loads(sent), data.val), expected)
    shutil.rmtree("shared")
    np.testing.assert_array_equal(pixels(pickle.loads(sent), data.val), expected)
    with pytest.raises(sweep.SweepError, match="images need --storage"):
        pixels(pickle.loads(without), data.val)


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:200]), "is truncated"),
        (lambda path: Image.new("1", (8000, 7000)).save(path), "is too large: 8,000 x 7,000"),
    ],
)
def test_a_bad_image_is_named_and_nothing_is_left(spirals, labels, cli, spoil, cause, dry_run):
    spoil(spirals / labels.image[40])
    status, _, error = cli(*LAUNCH, "--out", "out", *dry_run)
    assert status == 2
    assert f"{labels.image[40]!r} (labels.csv, line 42) {cause}" in error
    assert list(Path().iterdir()) == [Path("spirals")]


def test_a_truncated_image_is_found_without_torch_or_ray(spirals, labels):
    path = spirals / labels.image[0]
    path.write_bytes(path.read_bytes()[:200])
    command = [sys.executable, "-X", "importtime", "-m", "sweep.launch", *LAUNCH[1:]]
    done = subprocess.run([*command, "--frozen-backbone", "resnet18"], capture_output=True, text=True)
    assert done.returncode == 2 and "is truncated" in done.stderr
    assert not {line.split("|")[-1].strip() for line in done.stderr.splitlines()} & {"torch", "ray"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"input_std": "wind=1"}, "do not work with images"),
        ({"frames": 3, "group": None}, "--frames needs --group"),
        ({"frozen_backbone": "cnn"}, "no pretrained weights"),
        ({"frozen_views": 2}, "needs --frozen-backbone"),
        ({"data": "storms", "image_size": 32}, "--image-size needs images"),
        ({"image_size": 5000}, "--image-size cannot be 5000"),
        ({"min_target": 500}, "below 500"),
        ({"method": "gp"}, "add --frozen-backbone resnet18"),
    ],
)
def test_wrong_flags_name_their_cure(spirals, flags, message):
    with pytest.raises(sweep.InputError, match=message):
        sweep.run(**{"data": spirals, "method": "mve", "dry_run": True} | ROLES | flags)
