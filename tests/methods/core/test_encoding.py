import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.decomposition import PCA

import sweep
from methods.core.encoding import fit_encoding
from methods.core.label_effects import fit_effects, label_effects
from methods.core.rows import Rows


def shops(rows=1500, labels=150, seed=0):
    """A shop's level has a std of 1 and the noise of 0.3."""
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(labels, size=rows), rng.lognormal(size=rows)
    levels = np.random.default_rng(1).normal(size=labels)
    frame = pd.DataFrame({"shop": [f"owner {n}" for n in shop], "size": size})
    frame["kind"] = rng.choice(list("abc"), rows)
    frame["age"] = np.where(rng.random(rows) < 0.2, np.nan, rng.normal(size=rows))
    return frame.assign(y=levels[shop] + 0.3 * rng.normal(size=rows))


@pytest.fixture(scope="module")
def dataset():
    return sweep.load_data(shops(), target="y", folds=1)


def test_ramps_can_make_any_line_that_bends_at_the_knots(dataset):
    _, encoded = fit_encoding("piecewise", dataset.for_trials(), seed=0)
    column = dataset.encoder.encoded_names.index("size")
    knots = dataset.layout.knots[column][0]
    wanted = np.interp(dataset.val.x[:, column], knots, np.random.default_rng(0).normal(size=len(knots)))
    design = np.column_stack([encoded.val.x, np.ones(len(wanted))])
    assert len(knots) == 17
    np.testing.assert_allclose(design @ np.linalg.lstsq(design, wanted)[0], wanted, atol=1e-4)


def test_ranks_are_normal_scores_and_a_far_value_stays_far(dataset):
    encoding, encoded = fit_encoding("ranks", dataset.for_trials(), seed=0)
    column = dataset.encoder.encoded_names.index("size")
    # The column that numbers the rarer shops lies before it, and is gone.
    size, scores = dataset.train.x[:, column], encoded.train.x[:, column - 1]
    levels = stats.rankdata(size) / (len(size) + 1)
    middle = np.abs(levels - 0.5) < 0.43
    gap = (scores - stats.norm.ppf(levels))[middle]
    assert np.ptp(gap) < 0.2
    far = torch.tensor(dataset.train.x[:1]).index_fill(1, torch.tensor(column), 10 * size.max())
    assert encoding(far)[0, column - 1] > 3 * scores.max()


def test_trees_get_a_code_for_each_feature_and_nan_for_an_empty_cell(dataset):
    _, encoded = fit_encoding("native", dataset.for_trials(), seed=0)
    table = shops().iloc[dataset.training.row]
    shop, kind = encoded.train.x[:, list(encoded.layout.coded)].T
    assert pd.crosstab(kind, table["kind"].to_numpy()).gt(0).sum().tolist() == [1, 1, 1]
    assert pd.Series(table["shop"].to_numpy()).groupby(shop).nunique().drop(0, errors="ignore").max() == 1
    assert len(np.unique(shop)) > 140
    np.testing.assert_array_equal(np.isnan(encoded.train.x).any(1), table["age"].isna())


def test_effects_are_the_posterior_means_of_a_random_effects_model():
    rng = np.random.default_rng(0)
    codes = np.arange(2000).repeat(4)
    y = 0.5 * rng.normal(size=2000)[codes] + rng.normal(size=8000)
    means = (y - y.mean()).reshape(-1, 4).mean(1)
    found = label_effects(codes, 2000, y, np.ones(8000))
    np.testing.assert_allclose(found[:-1], means * 0.25 / (0.25 + 1 / 4), rtol=0.1)
    assert found[-1] == 0


def test_a_rows_own_effect_knows_neither_its_target_nor_its_groups():
    rng = np.random.default_rng(0)
    codes, groups = rng.integers(1, 20, 400), np.arange(400) // 4
    y = codes + rng.normal(size=400)
    before, after = (
        fit_effects(codes, 20, Rows(np.zeros((400, 1)), values, groups), seed=0)[1]
        for values in (y, y + 5 * (groups == 0))
    )
    np.testing.assert_array_equal(before[:4], after[:4])
    assert (before != after).any()


def test_any_method_tells_150_labels_apart_and_its_file_names_only_50(tmp_path):
    sweep.fit("linear", shops(), target="y", folds=1).save(tmp_path / "model")
    model, new = sweep.load_model(tmp_path / "model"), shops(seed=2)
    predicted = model.predict(new.assign(shop=new["shop"].str.upper()))
    # The 50 commonest alone leave 0.8.
    assert np.sqrt(np.mean((predicted["mean"] - new["y"]) ** 2)) < 0.45
    assert (tmp_path / "model" / "model.json").read_text().count("owner ") == 50
    assert model.predict(new.head(1).assign(shop="a new one"))["outside_training"].all()


def test_piecewise_inputs_fit_steps_and_carry_input_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=600)
    table = pd.DataFrame({"x": x, "y": np.floor(6 * x) % 2 + 0.05 * rng.normal(size=600)})
    models = {
        name: sweep.fit("mve", table, target="y", folds=1, epochs=15, set={"encoding": name})
        for name in ("raw", "piecewise")
    }
    errors = {
        name: np.abs(model.predict(table)["mean"] - table["y"]).mean() for name, model in models.items()
    }
    assert errors["piecewise"] < 0.6 * errors["raw"]
    rows = pd.DataFrame({"x": [0.25, 0.5]})
    flat, step = models["piecewise"].predict(rows, input_std={"x": 0.02})["propagated_std"]
    assert step > 3 * flat


def test_whitening_gives_the_principal_components_that_scikit_learn_does():
    rng = np.random.default_rng(0)
    spectra = rng.normal(size=(200, 30)) * 0.7 ** np.arange(30) @ rng.normal(size=(30, 30))
    table = pd.DataFrame(spectra).add_prefix("band ").assign(y=rng.normal(size=200))
    data = sweep.load_data(table, target="y", folds=1).for_trials()
    found = fit_encoding("whitened", data, seed=0)[1].val.x
    expected = PCA(20, whiten=True, svd_solver="full").fit(data.train.x.astype(float)).transform(data.val.x)
    np.testing.assert_allclose(np.abs(found), np.abs(expected), rtol=0.01, atol=0.01)
