import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from search_spaces import catalog
from sweep.common import plugins
from sweep.models.saved_model import SavedModel
from sweep.results.model_code import ModelCode
from sweep.results.pyfunc import save_pyfunc

PLUGIN = """
from methods import toolkit as uq
from methods.linear import Linear, LinearConfig
from serving_helper import SHIFT

@uq.register_method("shifted", LinearConfig)
class Shifted(Linear):
    def predict(self, x):
        return super().predict(x + SHIFT)
"""
# Predicts with a logged model, and notes each library that our modules import for it.
# Then it imports every method, and predicts with each that format 1 stored.
ELSEWHERE = """
import builtins, json, sys
import mlflow.pyfunc, pandas as pd

libraries, usual = set(), builtins.__import__
def noting(name, importer=None, *rest, **keywords):
    if (importer or {}).get("__name__", "").startswith(("sweep", "methods", "search_spaces")):
        libraries.add(name.partition(".")[0])
    return usual(name, importer, *rest, **keywords)
builtins.__import__ = noting

model = mlflow.pyfunc.load_model(sys.argv[1])
means = model.predict(pd.read_csv(sys.argv[2]))["mean"].tolist()
builtins.__import__ = usual
from methods.running.trainable import method_class
from search_spaces.catalog import all_methods
list(map(method_class, all_methods()))
import pathlib, sweep
stored = list(pathlib.Path("stored").glob("*/model"))
assert len(stored) > 20
for model in map(sweep.load_model, stored):
    assert model.predict(pd.DataFrame(1, [0], model.features)).novelty.isna().all()
origin = sys.modules["sweep"].__file__
print(json.dumps([means, origin, sorted(libraries), sorted(sys.modules)]))
"""


def logged(model, folder):
    model.save(folder / "saved")
    (folder / "predictions.csv").write_text("mean,std,lower,upper\n0,1,-1,1\n")
    save_pyfunc(folder / "saved", folder / "predictions.csv", folder / "logged")
    return folder / "logged"


def test_a_logged_model_brings_its_code_and_its_plug_ins(table, tmp_path, monkeypatch):
    from importlib.metadata import packages_distributions

    home = tmp_path / "home"
    home.mkdir()
    (home / "shifted.py").write_text(PLUGIN)
    (home / "serving_helper.py").write_text("import clevercsv\nSHIFT = 0.5\n")
    (home / "fetching.py").write_text("PASSWORD = 'hunter2'\n")
    (home / "pyproject.toml").write_text("[project]\nname = 'theirs'\n")
    (home / "uv.lock").write_text("version = 1\n")
    catalog.all_methods()
    monkeypatch.setattr(catalog, "_entries", dict(catalog._entries))
    monkeypatch.syspath_prepend(home)
    monkeypatch.chdir(home)
    before = dict(plugins.LOADED)
    try:
        model = sweep.fit("shifted", table, target="y", folds=1, plugin=["shifted.py", "fetching.py"])
        folder = logged(model, tmp_path)
    finally:
        plugins.LOADED.clear()
        plugins.LOADED.update(before)
    assert not (folder / "uv.lock").exists()
    assert b"hunter2" not in zipfile.ZipFile(folder / "code/code.zip").read("plugins.json")

    table.head(3).to_csv(tmp_path / "new.csv", index=False)
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1.tar.xz", tmp_path / "stored")
    command = [sys.executable, "-I", "-c", ELSEWHERE, folder, "new.csv"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    means, origin, libraries, modules = json.loads(ran.stdout)
    np.testing.assert_allclose(means, model.predict(table.head(3))["mean"])
    assert "uqsweep-" in origin
    assert not {"ray", "lightning", "pytorch_lightning", "optuna"} & set(modules)
    pinned = dict(line.split("==") for line in (folder / "requirements.txt").read_text().split())
    assert "clevercsv" in pinned
    assert not {"uqsweep", "ray", "lightning", "optuna", "lightgbm", "gpytorch", "timm"} & set(pinned)
    providers = packages_distributions()
    for library in set(libraries) - sys.stdlib_module_names - {"sweep", "methods", "search_spaces"}:
        assert set(providers[library]) & set(pinned), library


def test_a_model_requires_its_own_methods_libraries(table, tmp_path):
    sweep.fit("linear", table, target="y", folds=1).save(tmp_path)
    saved = SavedModel.read(tmp_path)
    for change, library in (
        ({"method": "boosting"}, "lightgbm"),
        ({"method": "gp"}, "gpytorch"),
        ({"method": "bnn_vi"}, "bayesian-torch"),
        ({"method": "mve", "config": {"backbone": "resnet18"}}, "timm"),
    ):
        other = saved.model_copy(update={"parts": [saved.parts[0].model_copy(update=change)]})
        assert library in {line.split("==")[0] for line in ModelCode(other).requirements}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_server_answers_json_and_csv_and_names_a_bad_cell(table, tmp_path):
    import mlflow.pyfunc
    from mlflow.pyfunc.scoring_server import invocations

    table = table.assign(code=np.where(table.b > 5, "007", "070"), pressure=1.5)
    model = sweep.fit("linear", table, target="y", folds=1, categorical=["code"])
    served = mlflow.pyfunc.load_model(str(logged(model, tmp_path)))

    def post(body, kind):
        response = invocations(body, kind, served, served.metadata.get_input_schema())
        return pd.DataFrame(json.loads(response.response)["predictions"])

    rows = table.head(3).assign(b=[1, 2, 3], a=[0.1, np.nan, 0.3], pressure=[1.5, 1.5, 2])
    expected = model.predict(rows).dropna(axis=1)
    assert expected.novelty[2] == 1
    pd.testing.assert_frame_equal(post(rows.to_csv(index=False), "text/csv"), expected)
    params = {"level": 0.5, "quantiles": [0.1], "exceeds": [50, 60.5], "explain": True}
    records = json.loads(rows.to_json(orient="records", double_precision=15))
    answer = post(json.dumps({"dataframe_records": records, "params": params}), "application/json")
    pd.testing.assert_frame_equal(answer, model.predict(rows, **params).dropna(axis=1))
    with pytest.raises(mlflow.MlflowException) as refused:
        post(rows.assign(b=["1", "many", "3"]).to_csv(index=False), "text/csv")
    assert refused.value.get_http_status_code() == 400
    assert "'b'" in refused.value.message and "'many' at row" in refused.value.message
