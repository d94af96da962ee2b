import importlib
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from methods import mdn as built_in
from methods.core import embedding
from methods.core.testing import MethodContract, method_class
from search_spaces import backbones, catalog

EXAMPLE = Path(__file__).parents[3] / "docs/examples/mdn.py"


@pytest.fixture(scope="module", autouse=True)
def example():
    catalog.all_methods()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(catalog, "_entries", dict(catalog._entries))
        patch.setattr(built_in, "trainable", built_in.trainable)
        patch.syspath_prepend(EXAMPLE.parent)
        importlib.import_module("mdn")
        yield
    del sys.modules["mdn"]


class TestMdn(MethodContract):
    name = "mdn"
    epochs = 25


def test_a_plug_ins_method_backbone_and_data_join_a_sweep(inline_sweep, without_report, cli):
    flags = {"plugin": EXAMPLE, "data": "fork", "target": None, "trials": 1, "epochs": 60}
    result = inline_sweep(method="mdn,mve", set="mve.backbone=wide", metric="nll", **flags)
    assert result.leaderboard.method.tolist() == ["mdn", "mve"]
    # Its two modes are right, and calibration leaves them where they are.
    best = result.summary["methods"]["mdn"]["best"]
    assert best["test"]["nll"] < best["test_raw"]["nll"] + 0.2
    assert result.summary["methods"]["mve"]["best"]["config"]["backbone"] == "wide"
    draws = sweep.load_model("out").sample(pd.DataFrame({"x": [0.8]}), 2000)[0]
    assert np.mean(np.abs(np.abs(draws) - 0.8) < 0.3) > 0.85
    assert (
        json.loads(cli("spaces", "mdn", "--json", "--plugin", EXAMPLE)[1])["mdn"]["components"]["high"] == 6
    )


def test_an_imported_plug_in_has_the_trainable_of_its_name_and_the_built_in_keeps_its_class():
    assert built_in.trainable.method_class is sys.modules["mdn"].Mdn
    assert method_class(catalog.entry_of("mdn", is_plug_in=False)) is built_in.Mdn


def test_a_plug_in_with_a_term_for_each_row_takes_weights():
    rng = np.random.default_rng(0)
    is_heavy = np.arange(300) % 2
    table = pd.DataFrame({"x": rng.normal(size=300), "y": is_heavy + rng.normal(0, 0.1, 300)})
    flags = {"target": "y", "weight": "w", "epochs": 15, "folds": 1, "calibrate": "none"}
    with pytest.warns(UserWarning, match="mdn is the plug-in's"):
        model = sweep.fit("mdn", table.assign(w=1 + 8 * is_heavy), **flags)
    assert model.predict(table)["mean"].mean() == pytest.approx(0.9, abs=0.1)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "neither a file nor a module"),
        ("x = 1\n1 / 0", "failed at line 2: ZeroDivisionError"),
        ("def f(:", "SyntaxError"),
        ("from methods import toolkit as uq\nuq.register_method('all', uq.Config)", "'all' is taken"),
        ("from methods import toolkit as uq\nuq.register_method('../x', uq.Config)", "lower-case letters"),
    ],
)
def test_a_broken_plug_in_is_one_message(cli, tmp_path, source, message):
    if source:
        (tmp_path / "mine.py").write_text(source)
    status, _, error = cli("launch", "--method", "mve", "--plugin", tmp_path / "mine.py", "--dry-run")
    assert (status, error.count("\n")) == (2, 1)
    assert message in error


def test_load_data_knows_a_registered_set_and_a_failing_loader_is_one_message():
    assert sweep.load_data("fork").target == "y"
    sweep.register_data("lost", target="y")(lambda: pd.read_csv("no such file.csv"))
    with pytest.raises(sweep.InputError, match="data set lost failed: FileNotFoundError"):
        sweep.load_data("lost")


def test_a_forgotten_plug_in_is_named(inline_sweep, without_report, monkeypatch):
    inline_sweep(method="mdn,mve", set="mve.backbone=wide", plugin=EXAMPLE, trials=1, epochs=1)
    monkeypatch.delitem(catalog._entries, ("mdn", True))
    with pytest.raises(sweep.InputError, match="--plugin"):
        inline_sweep(method="linear", trials=1, epochs=1, stack=True)
    monkeypatch.delitem(embedding.plug_ins, "wide")
    backbones.plug_in_names.remove("wide")
    try:
        with pytest.raises(sweep.InputError, match=r"cannot be loaded.*--plugin"):
            sweep.load_model("out", "mve")
    finally:
        backbones.plug_in_names.add("wide")
