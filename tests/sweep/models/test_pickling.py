import gc
import pickle
import pickletools
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import sweep

FROZEN_SWEEP = Path(__file__).parents[1] / "stored/format-1-frozen-backbone.tar.xz"


def our_names_in(item):
    """Protocol 3 spells each class or function in one opcode, as `module name`."""
    names = {name for opcode, name, _ in pickletools.genops(pickle.dumps(item, 3)) if opcode.name == "GLOBAL"}
    return {name for name in names if not name.startswith("numpy")}


def test_a_model_pickles_as_its_saved_files_and_names_no_inner_module(table, tmp_path):
    model = sweep.fit("gp", table.head(100), target="y", epochs=2, conformal=True)
    assert our_names_in(model) == {"sweep Model"}
    model.save(tmp_path / "model")
    pickled = pickle.dumps(model)
    for name in ("model.json", "weights.safetensors"):
        assert (tmp_path / "model" / name).read_bytes() in pickled
    pd.testing.assert_frame_equal(
        pickle.loads(pickled).predict(table), model.predict(table), check_exact=True
    )


def test_the_regressor_names_no_inner_module(table):
    x = table.drop(columns="y")
    regressor = sweep.UQRegressor("linear")
    assert our_names_in(regressor) == {"sweep UQRegressor"}
    assert our_names_in(regressor.fit(x, table.y)) == {"sweep UQRegressor", "sweep Model"}
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(regressor)).predict(x), regressor.predict(x))


def test_a_pickle_carries_its_frozen_backbone_and_leaves_no_files_behind(tmp_path, monkeypatch):
    shutil.unpack_archive(FROZEN_SWEEP, tmp_path, filter="data")
    labels, scratch = tmp_path / "spirals/labels.csv", tmp_path / "scratch"
    model = sweep.load_model(tmp_path / "out")
    expected = model.predict(labels)
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    pickled = pickle.dumps(model)
    shutil.rmtree(tmp_path / "out")

    copy = pickle.loads(pickle.dumps(pickle.loads(pickled)))
    pd.testing.assert_frame_equal(copy.predict(labels), expected)
    del copy
    gc.collect()
    assert not list(scratch.iterdir())
