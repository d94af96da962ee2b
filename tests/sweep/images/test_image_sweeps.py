import base64
import io
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sweep
from sweep.results.ledger import Ledger

ROOT = Path(__file__).parents[3]
FLAGS = {"data": "spirals", "target": "wind", "group": "storm", "trials": 1, "epochs": 2}


def assert_predicts_as_scored(model, data, scored):
    predicted, scored = model.predict(data), pd.read_csv(scored)
    columns = ["mean", "lower", "upper"]
    np.testing.assert_allclose(predicted.loc[scored.row, columns], scored[columns], rtol=1e-3, atol=1e-2)


def test_a_network_trains_on_frames_and_its_folder_stands_alone(inline_sweep, spirals, labels, cli):
    labels.assign(depth=np.arange(len(labels)) % 5).to_csv(spirals / "labels.csv", index=False)
    inline_sweep(**FLAGS, method="mve,qr", frames=2, conformal=True, stack=True, refit=True)
    shutil.rmtree("out/image-cache")
    winner = Ledger.read(Path("out")).ranking()[0]
    assert Ledger.read(Path("out")).methods[winner].importance.keys() == {"depth", "image"}
    assert_predicts_as_scored(sweep.load_model("out", "stack"), spirals, "out/stack/predictions.csv")
    assert_predicts_as_scored(sweep.load_model("out/refit"), spirals, "out/refit/predictions.csv")

    predict = ("predict", "out", "--data", "spirals", "--output", "new.csv")
    assert cli(*predict)[0] == 0
    assert list(pd.read_csv("new.csv").image) == list(labels.image)
    status, _, error = cli(*predict[:-1], spirals / labels.image[3])
    assert status == 2 and "would be overwritten" in error
    status, _, error = cli(*predict, "--input-std", "depth=1")
    assert status == 2 and "do not work with images" in error
    test = pd.read_csv(f"out/{winner}/predictions.csv").query("split == 'test'")
    name = labels.image[test.row[test["std"].idxmax()]]
    original = np.asarray(Image.open(spirals / name))
    (spirals / name).unlink()
    status, _, error = cli(*predict)
    assert status == 2 and name in error

    shutil.rmtree(spirals)
    assert cli("report", "out")[0] == 0
    jpeg, title = re.search(r'base64,(.*?)" alt="(.*?)"', Path("out/report.html").read_text()).groups()
    assert title == Path(name).name
    shown = np.asarray(Image.open(io.BytesIO(base64.b64decode(jpeg))))
    assert np.corrcoef(shown.ravel(), original.ravel())[0, 1] > 0.9


def test_a_frozen_backbone_runs_once_and_serves_every_method(
    inline_sweep, spirals, labels, downloads, without_report
):
    flags = FLAGS | {"method": "linear", "frozen_backbone": "resnet18", "folds": 2}
    test = inline_sweep(**flags).summary["methods"]["linear"]["best"]["test"]
    assert test["r2"] > 0.7
    inline_sweep(**flags | {"method": "linear,boosting"})
    shutil.copytree("out/linear", "moved")

    saved = (spirals / labels.image[3]).rename("saved.png")
    Image.new("L", (16, 16)).save(spirals / labels.image[3])
    with pytest.raises(sweep.InputError, match="images are not the same"):
        inline_sweep(**flags)
    saved.replace(spirals / labels.image[3])

    shutil.rmtree("out")
    scored = pd.read_csv("moved/predictions.csv").query("split == 'test'")
    scored.to_csv("test.csv")
    absolute = labels.assign(image=[str(spirals / name) for name in labels.image])
    assert_predicts_as_scored(sweep.load_model("moved"), absolute, "test.csv")
    assert downloads == ["resnet18"]
    Path("moved/model/frozen.safetensors").unlink()
    with pytest.raises(sweep.InputError, match="damaged or incomplete"):
        sweep.load_model("moved")


def test_a_damaged_frozen_backbone_is_fetched_again(inline_sweep, spirals, downloads, without_report):
    flags = FLAGS | {"method": "linear", "frozen_backbone": "resnet18"}
    before = inline_sweep(**flags).summary["methods"]["linear"]["best"]["test"]
    # The model's file is a hard link to the cache's, so both are spoilt.
    with Path("out/linear/model/frozen.safetensors").open("r+b") as file:
        file.seek(-64, 2)
        file.write(b"\1" * 64)
    with pytest.raises(sweep.InputError, match="checksum"):
        sweep.load_model("out")
    assert inline_sweep(**flags).summary["methods"]["linear"]["best"]["test"] == before
    assert (sweep.load_model("out").method, downloads) == ("linear", ["resnet18"] * 2)


def test_held_out_images_have_no_say_in_frozen_features(spirals, labels, downloads):
    flags = {"target": "wind", "group": "storm", "frozen_backbone": "resnet18", "frozen_views": 8}
    before = sweep.load_data(spirals, **flags)
    for row in before.held_out["val"].row:
        Image.new("L", (40, 40), 255).save(spirals / labels.image[row])
    for name in labels.image[before.held_out["test"].row]:
        Image.open(spirals / name).transpose(Image.Transpose.TRANSPOSE).save(spirals / name)
    after = sweep.load_data(spirals, **flags)
    np.testing.assert_allclose(after.train.x, before.train.x, atol=1e-5)
    # All eight views together do not see a mirroring.
    np.testing.assert_allclose(after.held_out["test"].x, before.held_out["test"].x, atol=1e-3)
    assert np.mean(before.train.x**2) == pytest.approx(1, rel=1e-3)


def test_the_papers_protocol_gives_its_table(inline_sweep, spirals, labels, monkeypatch, without_report):
    labels.assign(relative_time=labels.index).to_csv(spirals / "labels.csv", index=False)
    protocol = {"config": ROOT / "docs/examples/cyclone-protocol.yaml", "data": spirals}
    images = sweep.run(**protocol, dry_run=True).summary["data"]["images"]
    assert (images["size"], images["frames"]) == (224, 3)

    small = {"image_size": 16, "set": {"backbone": "cnn", "pretrained": False}}
    test = inline_sweep(**protocol | FLAGS | small, min_target=34).summary["methods"]["mve"]["best"]["test"]
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    table = runpy.run_path(str(ROOT / "benchmarks/cyclone_tables.py"))["lay_out"](Ledger.read(Path("out")))
    assert table.startswith("Table 2")
    assert f"| Deterministic | mve | {test['rmse']:.2f} (11.21) |" in table
    assert "| Diffusion | card | - (15.09) |" in table


def test_a_single_fit_holds_no_images_out(spirals):
    flags = {"target": "wind", "group": "storm", "features": "image", "image_size": 8, "epochs": 1}
    model = sweep.fit("mve", spirals, **flags)
    assert len(model._saved.parts) == 1
    assert (model.predict(spirals)["std"] > 0).all()


def test_frames_refuse_a_group_of_several_columns(spirals, labels):
    labels.assign(ocean=1).to_csv(spirals / "labels.csv", index=False)
    with pytest.raises(sweep.InputError, match="--frames takes one column"):
        sweep.load_data(spirals, target="wind", group="storm,ocean", frames=2)
