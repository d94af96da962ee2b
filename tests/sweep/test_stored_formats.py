"""Folders that released versions wrote must open in every later one. Never regenerate those in `stored/`.

`format-1` is a conformal sweep on the made-up table. Each other archive holds its data, its `flags.json`, the
sweep's folder `out`, and in `answers` what each model gave for the first rows. The models are tiny and hardly
trained, and the frozen backbone's weights are a repeating pattern, so that they compress.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.common.catalog import was_plug_in_of_format_1
from sweep.models.saved_model import SavedModel
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.ledger import Ledger

STORED = Path(__file__).parent / "stored"
METHODS = {
    "format-1": (
        "bnn_alpha bnn_lv bnn_vi boosting card cqr deep_ensemble deep_ensemble_gmm der deterministic dkl due "
        "gp laplace linear mc_dropout mc_dropout_gmm mve qr svgp swag stack"
    ),
    "format-1-input-errors": (
        "deep_gp dvi expected_kernel_gp flow gplvm heteroscedastic_gp hmc kl_kernel_gp latent_covariate_gp "
        "linear ncp nigp subspace"
    ),
    "format-1-folds": "der linear mve stack",
    "format-1-time": "linear mve",
    "format-1-replicates": "gp linear",
    "format-1-images": "mve",
    "format-1-frozen-backbone": "linear",
}
FIRST_FLAGS = {
    "data": "table.csv",
    "target": "y",
    "epochs": 3,
    "conformal": True,
    "test_fraction": 0.03,
    "val_fraction": 0.05,
}
COLUMNS = ["mean", "std", "epistemic_std", "aleatoric_std", "propagated_std", "lower", "upper"]


class Stored:
    """An archive, unpacked in the working folder."""

    def __init__(self, name):
        is_first = name == "format-1"
        shutil.unpack_archive(STORED / f"{name}.tar.xz", "out" if is_first else ".", filter="data")
        self.methods = METHODS[name].split()
        self.flags = FIRST_FLAGS if is_first else json.loads(Path("flags.json").read_text())
        self.summary = json.loads(Path("out/summary.json").read_text())
        self.table = "spirals/labels.csv" if self.flags["data"] == "spirals" else "table.csv"


@pytest.fixture(params=METHODS)
def stored(request, workdir):
    return Stored(request.param)


def test_the_archives_hold_all_33_released_methods():
    assert {path.name.removesuffix(".tar.xz") for path in STORED.iterdir()} == {*METHODS, "format-1-plug-in"}
    released = {name for names in METHODS.values() for name in names.split()}
    assert len(released - {"stack"}) == 33
    assert not any(map(was_plug_in_of_format_1, released))


def test_every_stored_model_predicts_its_test_rows_as_it_did(stored):
    assert stored.summary["methods"].keys() == set(stored.methods)
    for method in stored.methods:
        then = pd.read_csv(f"out/{method}/predictions.csv").query("split == 'test'").set_index("row")
        model = sweep.load_model("out", method)
        if stored.table == "table.csv":
            now = model.predict(pd.read_csv(stored.table).iloc[then.index])
        else:
            now = model.predict(stored.table).iloc[then.index]
        assert len(then) >= 4
        np.testing.assert_allclose(now[COLUMNS], then.reindex(columns=COLUMNS), rtol=1e-4, err_msg=method)


@pytest.mark.parametrize("stored", list(METHODS)[1:], indirect=True)
def test_every_stored_model_gives_the_quantiles_and_draws_that_it_did(stored):
    is_table = stored.table == "table.csv"
    rows = pd.read_csv(stored.table).head(6) if is_table else stored.table
    for name in stored.methods + ["refit"] * stored.flags.get("refit", False):
        model = sweep.load_model(f"out/{name}")
        now = model.predict(rows, 0.8, quantiles=[0.25], exceeds=[55])
        assert now.pop("novelty").isna().all()
        now[["draw0", "draw1"]] = model.sample(rows, 2, seed=3)
        # Image trunks run in float32.
        tolerance = 1e-6 if is_table else 1e-4
        pd.testing.assert_frame_equal(
            now.head(6), pd.read_csv(f"answers/{name}.csv"), rtol=tolerance, obj=name
        )


def test_a_stored_sweep_reports(stored, cli):
    status, printed, _ = cli("report", "out")
    assert status == 0
    page = Path("out/report.html").read_text()
    for method in stored.methods:
        assert method in printed
        assert method in page


def test_a_stored_sweep_is_extended_on_its_own_split(stored, inline_sweep, without_report, monkeypatch):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    # The folder's cache holds the frozen features, so no backbone is fetched or run.
    monkeypatch.delattr("sweep.images.frozen.build_trunk")
    method = "linear" if "linear" in stored.methods else "mve"
    predictions = Path("out", method, "predictions.csv")
    split = pd.read_csv(predictions)[["row", "split"]]
    # So that the chosen model is scored again even if no new trial beats it.
    (predictions.parent / "row_scores.parquet").unlink()
    predictions.unlink()
    pins = stored.flags.get("set", []) if method == "mve" else []

    now = inline_sweep(
        **{"folds": None} | stored.flags | {"method": method, "trials": 3, "set": pins}
    ).summary

    assert now["methods"].keys() == set(stored.methods)
    assert now["methods"][method]["trials"]["complete"] == 3
    pd.testing.assert_frame_equal(pd.read_csv(predictions)[["row", "split"]], split)
    for other in set(stored.methods) - {method, "stack"}:
        assert now["methods"][other]["best"]["test"] == stored.summary["methods"][other]["best"]["test"]


@pytest.mark.parametrize(
    ("stored", "method", "implied"),
    [
        ("format-1-folds", "der", {"loss": "appendix"}),
        ("format-1-input-errors", "hmc", {"linear_path": False}),
    ],
    indirect=["stored"],
)
def test_a_lost_model_is_rebuilt_in_its_old_form_and_ranked_by_its_own_score(
    stored, method, implied, inline_sweep, without_report, monkeypatch
):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    shutil.rmtree(f"out/{method}/model")
    pins = [pin for pin in stored.flags.get("set", []) if pin.startswith("linear.")]
    flags = {"folds": None} | stored.flags | {"method": "linear", "set": pins, "trials": 3}
    summary = inline_sweep(**flags | {"refit": False, "repeats": None}).summary
    assert implied.items() <= SavedModel.read(Path("out", method, "model")).parts[0].config.items()
    ranked_by = Ledger.read(Path("out")).best_of(method).val["crps"]
    assert ranked_by == pytest.approx(summary["methods"][method]["best"]["val"]["crps"], rel=1e-4)
    assert any("An earlier release trained" in warning for warning in summary["warnings"])


def files_in(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize("stored", ["format-1-time", "format-1-replicates"], indirect=True)
@pytest.mark.parametrize("place", ["out", "default", "storage"])
def test_a_stored_sweep_is_found_and_migrated_once(stored, place, inline_sweep, without_report, monkeypatch):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    flags = {"folds": None} | stored.flags | {"method": "linear", "set": [], "trials": 3}
    before = Path("out/ledger.jsonl").read_bytes()
    split = pd.read_csv("out/linear/predictions.csv")[["row", "split"]]
    folder = Path("sweeps/table-y" if place == "default" else "out")
    if place == "default":
        flags["out"] = None
        shutil.move("out", folder)
    elif place == "storage":
        flags["storage"] = "store"
        shutil.move("out", "store/sweeps/out")
    untouched = files_in(".")

    planned = inline_sweep(**flags, dry_run=True)
    assert (planned.folder, planned.summary["data"]) == (folder, stored.summary["data"])
    assert files_in(".") == untouched

    for _ in range(2):
        assert inline_sweep(**flags).summary["methods"]["linear"]["trials"]["complete"] == 3
    lines = (folder / "ledger.jsonl").read_bytes()
    assert lines.startswith(before)
    [migration] = [event for event in map(json.loads, lines.splitlines()) if "migrated_from" in event]
    assert (migration["format"], migration["defaults"]["folds"]) == (2, 1)
    then, now = (json.loads(before.splitlines()[0])["data"], sweep.load_model(folder, "linear"))
    assert now.features == list(then["features"])
    pd.testing.assert_frame_equal(pd.read_csv(folder / "linear/predictions.csv")[["row", "split"]], split)


@pytest.mark.parametrize("stored", list(METHODS)[:5], indirect=True)
def test_a_stored_sweep_encodes_new_trials_as_it_did(stored):
    options = LaunchOptions.from_keywords(stored.flags | {"method": "linear", "set": []})
    dataset = draft_plan(options, Ledger.read(Path("out")).defaults).dataset
    model = SavedModel.read(Path("out/linear/model"))
    assert (dataset.encoder, dataset.target_scale) == (model.encoder, model.target_scale)


@pytest.mark.parametrize("stored", ["format-1-replicates"], indirect=True)
def test_a_new_setting_begins_a_new_sweep_with_todays_defaults(stored, inline_sweep):
    flags = stored.flags | {"method": "linear", "set": [], "folds": 4, "dry_run": True}
    with pytest.raises(sweep.InputError, match="--folds was 1 and is now 4"):
        inline_sweep(**flags)
    shutil.move("out", "sweeps/table-y")
    assert inline_sweep(**flags | {"out": None}).folder == Path("sweeps/table-y-2")


def test_a_stored_refit_is_not_handed_over_even_by_a_resume(
    workdir, inline_sweep, without_report, monkeypatch
):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    stored = Stored("format-1-time")
    winner, rows = stored.summary["best_method"], pd.read_csv("table.csv").head()
    before = {name: sweep.load_model(f"out/{name}").predict(rows) for name in (winner, "refit")}
    assert inline_sweep(**stored.flags).summary["predicts_with"] == winner
    pd.testing.assert_frame_equal(sweep.load_model("out").predict(rows), before[winner])
    pd.testing.assert_frame_equal(sweep.load_model("out", "refit").predict(rows), before["refit"])


@pytest.mark.parametrize("stored", ["format-1-replicates"], indirect=True)
def test_a_command_that_todays_defaults_refuse_still_resumes_its_folder(stored, inline_sweep):
    """With its replicates together, this table has too few distinct rows left for so many folds."""
    ledger = Path("out/ledger.jsonl")
    first, rest = ledger.read_text().split("\n", 1)
    sweep_event = json.loads(first)
    count = sweep_event["settings"]["folds"] = sweep_event["data"]["splits"]["train"] // 2
    ledger.write_text(f"{json.dumps(sweep_event)}\n{rest}")
    flags = stored.flags | {"folds": count, "dry_run": True}
    assert inline_sweep(**flags).summary["data"] == stored.summary["data"]
    with pytest.raises(sweep.InputError, match="too many"):
        inline_sweep(**flags | {"out": "new"})
