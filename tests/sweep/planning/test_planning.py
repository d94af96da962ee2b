import json

import pytest

from search_spaces.catalog import all_methods
from search_spaces.space import Choices, Range
from sweep.planning.options import LaunchOptions, parse_duration
from sweep.planning.plan import draft_plan


def plan(table, **flags):
    return draft_plan(LaunchOptions.from_keywords({"data": table, "target": "y"} | flags).with_config_file())


def test_a_pin_reaches_each_method_that_has_it_and_a_methods_own_wins(table):
    spaces = plan(
        table, method="mve,bnn_vi", set=["bnn_vi.lr=0.5", "lr=1e-3", "beta=1000", "activation=ReLU"]
    ).spaces
    assert spaces["mve"].pins == {"lr": 0.001, "activation": "relu"}
    assert spaces["bnn_vi"].pins == {"lr": 0.5, "beta": 1000, "activation": "relu"}


def test_a_space_file_replaces_ranges_and_trial_0_stays_inside(table, tmp_path):
    path = tmp_path / "space.yaml"
    path.write_text("bnn_vi: {beta: {low: 50, high: 80}, layer_type: [flipout], lr: {low: 1e-3, high: 1e-1}}")
    space = plan(table, method="bnn_vi", space=path).spaces["bnn_vi"]
    assert space.ranges == {
        "beta": Range(50.0, 80.0),
        "layer_type": Choices("flipout"),
        "lr": Range(1e-3, 0.1, log=True),
    }
    assert not space.ranges["beta"].integer
    assert (space.first_trial()["beta"], space.first_trial()["layer_type"]) == (80, "flipout")


def test_flags_win_over_the_config_file(table, tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text(
        "method: [mve]\ntrials: 3\ntime-budget: 90\nNo_Early_Stopping: true\nset: {mve.lr: 1e-3, width: 8}"
    )
    found = plan(table, config=path, trials=5, set="lr=0.02")
    assert (found.trials, found.seconds, found.options.no_early_stopping) == (5, 90, True)
    assert found.spaces["mve"].pins == {"lr": 0.02, "width": 8}


def test_all_skips_a_method_that_cannot_take_a_pin(table):
    assert "backbone" in plan(table, method="all", set="backbone=mlp").skipped["due"]


def test_all_skips_what_cannot_run_and_says_why():
    found = draft_plan(LaunchOptions(method=["all"], metric=["nll"]))
    assert set(found.skipped) >= {"deterministic", "gp", "gplvm"}
    assert "svgp" in found.skipped["gp"]
    assert "--input-std" in found.skipped["gplvm"]
    assert len(found.spaces) == len(all_methods()) - len(found.skipped) > 20


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("10m", 600), ("1h30m", 5400), ("1.5 Hours", 5400), ("2 min", 120)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_spaces_gives_the_documented_ranges_with_sources(cli):
    spaces = json.loads(cli("spaces", "--json")[1])
    assert spaces["bnn_vi"]["beta"].items() >= {"low": 100, "high": 500, "log": False, "default": 300}.items()
    assert spaces["deep_ensemble"]["ensemble_size"].items() >= {"low": 5, "high": 20, "default": 5}.items()
    assert spaces["mc_dropout"]["dropout_rate"].items() >= {"low": 0.01, "high": 0.5, "default": 0.2}.items()
    for item in (item for space in spaces.values() for item in space.values()):
        assert item["meaning"]
        assert item["source"]
        assert (
            item["default"] in item["choices"]
            if "choices" in item
            else item["low"] <= item["default"] <= item["high"]
        )
