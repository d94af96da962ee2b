import shutil

import numpy as np
import pandas as pd
import pytest

import sweep
from search_spaces.propagation import RULES

pytestmark = pytest.mark.filterwarnings("ignore::methods.core.predictive.base.PredictionWarning")
PARTS = ["epistemic_std", "aleatoric_std", "propagated_std"]


@pytest.fixture
def table():
    """y = 3a − 2b, whatever the kind and the day. `err` serves as a column of stds."""
    rng, rows = np.random.default_rng(0), 120
    frame = pd.DataFrame({"a": rng.uniform(-100, 100, rows), "b": rng.uniform(0, 10, rows)})
    frame["kind"] = rng.choice(["red", "blue"], rows)
    frame["day"] = rng.permutation(pd.date_range("1900-01-01", periods=rows, freq="400D").strftime("%F"))
    frame["err"] = rng.uniform(0, 2, rows)
    frame["y"] = 500 + 3 * frame.a - 2 * frame.b + rng.normal(0, 1, rows)
    return frame


@pytest.fixture
def run(inline_sweep, without_report):
    usual = {"trials": 1, "features": ["a,b,kind"]}
    # The default prior would shrink the slopes.
    linear = {"method": "linear", "set": ["prior_scale=100"]}
    return lambda **flags: inline_sweep(**usual | ({} if "method" in flags else linear) | flags)


def assert_parts_add_up(rows):
    np.testing.assert_allclose(np.square(rows[PARTS]).sum(axis=1), rows["std"] ** 2, rtol=1e-4)


def test_every_rule_turns_a_std_of_10_into_30_and_no_noise_into_the_plain_prediction(run, table, cli):
    run(method="linear,gp", set=["kernel=linear", "prior_scale=100"], epochs=30, input_std={"b": "err"})
    rows = table.head(4)
    for method in ("linear", "gp"):
        model = sweep.load_model("out", method)
        plain = model.predict(rows.drop(columns="err"))
        assert plain.propagated_std.isna().all()
        for rule in RULES:
            noisy = model.predict(rows, input_std={"a": 10}, propagation=rule)
            np.testing.assert_allclose(noisy.propagated_std, 30, rtol=2e-3)
            np.testing.assert_allclose(noisy.upper - noisy.lower, 2 * 1.645 * 30, rtol=0.03)
            assert_parts_add_up(noisy)
            still = model.predict(rows, input_std={"a": 0}, propagation=rule)
            pd.testing.assert_frame_equal(still, plain.assign(propagated_std=0.0))

    command = ["predict", "out", "--data", "table.csv", "--output", "new.csv", "--method", "gp"]
    status, _, said = cli(*command, "--input-std", "A=err", "--propagation", "taylor1")
    assert (status, "twice" in said) == (0, False)
    np.testing.assert_allclose(pd.read_csv("new.csv").propagated_std, 3 * table.err, rtol=2e-3, atol=1e-3)
    status, _, said = cli(*command, "--input-std", "b=err", "--propagation", "taylor1")
    assert (status, "counts twice" in said) == (0, True)


def test_python_takes_covariances_and_student_t(run, table):
    run()
    model, rows = sweep.load_model("out"), table.head(3)
    matrix = np.array([[4.0, 5.0], [5.0, 9.0]])
    labelled, padded = pd.DataFrame(matrix, ["a", "b"], ["a", "b"]).iloc[::-1], np.pad(matrix, (0, 1))
    for given, variance in [(labelled, 12), (padded, 12), (padded * [[[0]], [[1]], [[4]]], [0, 12, 48])]:
        found = model.predict(rows, input_covariance=given)
        np.testing.assert_allclose(found.propagated_std, np.sqrt(variance), rtol=0.05)
    assert (model.predict(rows, input_covariance=0 * padded).propagated_std == 0).all()

    normal, heavy = (
        model.predict(rows, 0.5, input_std={"a": 10}, input_degrees_of_freedom=df) for df in (None, 4)
    )
    np.testing.assert_allclose(heavy.propagated_std, normal.propagated_std)
    assert (heavy.upper - heavy.lower < 0.9 * (normal.upper - normal.lower)).all()

    for keywords, words in [
        ({"input_covariance": matrix}, r"shape \(2, 2\)"),
        ({"input_covariance": "large"}, "matrix of numbers"),
        ({"input_covariance": np.eye(3)}, "'kind' is a categorical"),
        ({"input_covariance": padded * [[[1]], [[-1]], [[1]]]}, "row 1 .* semidefinite"),
        ({"input_covariance": np.triu(padded)}, "symmetric"),
        ({"input_covariance": labelled * np.nan}, "finite"),
        ({"input_covariance": padded, "input_std": {"a": 1}}, "not both"),
        ({"input_std": {"a": 1}, "input_degrees_of_freedom": 2}, "above 2"),
        (
            {"input_std": {"a": 1}, "input_degrees_of_freedom": 5, "propagation": "taylor1"},
            "Only monte_carlo",
        ),
        ({"input_std": {"a": 1}, "propagation": "unscnted"}, "unscented"),
        ({"propagation": "unscented"}, "no noise to propagate"),
    ]:
        with pytest.raises(sweep.InputError, match=words):
            model.predict(rows, **keywords)


def test_wrong_stds_exit_with_2_and_name_the_place(run, table, cli):
    run(features=["a,b,kind,day"])
    broken = table.assign(low=table.err.mask(table.index == 7, -0.5), gap=table.err.mask(table.index == 9))
    broken.to_csv("broken.csv", index=False)
    commands = [
        ["launch", "--data", "broken.csv", "--target", "y", "--method", "linear", "--dry-run"],
        ["predict", "out", "--data", "broken.csv", "--output", "new.csv"],
    ]
    for entry, words in [
        ("a=low", ["'low'", "-0.5", "line 9"]),
        ("a=gap", ["'gap'", "empty", "line 11"]),
        ("a=kind", ["'kind'", "line 2"]),
        ("a=-1", ["a=-1", "negative"]),
        ("a=nan", ["a=nan", "finite"]),
        ("a=1,000", ["1.000 or 1000"]),
        ("a=1,b=2", ["repeat"]),
        ("a", ["COL=VALUE"]),
        ("a=a", ["its own std"]),
        ("kind=1", ["'kind'", "categorical"]),
        ("day=1", ["'day'", "date"]),
        ("y=1", ["'y'", "not a feature"]),
        ("nowhere=1", ["no column 'nowhere'"]),
        ("a=nowhere", ["no column 'nowhere'"]),
    ]:
        for command in commands:
            status, _, said = cli(*command, "--input-std", entry)
            assert status == 2 and all(word in " ".join(said.split()) for word in words), (entry, said)


def test_a_rule_that_cannot_serve_is_refused_at_launch_and_at_predict(run, cli):
    launch = ["launch", "--data", "table.csv", "--target", "y", "--input-std", "a=1", "--dry-run"]
    status, _, said = cli(*launch, "--method", "mve", "--propagation", "moment_matching")
    assert (status, "mve cannot run: moment_matching needs exact moments" in said) == (2, True)
    status, shown, said = cli(*launch, "--method", "all", "--propagation", "taylor1")
    assert (status, "trees" in shown + said) == (0, True)

    status, _, said = cli(*launch, "--method", "deterministic", "--conformal", "--propagation", "unscented")
    assert (status, "no spread to recalibrate" in said) == (2, True)

    run(method="mve,deterministic", set=["activation=relu"], epochs=1, conformal=True)
    predict = ["predict", "out", "--data", "table.csv", "--output", "new.csv", "--input-std", "a=1"]
    for flags, words in [("--method mve --propagation taylor2", "ReLU"), ("--method deterministic", "point")]:
        status, _, said = cli(*predict, *flags.split())
        assert (status, words in said) == (2, True)


def test_a_saved_model_keeps_the_stds_and_the_rule_of_its_launch(run, table, workdir):
    result = run(features=[], drop=["day"], input_std={"a": "err"}, propagation="unscented")
    assert list(result.summary["data"]["features"]) == ["a", "b", "kind"]
    scored = pd.read_csv("out/linear/predictions.csv")
    np.testing.assert_allclose(scored.propagated_std, 3 * table.err[scored.row], rtol=2e-3, atol=1e-3)
    validation = scored[scored.split == "val"]
    width = result.summary["methods"]["linear"]["best"]["val"]["interval_width"]
    trial_width = pd.read_csv("out/trials.csv").val_interval_width[0]
    assert [width, trial_width] == pytest.approx([(validation.upper - validation.lower).mean()] * 2, rel=1e-3)

    # A val row is calibrated on the other val rows alone.
    scored = scored[scored.split == "test"]
    model, rows = sweep.load_model(shutil.move("out/linear/model", workdir / "moved")), table.loc[scored.row]
    np.testing.assert_allclose(model.predict(rows)["std"], scored["std"], rtol=1e-4)
    with pytest.raises(sweep.InputError, match="no column 'err'"):
        model.predict(rows.drop(columns="err"))
    # A new std takes the place of the launch's, and is not added to it.
    replaced = model.predict(rows.drop(columns="err"), input_std={"a": 10})
    np.testing.assert_allclose(replaced.propagated_std, 30, rtol=2e-3)


def test_noise_goes_with_conformal_a_stack_and_a_log_target(run):
    flags = {"conformal": True, "stack": True, "target_transform": "log", "epochs": 3}
    result = run(method="mve,qr", input_std={"a": "err"}, propagation="monte_carlo", **flags)
    for method in ("mve", "qr", "stack"):
        rows = pd.read_csv(f"out/{method}/predictions.csv")
        assert (rows.propagated_std > 0).all()
        assert ((rows.lower > 0) & (rows.lower < rows.upper)).all()
        assert_parts_add_up(rows)
        assert np.isfinite(result.summary["methods"][method]["best"]["test"]["crps"])


def test_a_method_that_takes_the_stds_itself_is_not_propagated_as_well(run, table):
    flags = {"method": "expected_kernel_gp", "input_std": {"a": "err"}, "epochs": 2}
    run(**flags)
    run(**flags, propagation="monte_carlo", out="both")
    model = sweep.load_model("out")
    pd.testing.assert_frame_equal(model.predict(table), sweep.load_model("both").predict(table))
    assert model.predict(table, input_std={"a": 50})["std"].mean() > model.predict(table)["std"].mean()
    with pytest.raises(sweep.InputError, match="twice"):
        model.predict(table, propagation="monte_carlo")
