"""What auto does with images, and what a frozen backbone's row sees of its earlier frames."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sweep
from sweep.images.history import shortened, with_history
from sweep.images.synthetic import write_synthetic
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan

ROLES = {"target": "wind", "group": "storm"}


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    """Hugging Face's cache, holding resnet18 with random weights and no other model."""
    import safetensors.torch
    import timm
    import torch

    cache = tmp_path_factory.mktemp("hub")
    model, revision = cache / "models--timm--resnet18.a1_in1k", "0" * 40
    (model / "snapshots" / revision).mkdir(parents=True)
    (model / "refs").mkdir()
    (model / "refs/main").write_text(revision)
    torch.manual_seed(0)
    weights = timm.create_model("resnet18").state_dict()
    safetensors.torch.save_file(weights, model / "snapshots" / revision / "model.safetensors")
    return cache


@pytest.fixture
def sequences(hub_cache, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(hub_cache))
    monkeypatch.chdir(tmp_path)
    write_synthetic(".", storms=10, frames=16, size=16)
    return pd.read_csv("labels.csv")


def image_of(table, **flags):
    options = LaunchOptions.from_keywords({"data": table, "image_column": "image", **ROLES} | flags)
    return draft_plan(options).dataset.encoder.image


def test_averages_are_pandas_exponential_means():
    features = np.random.default_rng(0).normal(size=(24, 2)).astype(np.float32)
    (row,) = with_history(features, np.arange(24)[None])
    means = [pd.DataFrame(features).ewm(halflife=half_life).mean().iloc[-1] for half_life in (2, 8)]
    np.testing.assert_allclose(row[:-1], np.concatenate([features[-1], *means]), atol=1e-6)
    (lone,) = with_history(features, np.full((1, 24), 5))
    np.testing.assert_allclose(lone[:-1], np.tile(features[5], 3), atol=1e-6)
    assert lone[-1] > row[-1]


def test_a_shortened_row_is_the_start_of_a_sequence():
    rows = shortened(np.tile(np.arange(6), (2000, 1)), seed=0)
    starts = {(0, 1, 2, 3, 4, 5), (2, 2, 2, 3, 4, 5), (4, 4, 4, 4, 4, 5), (5, 5, 5, 5, 5, 5)}
    assert set(map(tuple, rows)) == starts
    assert np.mean(rows[:, 0] > 0) == pytest.approx(0.2, abs=0.03)


def test_auto_finds_the_order_of_frames(sequences):
    step = sequences.index % 16
    shuffled = sequences.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(step, "D"), hour=step)
    shuffled = shuffled.sample(frac=1, random_state=0)
    for table, flags, order in [
        (sequences.assign(size=step % 3, hour=step), {}, "hour"),
        (sequences.assign(hour=step), {"features": "image"}, "image"),
        (shuffled, {}, "day"),
        (sequences.assign(storm=sequences.storm.where(sequences.index % 9 > 0)), {}, "image"),
        (shuffled.drop(columns="day"), {}, "image"),
        (shuffled, {"frame_order": "hour"}, "hour"),
    ]:
        image = image_of(table, **flags)
        assert (image.frozen.backbone, image.frames, image.order) == ("resnet18.a1_in1k", 24, order)


def test_auto_sees_no_sequence_where_there_is_none(sequences):
    unrelated = np.random.default_rng(0).normal(size=len(sequences))
    assert image_of(sequences.assign(wind=unrelated)).frames == 1
    assert image_of(sequences.assign(wind=np.sort(unrelated))).frames == 1
    assert image_of(sequences.assign(wind=np.sort(unrelated) + 0.004 * unrelated)).frames == 1
    assert image_of(sequences.assign(wind=sequences.index // 16 % 4 + 0.5)).frames == 1
    assert image_of(sequences.assign(wind=unrelated).loc[sequences.index.repeat(8)]).frames == 1
    assert image_of(sequences, group=None).frames == 1
    assert image_of(sequences, frames=1).frames == 1


def test_auto_trains_a_trunk_if_told_to_or_without_weights(sequences, monkeypatch):
    assert image_of(sequences, frozen_backbone="").frozen is None
    assert image_of(sequences, set={"backbone": "cnn"}).frozen is None
    assert image_of(sequences, method="mve").frozen is None
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", "nowhere")
    assert image_of(sequences).frozen is None


@pytest.fixture
def quick_auto(sequences, inline_sweep, without_report, monkeypatch):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    flags = {"method": "auto", "data": ".", **ROLES, "image_size": 16, "trials": 1, "epochs": 1}
    return lambda **changes: inline_sweep(**flags | changes)


@pytest.mark.parametrize(
    ("first", "later"), [("resnet18", "vit"), ("resnet18", "nothing"), ("nothing", "resnet18")]
)
def test_auto_resumes_with_its_backbone_whichever_can_be_had_later(first, later, quick_auto, monkeypatch):
    monkeypatch.setattr("sweep.data.image_defaults._can_be_had", lambda name: name.startswith(first))
    began = quick_auto(out=None)
    monkeypatch.setattr("sweep.data.image_defaults._can_be_had", lambda name: name.startswith(later))
    planned = quick_auto(out=None, dry_run=True)
    assert (planned.folder, planned.summary["data"]) == (began.folder, began.summary["data"])
    assert quick_auto(out=began.folder).summary["methods"] == began.summary["methods"]
    assert quick_auto(out="new", dry_run=True).summary["data"] != began.summary["data"]


def test_the_settings_that_a_refusal_names_let_auto_extend_a_folder(quick_auto):
    began = quick_auto(method="linear", frozen_backbone="resnet18.a1_in1k")
    with pytest.raises(sweep.InputError, match="--frames was 1 and is now 24"):
        quick_auto()
    assert quick_auto(frames=1, dry_run=True).summary["data"] == began.summary["data"]


def test_a_row_sees_only_earlier_frames_of_its_own_group(sequences, inline_sweep, cli):
    flags = {"method": "auto", "data": ".", **ROLES, "image_size": 32, "trials": 1, "epochs": 3, "folds": 2}
    summary = inline_sweep(**flags).summary
    assert summary["data"]["images"]["frames"] == 24
    assert summary["methods"]["linear"]["best"]["test"]["r2"] > 0.7
    assert "base64" in Path("out/report.html").read_text()

    model = sweep.load_model("out", "linear")
    predicted = model.predict(sequences)["mean"]
    scored = pd.read_csv("out/linear/predictions.csv").query("split == 'test'")
    np.testing.assert_allclose(predicted[scored.row], scored["mean"], rtol=1e-3)
    some = sequences[sequences.index % 16 < 9][18:].sample(frac=1, random_state=0)
    np.testing.assert_allclose(model.predict(some)["mean"], predicted[some.index], rtol=1e-3)
    assert abs(model.predict(sequences[8:9])["mean"].item() - predicted[8]) > 0.01

    sequences.drop(columns="storm").to_csv("new.csv", index=False)
    status, _, error = cli("predict", "out", "--data", "new.csv", "--output", "predicted.csv")
    assert status == 2 and "'storm'" in error


def test_test_frames_have_no_say_in_a_history(sequences):
    flags = {**ROLES, "frozen_backbone": "resnet18", "frames": 4, "image_size": 16}
    before = sweep.load_data(".", **flags)
    for name in sequences.image[before.held_out["test"].row]:
        Image.new("L", (16, 16), 255).save(name)
    after = sweep.load_data(".", **flags)
    np.testing.assert_allclose(after.train.join(after.val).x, before.train.join(before.val).x, atol=1e-4)


def test_frozen_features_keep_each_bands_brightness(sequences):
    colours = np.random.default_rng(0).integers(0, 256, (len(sequences), 3))
    for name, colour in zip(sequences.image, colours, strict=True):
        Image.new("RGB", (16, 16), tuple(colour)).save(name)
    sequences.assign(wind=colours[:, 0] - colours[:, 1]).to_csv("labels.csv", index=False)
    data = sweep.load_data(".", **ROLES, frozen_backbone="resnet18")
    assert np.corrcoef(data.train.x[:, -3] - data.train.x[:, -2], data.train.y)[0, 1] > 0.99
