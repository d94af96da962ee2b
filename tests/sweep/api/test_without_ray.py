import pickle
import signal
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import sweep


def test_fit_starts_no_ray_writes_nothing_and_its_model_can_be_saved(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("ray.init", None)
    model = sweep.fit("mve", table[:250], target="y", epochs=60, trials=2)
    assert list(tmp_path.iterdir()) == []
    predicted = model.predict(table[250:])
    assert np.sqrt(np.mean((predicted["mean"] - table.y[250:]) ** 2)) < 3
    model.save("kept")
    assert sweep.load_model("kept").predict(table[250:]).equals(predicted)


def test_fit_never_learns_from_rows_marked_as_test(table):
    table["split"] = np.where(table.index < 50, "test", "train")
    spoilt = table.assign(y=table.y.mask(table.split == "test", 1e6))
    first, second = (
        sweep.fit("mve", rows, target="y", split_column="split", epochs=5) for rows in (table, spoilt)
    )
    assert first.predict(table).equals(second.predict(table))


@pytest.mark.parametrize(
    ("method", "flags", "message"), [("mve", {"out": "x"}, "sweep.run"), ("mve,gp", {}, "one method")]
)
def test_fit_refuses_what_only_a_sweep_does(table, method, flags, message):
    with pytest.raises(sweep.InputError, match=message):
        sweep.fit(method, table, target="y", **flags)


def test_the_regressor_works_in_a_pipeline_and_matches_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(5, 3, (2000, 2))
    y = x @ [2, -1] + rng.normal(0, 0.5, 2000)
    pipeline = make_pipeline(StandardScaler(), sweep.UQRegressor("linear"))
    with pytest.raises(NotFittedError):
        clone(pipeline)[-1].predict(x)
    mean, std, bounds = pipeline.fit(x, y).predict(x, return_std=True, return_interval=0.8)
    np.testing.assert_allclose(mean, x @ [2, -1], atol=0.1)
    np.testing.assert_allclose(std, 0.5, rtol=0.06)
    assert np.mean((bounds[:, 0] < y) & (y < bounds[:, 1])) == pytest.approx(0.8, abs=0.03)
    np.testing.assert_array_equal(pipeline[-1].predict_interval(pipeline[0].transform(x), 0.8), bounds)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(pipeline)).predict(x), mean)
    assert cross_val_score(pipeline, x, y, cv=2).min() > 0.99


def test_the_regressor_takes_a_frame_with_categories_and_any_index(table):
    table = table.set_index(table.index[::-1] * 2)
    x = table.drop(columns="y")
    regressor = sweep.UQRegressor("linear").fit(x, table.y, groups=np.arange(len(x)) // 5)
    gap = regressor.predict(x.assign(kind="red")) - regressor.predict(x.assign(kind="blue"))
    np.testing.assert_allclose(gap, 3, atol=1)
    with pytest.raises(ValueError, match="feature names"):
        regressor.predict(x[["b", "a", "kind"]])


def test_fit_warns_of_dropped_rows_and_leaves_torchs_default_dtype_alone(table):
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.warns(UserWarning, match="Dropped 50 row"):
            model = sweep.fit("mve", table.assign(y=table.y[50:]), target="y", epochs=2)
        assert model.predict(table)["std"].gt(0).all()
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_ctrl_c_reaches_the_caller_of_fit(table, monkeypatch):
    monkeypatch.setattr("methods.core.descent.Descent._run_epoch", mock.Mock(side_effect=KeyboardInterrupt))
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        sweep.fit("mve", table, target="y")
    assert signal.getsignal(signal.SIGINT) == handler


def test_stds_may_be_a_series_but_not_arrays(table):
    model = sweep.fit("linear", table, target="y")
    rows, stds = table[:5], table[["a", "b"]].std() / 10
    assert model.predict(rows, input_std=stds).equals(model.predict(rows, input_std=stds.to_dict()))
    with pytest.raises(sweep.InputError, match="name of a column"):
        model.predict(rows, input_std={"a": np.ones(5)})


def test_a_rows_covariance_alone_decides_its_quadrature(table):
    rows = table.drop(columns="kind").assign(c=table.a * table.b, d=table.b**2)
    model = sweep.fit("mve", rows, target="y", epochs=5)
    matrices = np.stack([np.diag([1.0, 0, 0, 0]), np.eye(4)])
    alone, beside = (
        model.predict(rows[:n], input_covariance=matrices[:n], propagation="unscented") for n in (1, 2)
    )
    np.testing.assert_allclose(alone["std"], beside["std"][:1])


def test_a_std_that_training_lacked_is_warned_of_and_replaces_nigps_learnt_one(table):
    model = sweep.fit("nigp", table[:120], target="y", features="a", epochs=4)
    with pytest.warns(UserWarning, match="trained with no std for 'a'"):
        small, double = (model.predict(table[:5], input_std={"a": std}) for std in (0.01, 0.02))
    np.testing.assert_allclose(double.propagated_std, 2 * small.propagated_std, rtol=1e-5)


@pytest.mark.parametrize("method", ["nigp", "laplace", "due"])
def test_a_caller_in_inference_mode_gets_the_same_answers(table, tmp_path, method):
    rows = table.head(40)

    def answers():
        sweep.fit(method, rows, target="y", epochs=2).save(tmp_path)
        model = sweep.load_model(tmp_path)
        return pd.concat([model.predict(rows), model.predict(rows, input_std={"a": 0.1}, propagation=rule)])

    rule = None if method == "nigp" else "taylor1"
    with torch.inference_mode():
        inside = answers()
    pd.testing.assert_frame_equal(inside, answers())


def test_the_regressor_takes_sparse_rows_and_any_random_state(table):
    x = np.maximum(table[["a", "b"]].to_numpy(), 0)

    def answers(rows, state):
        return sweep.UQRegressor("linear", random_state=state).fit(rows, table.y).predict(rows)

    expected = answers(x, np.random.RandomState(1))
    for rows in (sparse.csr_matrix(x), sparse.coo_array(x), pd.DataFrame(x).astype(pd.SparseDtype(float, 0))):
        np.testing.assert_allclose(answers(rows, np.random.RandomState(1)), expected)
    for state in (np.random.RandomState(2), np.random.default_rng(1), None, np.int64(3)):
        assert 0 < np.abs(answers(x, state) - expected).max() < 5
    with pytest.raises(sweep.InputError, match="limit"):
        sweep.UQRegressor().fit(sparse.csr_matrix((10**6, 10**4)), np.zeros(10**6))
