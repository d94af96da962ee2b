import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sweep.data.build import load_data
from sweep.data.empty_cells import draw_features, needs_draws
from sweep.tables.read import read_table


@pytest.fixture
def frame():
    """`b` is `a` with a correlation of 0.8."""
    rng = np.random.default_rng(0)
    a, noise, y = rng.normal(size=(3, 3000))
    kind = rng.choice(["red", "blue"], 3000, p=[0.75, 0.25])
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 3000), "D")
    return pd.DataFrame({"a": a, "b": 0.8 * a + 0.6 * noise, "kind": kind, "day": day, "y": y})


def drawn(frame, rows):
    encoder = load_data(frame, target="y", time="").encoder
    x = draw_features(encoder, encoder.transform(read_table(rows)))
    return dict(zip(encoder.encoded_names, np.moveaxis(x, -1, 0), strict=True))


def test_a_number_is_drawn_given_the_others(frame):
    x = drawn(frame, frame.head(3).assign(a=[-1, 1, np.nan], b=np.nan))
    assert_allclose(x["b"].mean(0), [-0.8, 0.8, 0], atol=0.1)
    assert_allclose(x["b"].std(0), [0.6, 0.6, 1], atol=0.1)
    assert np.corrcoef(x["a"][:, 2], x["b"][:, 2])[0, 1] == pytest.approx(0.8, abs=0.1)
    assert not np.ptp(x["a"][:, :2], axis=0).any()


def test_categories_and_dates_are_drawn_too(frame):
    x = drawn(frame, frame.head(1).assign(kind="", day=""))
    assert x["kind=red"].mean() == pytest.approx(0.75, abs=0.03)
    assert_array_equal(x["kind=red"] + x["kind=blue"], 1)
    assert x["day"].std() == pytest.approx(1, abs=0.1)
    assert_allclose(np.hypot(x["day:sin(week)"], x["day:cos(week)"]), 1, rtol=1e-6)


@pytest.mark.parametrize("name", ["a", "kind", "day"])
@pytest.mark.parametrize(("count", "is_learnt"), [(0, False), (6, False), (100, True)])
def test_the_model_is_told_of_empty_cells_if_training_has_enough(frame, name, count, is_learnt):
    frame[name] = frame[name][count:]
    encoder = load_data(frame, target="y", time="").encoder
    rows = encoder.transform(read_table(frame.tail(2).assign(**{name: frame[name].tail(1)})))
    assert needs_draws(encoder, rows).tolist() == ([] if is_learnt else [0])
    if is_learnt:
        flag = encoder.encoded_names.index("kind=" if name == "kind" else f"{name}:empty")
        assert rows.x[:, flag].tolist() == [1, 0]


def test_a_column_of_ones_and_empty_cells_is_a_feature(frame):
    dataset = load_data(frame.assign(ticked=[1, np.nan] * 1500), target="y")
    assert "ticked:empty" in dataset.encoder.encoded_names
