from dataclasses import replace

import numpy as np
import pytest

from methods.core.monitor import Monitor
from methods.core.testing import KnownProblem, MethodContract, as_trial_data, fit_method
from methods.parts.held_out_rows import hold_out

DATA = MethodContract.small


@pytest.mark.parametrize("name", ["der", "laplace"])
def test_validation_targets_fit_nothing_but_the_choice_of_an_epoch(name, monkeypatch):
    monkeypatch.setattr(Monitor, "restore_best", lambda monitor: None)
    other = replace(DATA, val=replace(DATA.val, y=DATA.val.y + 5))
    first, second = (fit_method(name, data, 5).method.export_state() for data in (DATA, other))
    np.testing.assert_equal(first, second)


@pytest.mark.parametrize("name", ["der", "laplace"])
def test_raw_intervals_cover_though_the_network_learns_its_rows_by_heart(name, monkeypatch):
    monkeypatch.setattr(Monitor, "restore_best", lambda monitor: None)
    problem, rng = KnownProblem.draw(1500, 0), np.random.default_rng(0)
    x, y = np.column_stack([problem.x, rng.normal(size=(1500, 10))]), problem.y
    fitted = fit_method(name, as_trial_data(x[:500], y[:500]), 60)
    assert fitted.score(x[:400], y[:400])["rmse"] < 0.7 * fitted.score(x[500:], y[500:])["rmse"]
    assert 0.84 <= fitted.score(x[500:], y[500:])["coverage"] <= 0.96


@pytest.mark.parametrize("field", ["groups", "times"])
def test_groups_and_stretches_of_time_are_held_out_whole(field):
    # 100 rows make ten stretches of ten.
    values = np.arange(100) // 10 if field == "groups" else np.arange(100.0)
    rows = replace(DATA.train.take(slice(100)), y=np.arange(100) // 10, **{field: values})
    rest, held_out = hold_out(replace(DATA, train=rows), seed=0)
    assert (len(rest.train), len(held_out)) == (80, 20)
    assert not set(rest.train.y) & set(held_out.y)


def test_a_group_that_holds_most_rows_always_trains():
    rows = replace(DATA.train.take(slice(100)), groups=(np.arange(100) // 5 - 16).clip(0))
    for seed in range(10):
        rest, _ = hold_out(replace(DATA, train=rows), seed)
        assert (rest.train.groups == 0).sum() == 85
