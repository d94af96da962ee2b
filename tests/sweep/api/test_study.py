"""`uqsweep study`: on a real Ray once, and otherwise with its trials run here."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import sweep
from sweep.results.ledger import Ledger

STUDY = """\
data:
  first: {data: table.csv}
  second: half.csv
methods:
  mve: {}
  wide: {method: mve, set: {width: 24}}
  linear:
seeds: [0, 1]
target: y
set: {width: 8}
trials: 1
epochs: 2
folds: 1
"""
SMALL = {
    "data": {"first": "table.csv"},
    "methods": ["linear"],
    "target": "y",
    "trials": 1,
    "epochs": 2,
    "folds": 1,
}


def trials_by_sweep():
    ledgers = {path.parent.as_posix(): Ledger.read(path.parent) for path in Path("out").rglob("ledger.jsonl")}
    return {
        name: [trial for record in ledger.methods.values() for trial in record.trials.values()]
        for name, ledger in ledgers.items()
    }


def test_a_study_on_ray_fills_the_cluster_and_trains_nothing_twice(workdir, table, cli, without_report):
    Path("paper").mkdir()
    Path("table.csv").rename("paper/table.csv")
    table.head(150).to_csv("paper/half.csv", index=False)
    Path("paper/study.yaml").write_text(STUDY)
    command = ["study", "paper/study.yaml", "--out", "out", "--json"]
    done = subprocess.run([sys.executable, "-m", "sweep.study", *command[1:]], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "warning" not in done.stderr

    results = pd.read_csv("out/results.csv")
    assert len(results) == len(json.loads(done.stdout)) == 12
    assert results["test_crps"].notna().all() and results["test_crps"].is_unique
    for row in results.itertuples():
        summary = json.loads(Path("out", row.folder, "summary.json").read_text())
        assert summary["methods"][row.method]["best"]["test"]["crps"] == pytest.approx(row.test_crps)
        assert summary["data"]["rows"] == {"first": 300, "second": 150}[row.data]
        assert summary["methods"][row.method]["best"]["config"].get("width") == {"mve": 8, "wide": 24}.get(
            row.method
        )
    assert all(
        "mean rank" in Path("out", name).read_text() for name in ("table.md", "table.tex", "report.html")
    )
    trials = trials_by_sweep()
    if "Running up to 1 at once" not in done.stderr:
        spans = sorted((min(t.started for t in own), max(t.ended for t in own)) for own in trials.values())
        assert spans[1][0] < spans[0][1]

    # Each sweep's workers had its own rows: the stored model scores on them as its trial did.
    ledger = Ledger.read(Path("out/second/seed-1"))
    assert ledger.methods["wide"].scores["val"]["rmse"] == pytest.approx(
        ledger.methods["wide"].best.val["rmse"], rel=1e-4
    )
    assert len(sweep.load_model("out/second/seed-1", "wide").predict(table)) == 300
    assert cli("report", "out/first/seed-0")[0] == 0

    written = Path("out/results.csv").read_bytes()
    assert cli(*command)[0] == 0
    assert trials_by_sweep() == trials and Path("out/results.csv").read_bytes() == written


def test_a_study_grows_and_its_failures_and_skips_spare_the_rest(inline_sweep, monkeypatch, without_report):
    from sweep.api import driver

    sweep.run_study(SMALL, out="out")
    [earlier] = trials_by_sweep()["out/first/seed-0"]
    write_slices = driver.write_slices

    def fail_in_one_sweep(folder, slices):
        if folder.name == "seed-1":
            raise RuntimeError("boom")
        write_slices(folder, slices)

    monkeypatch.setattr(driver, "write_slices", fail_in_one_sweep)
    methods = {"linear": {}, "=A|b & c_": "linear", "raw": {"method": "linear", "calibrate": "none"}}
    results = sweep.run_study(SMALL | {"methods": methods, "seeds": [0, 1], "stack": True}, out="out")
    assert trials_by_sweep()["out/first/seed-0"][0] == earlier
    assert list(results["method"]) == [label for label in (*methods, "stack") for _ in range(2)]
    assert list(results["status"]) == ["complete", "failed"] * 2 + ["complete"] * 2 + ["complete", "failed"]
    assert set(results["error"].dropna()) == {"RuntimeError: boom"}
    assert results["test_crps"][4] == pytest.approx(results["test_raw_crps"][0])
    assert "\nfirst,'=A|b & c_," in Path("out/results.csv").read_text()
    assert sweep.load_model("out/first/seed-0", "=A|b & c_").target == "y"
    assert r"| =A\|b &amp; c\_ |" in Path("out/table.md").read_text()
    assert r"& =A\textbar{}b \& c\_ &" in Path("out/table.tex").read_text()

    with pytest.raises(sweep.InputError, match=r"seed 0: .*--method linear was not given and is now .mve"):
        sweep.run_study(SMALL | {"methods": {"linear": "mve"}}, out="out")


def test_autos_row_is_of_the_model_that_its_folder_predicts_with(inline_sweep, table, without_report):
    pins = {"trees": 5, "members": 2, "ensemble_size": 2}
    results = sweep.run_study(SMALL | {"methods": {"linear": {}, "auto": {"set": pins}}}, out="out")
    assert list(results["folder"]) == ["first/seed-0", "first/seed-0-auto"]
    summary = json.loads(Path("out/first/seed-0-auto/summary.json").read_text())
    assert "stack" in summary["methods"]
    assert results["test_crps"][1] == summary["methods"][summary["predicts_with"]]["best"]["test"]["crps"]


def test_a_method_is_skipped_where_it_does_not_suit(workdir, table, capsys):
    pd.concat([table.assign(a=table.a + shift) for shift in range(30)]).to_csv("long.csv", index=False)
    study = SMALL | {"data": {"first": "table.csv", "long": "long.csv"}, "methods": ["gp"]}
    sweep.run_study(study, out="out", dry_run=True)
    said = capsys.readouterr().err
    assert "as 1 sweep(s)" in said and "Skipping gp on long" in said
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": {"first": "table.csv", "last": "missing.csv"}}, "In last, seed 0: .*missing.csv"),
        ({"data": {"first": {"data": "table.csv", "target": "y,a"}}}, "several targets"),
        ({"data": "table.csv"}, "needs `data`"),
        ({"methods": ["linear", "mvee"]}, "Did you mean 'mve'"),
        ({"methods": {"wide": {"method": "mve", "set": {"widht": 3}}}}, "'wide'.*Did you mean 'width'"),
        ({"methods": {"wide": {"method": "mve", "width": 3}}}, "no option 'width' under the method 'wide'"),
        ({"methods": {"mve": {}, "MVE": {}}}, "differ only in case"),
        ({"methods": {"mve": {}, "linear": {"test-fraction": 0.3}}}, "change the test rows"),
        ({"methods": ["deterministic", "mve"], "metric": "nll"}, "can run on no data set"),
        ({"set": {"width": 8}}, "linear has no hyperparameter 'width'"),
        ({"seeds": 3}, "List them"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seed": 1}, "under `seeds`"),
        ({"trails": 1}, "Did you mean 'trials'"),
    ],
)
def test_wrong_input_is_refused_before_anything_is_written(workdir, change, words):
    with pytest.raises(sweep.InputError, match=words):
        sweep.run_study(SMALL | change, out="out")
    assert not Path("out").exists()


def test_a_users_own_results_are_not_overwritten(workdir):
    Path("results.csv").write_text("mine")
    with pytest.raises(sweep.InputError, match="that is no study's"):
        sweep.run_study(SMALL, out=".")
