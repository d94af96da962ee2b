"""A plug-in that bears a built-in's name wins, and neither's results ever meet the other's code."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweep
from search_spaces import catalog
from search_spaces.portfolio import portfolio
from sweep.common import plugins
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.pyfunc import save_pyfunc

# It has the built-in's weights and hyperparameters, so only its predictions tell the two apart.
SHIFTED = """
from methods import toolkit as uq
from methods.linear import Linear, LinearConfig

@uq.register_method("{name}", LinearConfig)
class Shifted(Linear):
    def predict(self, x):
        return super().predict(x + {shift})
"""
QUICK = {"target": "y", "folds": 1, "calibrate": "none"}

pytestmark = pytest.mark.filterwarnings("ignore:.* is the plug-in's")


@pytest.fixture(autouse=True)
def forget_plug_ins(workdir, monkeypatch):
    """Calling it makes the process like a new one."""
    catalog.all_methods()
    built_in = {key: entry for key, entry in catalog._entries.items() if not entry.is_plug_in}

    def forget():
        monkeypatch.setattr(catalog, "_entries", dict(built_in))
        monkeypatch.setattr(plugins, "_METHODS", {})

    forget()
    Path("mine.py").write_text(SHIFTED.format(name="linear", shift=1))
    Path("other.py").write_text(SHIFTED.format(name="linear", shift=2))
    return forget


def means(model):
    return model.predict(pd.read_csv("table.csv").head())["mean"].tolist()


def fitted(**flags):
    return sweep.fit("linear", "table.csv", **QUICK, **flags)


def test_a_file_wins_in_the_calls_that_name_it_and_each_model_keeps_its_code(forget_plug_ins):
    ours = fitted()
    with pytest.warns(UserWarning, match=r"linear is the plug-in's \(.*mine.py\), in place of the built-in"):
        theirs = fitted(plugin="mine.py")
    assert means(fitted()) == means(ours) != means(theirs)
    assert means(fitted(plugin="other.py")) != means(fitted(plugin="mine.py")) == means(theirs)
    for name, model in (("ours", ours), ("theirs", theirs)):
        model.save(name)
        assert means(sweep.load_model(name)) == means(model)
    forget_plug_ins()
    with pytest.raises(sweep.InputError, match=r"not from the built-in method.*--plugin"):
        sweep.load_model("theirs")


def test_a_logged_model_brings_its_plug_in_and_changes_no_other_model(forget_plug_ins):
    import mlflow.pyfunc

    models = {"theirs": fitted(plugin="mine.py"), "ours": fitted()}
    Path("predictions.csv").write_text("mean,std\n0,1\n")
    for name, model in models.items():
        model.save(f"{name}/saved")
        save_pyfunc(Path(name, "saved"), Path("predictions.csv"), Path(name, "logged"))
    forget_plug_ins()
    for name, model in models.items():
        assert means(mlflow.pyfunc.load_model(f"{name}/logged")) == means(model)
    assert means(fitted()) == means(models["ours"])


def test_the_plan_and_spaces_give_notice(cli):
    launch = ("launch", "--data", "table.csv", "--target", "y", "--dry-run", "--method")
    for command in ((*launch, "linear"), (*launch, "all"), (*launch, "auto"), ("spaces",)):
        status, *printed = cli(*command, "--plugin", "mine.py")
        assert (status, "".join(printed).count("linear is the plug-in's")) == (0, 1)
        assert "is the plug-in's" not in "".join(cli(*command)[1:])


def test_the_report_and_mlflow_mark_it(inline_sweep):
    from mlflow import MlflowClient

    inline_sweep(method="linear,mve", plugin="mine.py", trials=1, epochs=1)
    assert Path("out/report.html").read_text().count("not the built-in one") == 1
    client = MlflowClient("sqlite:///mlflow.db")
    runs = client.search_runs([item.experiment_id for item in client.search_experiments()])
    [tags] = [run.data.tags for run in runs if "hides_built_in" in run.data.tags]
    assert (tags["parent_of"], "not the built-in one" in tags["mlflow.note.content"]) == ("linear", True)


def test_auto_and_the_portfolio_impose_nothing_on_a_plug_in():
    Path("trees.py").write_text(SHIFTED.format(name="boosting", shift=1))
    options = LaunchOptions.from_keywords({"data": "table.csv", "target": "y", "plugin": "trees.py"})
    space = draft_plan(options.completed()).spaces["boosting"]
    assert (space.entry.is_plug_in, space.ranges, portfolio(space.entry)) == (True, {}, [])


def test_a_class_may_inherit_from_a_built_in_that_is_hidden():
    Path("heir.py").write_text(SHIFTED.format(name="heir", shift=0))
    heir = sweep.fit("heir", "table.csv", plugin=["mine.py", "heir.py"], **QUICK)
    assert means(heir) == means(fitted())


def test_two_plug_ins_cannot_define_one_method():
    with pytest.raises(sweep.InputError, match=r"mine\.py and other\.py both define the method linear"):
        fitted(plugin=["mine.py", "other.py"])
    methods = {name: {"method": "linear", "plugin": f"{name}.py"} for name in ("mine", "other")}
    with pytest.raises(sweep.InputError, match="both define"):
        sweep.run_study({"data": ["table.csv"], "methods": methods, **QUICK}, dry_run=True)
    assert means(fitted(plugin=["mine.py", "./mine.py"])) == means(fitted(plugin="mine.py"))


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [(["mine.py"], [], "came from a --plugin"), ([], ["mine.py"], "was the built-in method")],
)
def test_a_folder_resumes_only_with_the_method_that_began_it(
    first, then, message, inline_sweep, without_report, monkeypatch
):
    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    folder = inline_sweep(method="linear", plugin=first, trials=1, out=None).folder
    for method in ("linear", "mve"):
        with pytest.raises(sweep.InputError, match=f"linear {message}"):
            inline_sweep(method=method, plugin=then, out=folder)
    assert inline_sweep(method="linear", plugin=then, out=None, dry_run=True).folder != folder
    assert inline_sweep(method="linear", plugin=first, out=None, dry_run=True).folder == folder


def test_a_study_compares_a_plug_in_with_its_namesake(cli, inline_sweep, without_report):
    methods = {"linear": {}, "mine": {"method": "linear", "plugin": "mine.py"}}
    study = {"data": {"table": "table.csv"}, "methods": methods, "trials": 1, "max_concurrent": 1, **QUICK}
    Path("study.yaml").write_text(json.dumps(study))
    status, _, said = cli("study", "study.yaml", "--out", "out")
    assert (status, "linear is the plug-in's" in said) == (0, True)
    ours, theirs = (
        pd.read_csv(f"out/table/{name}/trials.csv").val_rmse[0] for name in ("seed-0", "seed-0-mine")
    )
    assert theirs > 1.5 * ours


def test_what_format_1_stored_of_the_manuals_mdn_needs_it_and_predicts_the_same(
    inline_sweep, without_report, monkeypatch
):
    """The archive holds the example as it was released, a sweep of it, and the model that MLflow logged."""
    import mlflow.pyfunc

    monkeypatch.setattr("sweep.results.tracker.Tracker._deliver", lambda tracker, last_round: None)
    shutil.unpack_archive(Path(__file__).parents[1] / "stored/format-1-plug-in.tar.xz", filter="data")
    flags = json.loads(Path("flags.json").read_text()) | {"folds": None, "trials": 2}
    with pytest.raises(sweep.InputError, match="--plugin"):
        sweep.load_model("out", "mdn")
    with pytest.raises(sweep.InputError, match="--plugin"):
        mlflow.pyfunc.load_model("logged")
    with pytest.raises(sweep.InputError, match="mdn came from a --plugin"):
        inline_sweep(**flags | {"plugin": []})
    plugins.load_plugins(["mdn.py"])
    columns = ["mean", "std", "lower", "upper"]
    for method in ("mdn", "stack"):
        then = pd.read_csv(f"out/{method}/predictions.csv").query("split == 'test'").set_index("row")
        now = sweep.load_model("out", method).predict(pd.read_csv("table.csv").iloc[then.index])
        np.testing.assert_allclose(now[columns], then[columns], rtol=1e-4)
    assert means(mlflow.pyfunc.load_model("logged")) == means(sweep.load_model("out", "mdn"))
    assert inline_sweep(**flags).summary["methods"]["mdn"]["trials"]["complete"] == 2
    assert inline_sweep(**flags, dry_run=True).folder == Path("out")
