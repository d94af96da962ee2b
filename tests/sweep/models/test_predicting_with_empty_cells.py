import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sweep


def made(rows, seed):
    """Without `b`, y has a std of √(3² + 0.3²) and without `kind` of √(2² + 0.3²)."""
    rng = np.random.default_rng(seed)
    a, b, noise = rng.normal(size=(3, rows))
    kind = rng.choice(["red", "blue"], rows)
    return pd.DataFrame(
        {"a": a, "b": b, "kind": kind, "y": 40 + a + 3 * b + 4 * (kind == "red") + 0.3 * noise}
    )


@pytest.mark.parametrize("flags", [{}, {"conformal": True}, {"target_transform": "log"}])
@pytest.mark.parametrize(("name", "std"), [("b", 3.015), ("kind", 2.022)])
def test_an_empty_cell_adds_the_spread_that_its_value_would_explain(name, std, flags):
    model, new = sweep.fit("linear", made(1000, 0), target="y", **flags), made(300, 1)
    new[name] = None
    answers = model.predict(new)
    assert answers["std"].mean() == pytest.approx(std, rel=0.1)
    assert 0.85 < new.y.between(answers.lower, answers.upper).mean() < 0.96
    assert model.sample(new[:5], 2000).std(1).mean() == pytest.approx(std, rel=0.12)
    assert_allclose(np.hypot(answers.epistemic_std, answers.aleatoric_std), answers["std"])


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("mve", {"folds": 2}),
        ("qr", {"calibrate": "none"}),
        ("deep_ensemble", {}),
        ("deterministic", {}),
        ("deterministic", {"conformal": True}),
        ("mve", {"input_std": "a=0.1", "propagation": "taylor1"}),
    ],
)
def test_each_row_is_predicted_by_itself(method, flags):
    model = sweep.fit(method, made(200, 0), target="y", epochs=30, **{"folds": 1} | flags)
    whole = made(4, 1)
    new = whole.assign(b=[0.5, None, 1, None], a=[0, 1, 0, None])
    together = model.predict(new)
    pd.testing.assert_frame_equal(together, pd.concat([model.predict(new[at : at + 1]) for at in range(4)]))
    assert (together.isna().all() == together.isna().any()).all()
    width = together.upper - together.lower
    assert width.isna().all() or width[1] > 1.2 * width[0]


def test_test_rows_are_scored_as_they_are_predicted(inline_sweep, without_report):
    frame = made(200, 0).assign(part=["train"] * 170 + ["test"] * 30)
    frame.loc[185:, "b"] = None
    inline_sweep(data=frame, method="linear", trials=1, split_column="part", folds=2, stack=True)
    scored = pd.read_csv("out/linear/predictions.csv").query("split == 'test'")
    assert_allclose(scored["std"], sweep.load_model("out", "linear").predict(frame[170:])["std"], rtol=1e-6)
    assert scored["std"][-15:].min() > 5 * scored["std"][:15].max()


@pytest.mark.parametrize("flags", [{}, {"conformal": True}])
def test_cells_that_were_often_empty_in_training_widen_even_a_model_with_one_noise(flags):
    rows, new = made(1000, 0), made(200, 1)
    rows["y"] += np.random.default_rng(2).normal(size=1000)
    with pytest.warns(UserWarning, match="empty cells"):
        model = sweep.fit("linear", rows.assign(b=rows.b[300:]), target="y", **flags)
    assert model.predict(new)["std"].mean() == pytest.approx(np.hypot(1, 0.3), rel=0.12)
    assert model.predict(new.assign(b=None))["std"].mean() == pytest.approx(np.hypot(1, 3.015), rel=0.12)


def test_an_empty_cell_changes_no_other_rows_draws():
    model, new = sweep.fit("linear", made(200, 0), target="y"), made(3, 1)
    assert_allclose(model.sample(new.assign(b=new.b[1:]), 5)[1:], model.sample(new, 5)[1:])
