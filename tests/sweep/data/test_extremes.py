import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sweep
from sweep.common.errors import InputError
from sweep.data.build import load_data
from sweep.data.extremes import Fences, is_constant
from sweep.tables.read import read_table

RANDOM = np.random.default_rng(0)
A = RANDOM.uniform(0, 10, 300)


def with_cells(cells):
    return pd.DataFrame({"a": np.concatenate([cells, A[len(cells) :]]), "y": A})


@pytest.mark.parametrize("cells", [[1e4], [1e11], [9.97e36] * 200, [-9999] * 15, [-1e20, 1e4, 3e7]])
def test_far_values_leave_the_others_their_scale(cells):
    encoder = load_data(with_cells(cells), target="y", test_fraction=0.01, folds=5).encoder
    x = encoder.transform(read_table(pd.DataFrame({"a": [0, 10, cells[0]]}))).x
    assert 3 < x[1, 0] - x[0, 0] < 7
    assert_allclose(np.abs(x[:, 1]), [0, 0, 1])


@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_a_fill_value_in_any_split_reaches_no_model(split):
    frame = with_cells([9.97e36 if split == "test" else 1e4]).assign(
        part=[split, *RANDOM.choice(["train", "val", "test"], 299)]
    )
    dataset = load_data(frame, target="y", split_column="part")
    assert max(np.abs(rows.x).max() for rows in (dataset.train, dataset.val, dataset.held_out["test"])) < 3
    assert dataset.encoder.outside_training(read_table(frame))[0]


@pytest.mark.parametrize("method", ["boosting", "linear"])
def test_a_huge_cell_does_not_erase_its_feature(method):
    model = sweep.fit(method, with_cells([1e11]), target="y", folds=1)
    assert_allclose(model.predict(pd.DataFrame({"a": [2, 5, 8]}))["mean"], [2, 5, 8], atol=0.4)


def test_skewed_columns_have_no_fences_and_keep_their_order():
    for values in (A, RANDOM.lognormal(0, 2, 300), RANDOM.poisson(0.1, 300), [0.3, 0.1 + 0.2, 0.5]):
        assert Fences.fit(np.array(values, float)) is None
    steep = pd.DataFrame({"a": 10**A, "y": A})
    assert len(np.unique(load_data(steep, target="y").encoder.transform(read_table(steep)).x[:, 0])) > 290


def test_rounding_is_no_variation():
    single = A.astype(np.float32)
    for noise in (A / 3 * (3 / A), A + 0.1 - A - 0.1, single / 3 * (3 / single)):
        assert np.ptp(noise) > 0
        assert load_data(with_cells([]).assign(b=noise), target="y").encoder.feature_names == ["a"]
    for signal in (1e-19 * A, 1 + 1e-10 * A, 2.0**52 + A.round(), 52.52 + 1e-6 * A.round()):
        assert not is_constant(signal)


def test_a_far_target_is_pointed_out():
    notes = load_data(with_cells([1e5] * 9), target="a").notes
    assert any("--missing=100000" in note for note in notes)


@pytest.mark.parametrize("split", ["train", "test"])
@pytest.mark.parametrize("fill", [9.97e36, -3.4e38, 1e11])
def test_a_fill_value_in_the_target_is_refused_in_any_row(fill, split):
    frame = with_cells([fill])
    frame["split"] = np.where((frame.a == fill) | (frame.index % 5 == 0), split, "train")
    with pytest.raises(InputError, match="--missing") as error:
        load_data(frame, target="a", split_column="split")
    marker = re.search(r"--missing=(\S+)\.", str(error.value))[1]
    assert load_data(frame, target="a", missing=marker).dropped_rows == 1


def test_a_target_that_varies_only_by_rounding_is_constant():
    with pytest.raises(InputError, match="constant"):
        load_data(with_cells([]).assign(y=A / 3 * (3 / A)), target="y")
