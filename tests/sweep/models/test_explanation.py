import itertools
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from sweep.models.shapley import Design

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_sums(explained):
    for moment in ("mean", "std"):
        parts = explained.filter(regex=f"^{moment}_(from_|baseline)")
        np.testing.assert_allclose(parts.sum(axis=1, skipna=False), explained[moment], rtol=1e-9)


def by_all_orders(game, players):
    orders, values = list(itertools.permutations(range(players))), np.zeros(players)
    for order in orders:
        present = np.zeros(players, bool)
        for player in order:
            values[player] -= game(present)
            present[player] = True
            values[player] += game(present)
    return values / len(orders)


def test_designs_give_the_average_over_all_orders():
    rng = np.random.default_rng(0)
    anything, pairs = rng.normal(size=32), rng.normal(size=(5, 5))
    for design, game in (
        (Design.exact(5, 2), lambda present: anything[present @ 2 ** np.arange(5)]),
        (Design.walks(5, 1, 1), lambda present: present @ pairs @ present),
    ):
        values = np.array([game(present) for present in design.present]) @ design.credit
        np.testing.assert_allclose(values, by_all_orders(game, 5), atol=1e-12)


@pytest.mark.parametrize(("extra", "most"), [(0, 512), (20, 512), (20, 16)])
def test_a_linear_models_values_are_exact_on_any_budget(table, extra, most, monkeypatch):
    monkeypatch.setattr("sweep.models.explanation._MOST_EVALUATIONS", most)
    table = table.join(pd.DataFrame(np.random.default_rng(1).lognormal(size=(300, extra))).add_prefix("x"))
    model = sweep.fit("linear", table, target="y", calibrate="none")
    explained = model.predict(table.head(4), explain=True)
    assert_sums(explained)
    assert explained.mean_baseline[0] == pytest.approx(model.predict(table)["mean"].mean())
    for name in model.features[:5]:
        # The first row, with that feature from each training row in turn.
        varied = table.iloc[[0] * len(table)].assign(**{name: table[name].to_numpy()})
        exact = explained["mean"][0] - model.predict(varied)["mean"].mean()
        assert explained[f"mean_from_{name}"][0] == pytest.approx(exact, abs=1e-5)


@pytest.mark.parametrize("flags", [{}, {"conformal": True, "calibrate_by": "kind"}])
@pytest.mark.parametrize(("microseconds", "tolerance"), [(1, 0.002), (1e6, 0.1)])
def test_a_calibrated_linear_models_folds_give_nearly_its_slopes(
    table, flags, microseconds, tolerance, monkeypatch
):
    """If it were slow, only one fold would be played."""
    monkeypatch.setattr("sweep.models.explanation._microseconds", lambda saved, noise: microseconds)
    model = sweep.fit("linear", table, target="y", folds=5, **flags)
    explained = model.predict(table.head(20), explain=True)
    assert_sums(explained)
    slope = (model.predict(table.assign(a=table.a + 1))["mean"] - model.predict(table)["mean"]).mean()
    exact = slope * (table.a - table.a.mean()).head(20)
    np.testing.assert_allclose(explained.mean_from_a, exact, atol=tolerance * exact.std())


def test_a_curved_effect_is_measured_from_its_mean_on_the_least_budget(monkeypatch):
    monkeypatch.setattr("sweep.models.explanation._MOST_EVALUATIONS", 16)
    table = pd.DataFrame(np.random.default_rng(0).uniform(-1, 1, (100, 5)), columns=list("abcde"))
    model = sweep.fit("gp", table.assign(y=table.a**2 + table.b - 1), target="y", folds=1, epochs=10)
    explained = model.predict(table, explain=True)
    np.testing.assert_allclose(explained.mean_from_a, table.a**2 - (table.a**2).mean(), atol=0.1)


def test_the_spread_is_credited_to_its_cause_whatever_the_neighbours(tmp_path, cli):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(size=(1000, 3)), columns=["level", "spread", "idle"])
    table["y"] = 10 * table.level + rng.normal(size=1000) * (0.2 + 2 * table.spread)
    model = sweep.fit("mve", table, target="y", folds=2, epochs=25)
    rows = table.head(30).copy()
    rows.loc[3, "level"] = np.nan
    explained = model.predict(rows, explain=True)
    assert_sums(explained)
    sizes = explained.filter(like="_from_").abs().mean()
    assert sizes.mean_from_level > 5 * max(sizes.mean_from_spread, sizes.mean_from_idle)
    assert sizes.std_from_spread > 2 * max(sizes.std_from_level, sizes.std_from_idle)

    model.save(tmp_path / "model")
    rows.iloc[[9, 3]].to_csv(tmp_path / "new.csv", index=False)
    cli(
        "predict",
        tmp_path / "model",
        "--data",
        tmp_path / "new.csv",
        "--output",
        tmp_path / "o.csv",
        "--explain",
    )
    written = pd.read_csv(tmp_path / "o.csv")
    np.testing.assert_allclose(written[sizes.index], explained[sizes.index].iloc[[9, 3]], atol=1e-9)


def test_input_noise_is_credited_to_its_feature(table):
    model = sweep.fit("linear", table, target="y", folds=1)
    explained = model.predict(table.head(2), explain=True, input_std={"b": 3.0})
    assert_sums(explained)
    assert (explained.std_from_b > 20 * explained.std_from_a.abs()).all()
    with pytest.raises(sweep.InputError, match="Give input_std"):
        model.predict(table, explain=True, input_covariance=np.diag([1.0, 1, 0]))


def test_a_model_in_format_1_is_explained_against_its_means(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.tar.xz", tmp_path)
    model = sweep.load_model(tmp_path, "linear")
    assert_sums(model.predict(pd.DataFrame(1, [0], model.features), explain=True))
