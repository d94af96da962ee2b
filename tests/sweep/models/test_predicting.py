import json
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import quote

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sweep

pytestmark = pytest.mark.usefixtures("without_report")


def test_predict_matches_columns_by_name_and_keeps_the_input(inline_sweep, cli, table):
    inline_sweep(trials=1, calibrate="none")
    new = table.head(4).assign(
        mean=["007", "x", "", "y"], a=[0.5, 99, np.nan, 0], kind=["red", "red", "blue", "green"]
    )
    new.to_csv("new.csv", index=False)
    new[new.columns[::-1]].rename(columns=str.upper).to_csv("shuffled.csv", index=False, sep=";", decimal=",")
    asked = ["--level", "0.5", "--quantiles", "0.1,0.5", "--exceeds", "64"]
    assert cli("predict", "out", "--data", "new.csv", "--output", "a.csv", *asked)[0] == 0
    assert cli("predict", "out/mve/model", "--data", "shuffled.csv", "--output", "b.csv", *asked)[0] == 0
    first, second = (
        pd.read_csv("a.csv", dtype={"input_mean": str}),
        pd.read_csv("b.csv", sep=";", decimal=","),
    )
    pd.testing.assert_frame_equal(first.loc[:, "mean":], second.loc[:, "mean":])
    assert first.input_mean[0] == "007"
    assert first.outside_training.tolist() == [False, True, False, True]
    # The row with an empty cell is a mixture over plausible values.
    whole = first.dropna(subset="a")
    normal = stats.norm(whole["mean"], whole["std"])
    expected = [normal.ppf(0.25), normal.ppf(0.1), normal.sf(64)]
    np.testing.assert_allclose(whole[["lower", "q0.1", "p_above_64"]].T, expected, atol=1e-9)

    table.drop(columns="b").to_csv("lacking.csv", index=False)
    for data, output, message in (
        ("lacking.csv", "c.csv", "'b'"),
        ("new.csv", "./new.csv", "is the input file"),
    ):
        status, _, error = cli("predict", "out", "--data", data, "--output", output)
        assert (status, message in error) == (2, True)


def test_predict_gives_the_same_in_chunks_and_writes_nothing_if_a_late_cell_is_bad(
    inline_sweep, cli, table, monkeypatch
):
    inline_sweep(trials=1)
    new = pd.concat([table] * 4)
    new.to_csv("new.csv.gz", index=False, sep=";", decimal=",")
    command = ("predict", "out", "--data", "new.csv.gz", "--output")
    said = cli(*command, "predicted.csv")
    whole = Path("predicted.csv").read_text()
    monkeypatch.setattr("sweep.tables.rows._CHUNK_CELLS", 1)
    assert cli(*command, "predicted.csv") == said
    assert "Wrote 1,200" in said[1]
    assert Path("predicted.csv").read_text() == whole

    new.assign(b=[1] * 1199 + ["many"]).to_csv("new.csv.gz", index=False)
    status, _, error = cli(*command, "predicted.csv")
    assert (status, "'many' at line 1201" in error) == (2, True)
    assert [path.read_text() for path in Path().glob("*predicted*")] == [whole]


def test_a_method_is_found_under_the_spelling_that_launched_it(inline_sweep):
    folder = inline_sweep(method="MC-Dropout", trials=1, epochs=1, calibrate="none").folder
    for path in (folder, folder / "mc_dropout" / "model"):
        assert sweep.load_model(path, "MC-Dropout").method == "mc_dropout"
        with pytest.raises(sweep.InputError, match="mc-dropout-gmm"):
            sweep.load_model(path, "mc-dropout-gmm")


def test_samples_follow_the_prediction_and_are_independent_between_rows(inline_sweep, table):
    model = sweep.load_model(inline_sweep(trials=1, calibrate="none").folder)
    samples, predicted = model.sample(table.head(2), 20_000), model.predict(table.head(2))
    for row, draws in enumerate(samples):
        assert (
            stats.kstest(draws, stats.norm(predicted["mean"][row], predicted["std"][row]).cdf).pvalue > 0.001
        )
    assert abs(np.corrcoef(samples)[0, 1]) < 0.03


def test_a_damaged_or_newer_model_is_refused(inline_sweep):
    inline_sweep(trials=1)
    description, weights = Path("out/mve/model/model.json"), Path("out/mve/model/weights.safetensors")
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(sweep.InputError, match="damaged"):
        sweep.load_model("out")
    description.write_text(json.dumps({"format": 99}))
    with pytest.raises(sweep.InputError, match="newer uqsweep"):
        sweep.load_model("out")


@pytest.mark.parametrize("name", ["my runs", "50%41 off?"])
def test_the_chosen_model_is_a_pyfunc_that_loads_and_registers(
    inline_sweep, table, workdir, monkeypatch, name
):
    import mlflow

    folder = workdir / name
    folder.mkdir()
    Path("mlflow.db").rename(folder / "mlflow.db")
    monkeypatch.chdir(folder)
    result = inline_sweep(trials=1, data=table.rename(columns={"y": "wind 5%20"}), target="wind 5%20")
    uri = result.summary["methods"]["mve"]["best"]["model_uri"]
    assert sorted(path.name for path in workdir.iterdir()) == [folder.name, "table.csv"]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{quote(str(folder))}/mlflow.db")
    version = mlflow.register_model(uri, "wind").version
    rows = table.head(3).assign(b=[1, 2, 3], a=[0.1, np.nan, 0.3])
    expected = (
        sweep.load_model("out").predict(rows, level=0.5).drop(columns=["epistemic_std", "propagated_std"])
    )
    for source in (uri, f"models:/wind/{version}"):
        # MLflow reads no model in place from a path with %41 in it.
        model = mlflow.pyfunc.load_model(source, dst_path=mkdtemp(dir=workdir) if "%" in name else None)
        assert model.metadata.signature.inputs.input_names() == ["a", "b", "kind"]
        pd.testing.assert_frame_equal(model.predict(rows, params={"level": 0.5}), expected)
    assert not list(Path("mlruns").rglob("*.pkl"))


def test_score_agrees_with_a_sweeps_own_gaussian_scores(inline_sweep, cli):
    best = inline_sweep(trials=1, calibrate="none").summary["methods"]["mve"]["best"]
    status, out, error = cli("score", "out/mve/predictions.csv", "--json")
    assert (status, "assume Gaussian" in error) == (0, True)
    for split in ("val", "test"):
        assert json.loads(out)[split] == pytest.approx(best[split])


def test_score_takes_intervals_alone_and_names_a_bad_row(cli, tmp_path):
    path = tmp_path / "intervals.csv"
    path.write_text("Y;Lower;Upper\n1,5;1;2\n4;1;3\n")
    scores = json.loads(cli("score", path, "--json")[1])
    assert (scores["coverage"], scores["interval_width"], scores["crps"]) == (0.5, 1.5, None)
    assert scores["interval_score"] == pytest.approx(1.5 + 20 * 0.5)
    path.write_text("y,mean,std,lower,upper\n1,1,1,-inf,inf\n2,2,-1,-inf,inf\n")
    status, _, error = cli("score", path)
    assert (status, "std is negative" in error) == (2, True)


def test_every_row_gets_a_prediction_and_no_cell_becomes_a_formula(workdir, cli, table):
    model = sweep.fit("linear", table, target="y", folds=1)
    model.save("model")
    Path("new.csv").write_text("=note,a,b,kind\n@SUM(1),-1,2,red\n,,,\nGood,0,4,blue\nAverage,-0.5,3,red\n")
    assert cli("predict", "model", "--data", "new.csv", "--output", "p.csv")[0] == 0
    written = pd.read_csv("p.csv")
    assert written["'=note"].fillna("").tolist() == ["'@SUM(1)", "", "Good", "Average"]
    np.testing.assert_array_equal(written["a"], [-1, np.nan, 0, -0.5])
    for rows in ("new.csv", pd.read_csv("new.csv")):
        np.testing.assert_allclose(model.predict(rows)["mean"], written["mean"])


def test_score_refuses_columns_in_different_units(workdir, cli):
    Path("s.csv").write_text("y,lower,upper\n5 kg,4000 g,6000 g\n6 kg,5000 g,7000 g\n")
    status, _, error = cli("score", "s.csv")
    assert (status, "differ in their units" in error) == (2, True)


def test_score_reads_what_predict_wrote_with_its_own_intervals(workdir, cli, table):
    rng = np.random.default_rng(0)
    skewed = table.drop(columns="y").assign(upper=table.a + rng.exponential(1, len(table)))
    sweep.fit("linear", skewed, target="upper", folds=1).save("model")
    skewed.assign(upper=skewed.upper.mask(skewed.index < 5)).to_csv("new.csv", index=False)
    assert cli("predict", "model", "--data", "new.csv", "--output", "p.csv", "--level", "0.8")[0] == 0
    scores = json.loads(cli("score", "p.csv", "--target", "upper", "--level", "0.8", "--json")[1])
    rows = pd.read_csv("p.csv")[5:]
    assert scores["coverage"] == pytest.approx(rows.input_upper.between(rows.lower, rows.upper).mean())
    assert scores["interval_width"] == pytest.approx((rows.upper - rows.lower).mean())
    assert scores["crps"] > 0
    status, _, error = cli("score", "p.csv")
    assert (status, "--target" in error) == (2, True)
