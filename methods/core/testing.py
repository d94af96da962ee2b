"""The contract that every method keeps, as tests to inherit.

class TestMve(MethodContract):
    name = "mve"
"""

import functools
import math
import pickle
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pytest
import torch

from methods.core.columns import prediction_columns, scored_columns
from methods.core.method import Method
from methods.core.metrics import Column, summarise
from methods.core.plan import Outcome, TrialPlan
from methods.core.rows import Rows, TrialData
from methods.core.training import Trainer
from methods.running.fitting import fit
from methods.running.predicting import tabulate
from methods.running.trainable import method_class
from methods.running.trial import run_trial
from search_spaces.catalog import Entry, all_methods
from search_spaces.space import Choices, Config, Search, Shape
from search_spaces.target import TargetScale

CPU = torch.device("cpu")
_SLIGHT_STD = 0.02


def as_rows(x: Column, x_std: Column | None = None, dtype: type = np.float64) -> Rows:
    """Rows with no target. `x` and `x_std` are [rows, features], or [rows] for one feature."""
    matrices: Any = [
        None if values is None else np.column_stack([values]).astype(dtype) for values in (x, x_std)
    ]
    return Rows(matrices[0], x_std=matrices[1])


def as_trial_data(x: Column, y: Column, val_fraction: float = 0.2, x_std: Column | None = None) -> TrialData:
    """The first rows train and the last validate. The target is standardised; `x` is left as it is."""
    cut = len(y) - round(val_fraction * len(y))
    scale = TargetScale.fit(y[:cut])
    rows = replace(as_rows(x, x_std, np.float32), y=scale.standardise(y))
    noisy = () if x_std is None else tuple(np.flatnonzero(x_std.reshape(len(y), -1).any(0)).tolist())
    return TrialData(rows.take(np.arange(cut)), rows.take(np.arange(cut, len(y))), scale, noisy=noisy)


def suited_to(name: str, data: TrialData) -> TrialData:
    """A method that needs input stds gets a slight one, on the first feature."""
    if data.noisy or all_methods()[name].config.input_std != "required":
        return data

    def with_std(rows: Rows) -> Rows:
        std = np.zeros_like(rows.x)
        std[:, 0] = _SLIGHT_STD
        return replace(rows, x_std=std)

    return replace(data, train=with_std(data.train), val=with_std(data.val), noisy=(0,))


@dataclass(frozen=True)
class KnownProblem:
    """Rows drawn around a known mean, with Gaussian noise of a known std."""

    x: Column
    y: Column
    mean: Column
    std: Column

    @classmethod
    def draw(cls, rows: int, seed: int, curvature: float = 1) -> "KnownProblem":
        """With no `curvature` the mean is linear. The features and the noise do not depend on it."""
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1.7, 1.7, (rows, 3))
        curved = np.sin(1.5 * x[:, 0]) + 0.5 * x[:, 1] ** 2
        mean = 100 + 10 * (curvature * curved + (1 - curvature) * x[:, 0])
        std = 3 + 0.5 * x[:, 0]
        return cls(x, mean + std * rng.standard_normal(rows), mean, std)


@dataclass(frozen=True)
class Fitted:
    method: Method
    scale: TargetScale

    def predict(self, x: Column | Rows, level: float = 0.9, x_std: Column | None = None) -> dict[str, Column]:
        """The prediction columns, in the target's units."""
        rows = x if isinstance(x, Rows) else as_rows(x, x_std)
        return tabulate(self.method, rows, self.scale, lambda p, _: prediction_columns(p, level))

    def score(self, x: Column | Rows, y: Column, x_std: Column | None = None) -> dict[str, Any]:
        rows = x if isinstance(x, Rows) else as_rows(x, x_std)
        return summarise(tabulate(self.method, rows, self.scale, lambda p, some: scored_columns(p, y[some])))


def fit_method(name: str, data: TrialData, epochs: int, seed: int = 0, **pins: Any) -> Fitted:
    """One trial of the defaults with `pins`, without Ray."""
    trainer = Trainer(TrialPlan(seed=seed, epochs=epochs), len(data.train))
    method, _ = fit(method_class(name), all_methods()[name].config(**pins), suited_to(name, data), trainer)
    return Fitted(method, data.target_scale)


def _value_at(search: Search, position: float) -> Any:
    if isinstance(search, Choices):
        return search.values[min(int(position * len(search.values)), len(search.values) - 1)]
    low, high = search.low, search.high
    value = low * (high / low) ** position if search.log else low + position * (high - low)
    return round(value) if search.integer else search.nearest(value)


def sample_configs(name: str, shape: Shape, count: int, corners: bool = False) -> list[Config]:
    """Seeded points of the space that can run. The first two `corners` are its lowest and highest."""
    config_class, rng = all_methods()[name].config, np.random.default_rng(0)
    space = config_class.hyperparameters()
    positions = rng.random((1000, len(space)))
    if corners:
        positions = positions.round()
        positions[0], positions[1] = 0, 1
    configs = (
        config_class(
            **{key: _value_at(space[key].search, float(at)) for key, at in zip(space, row, strict=True)}
        )
        for row in positions
    )
    feasible = (config for config in configs if config.constraint_violation(shape) is None)
    return [next(feasible) for _ in range(count)]


@functools.cache
def _best_of_three(entry: Entry, epochs: int, curvature: float) -> Fitted:
    name = entry.name
    problem = KnownProblem.draw(1500, 0, curvature)
    data = suited_to(name, as_trial_data(problem.x, problem.y))
    shape = data.shape
    finished: list[tuple[float, Config, Outcome]] = []
    for config in [all_methods()[name].config(), *sample_configs(name, shape, 2)]:
        plan = TrialPlan(
            epochs=epochs, pruning_thresholds=finished[0][2].history.rung_scores if finished else {}
        )
        outcome = run_trial(method_class(name), config, data, plan, CPU)
        assert outcome.state != "failed", outcome.error
        score = outcome.val.get("crps")
        if score is not None:
            finished.append((score, config, outcome))
    _, config, outcome = min(finished, key=lambda trial: trial[0])
    assert outcome.models
    method = method_class(name).restore(config, shape, 0, outcome.models[0].state)
    return Fitted(method, data.target_scale)


def _assert_same(first: dict[str, Column], second: dict[str, Column]) -> None:
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], rtol=1e-7, atol=1e-7, err_msg=name)


class MethodContract:
    name: ClassVar[str]
    # Far fewer than a sweep's default, to keep the tests quick.
    epochs: ClassVar[int] = 40
    # 0 for a method that can fit only a linear mean.
    curvature: ClassVar[float] = 1

    unseen = KnownProblem.draw(2000, seed=1)
    small = as_trial_data(unseen.x[:250], unseen.y[:250])

    @property
    def fitted(self) -> Fitted:
        return _best_of_three(all_methods()[self.name], self.epochs, self.curvature)

    @property
    def spread(self) -> str:
        return all_methods()[self.name].spread

    def test_three_trials_come_near_the_best_possible(self) -> None:
        unseen = KnownProblem.draw(2000, 1, self.curvature)
        scores = self.fitted.score(unseen.x, unseen.y)
        assert scores["rmse"] < 1.15 * np.sqrt(np.mean((unseen.y - unseen.mean) ** 2))
        if self.spread == "total":
            assert scores["crps"] < 1.15 * unseen.std.mean() / math.sqrt(math.pi)
            assert 0.84 <= scores["coverage"] <= 0.96
            lacking = [name for name, score in scores.items() if score is None]
            assert lacking == ([] if all_methods()[self.name].has_density else ["nll"])

    def test_the_restored_model_predicts_what_the_trained_one_does(self) -> None:
        data, kind = suited_to(self.name, self.small), method_class(self.name)
        trained = kind.build(all_methods()[self.name].config(), data.shape, seed=3)
        trained.fit(data, Trainer(TrialPlan(seed=3, epochs=4), len(data.train)))
        state = trained.export_state()
        assert all(value.dtype != object for value in state.values())
        restored = kind.restore(trained.config, data.shape, trained.seed, state)
        trained.double().eval().derive_from_state()
        first, second = Fitted(trained, data.target_scale), Fitted(restored, data.target_scale)
        _assert_same(first.predict(data.val), second.predict(data.val))

    def test_it_can_be_pickled_as_scikit_learn_users_do(self) -> None:
        x = self.unseen.x[:20]
        _assert_same(pickle.loads(pickle.dumps(self.fitted)).predict(x), self.fitted.predict(x))

    def test_row_order_and_batch_size_change_nothing(self) -> None:
        x = self.unseen.x[:600]
        whole = self.fitted.predict(x)
        for rows in (np.arange(600)[::-7], np.array([599]), np.array([3, 3])):
            _assert_same(self.fitted.predict(x[rows]), {name: values[rows] for name, values in whole.items()})

    def test_parts_add_up_and_intervals_nest_even_far_from_the_data(self) -> None:
        x = np.concatenate([self.unseen.x[:50], 30 * self.unseen.x[:50]])
        wide, narrow = self.fitted.predict(x, 0.9), self.fitted.predict(x, 0.5)
        assert all(np.isfinite(values).all() for values in wide.values())
        assert ("std" in wide) == (self.spread != "none")
        if "std" in wide:
            bounds = np.stack([wide["lower"], narrow["lower"], narrow["upper"], wide["upper"]])
            assert (np.diff(bounds, axis=0) >= 0).all()
        parts = [wide[name] for name in wide if name.endswith("_std")]
        if parts:
            np.testing.assert_allclose(np.square(parts).sum(0), wide["std"] ** 2, rtol=1e-9)

    def test_a_seed_repeats_a_trial_whatever_ran_before(self) -> None:
        x = self.unseen.x[:20]
        first = fit_method(self.name, self.small, 2, seed=7).predict(x)
        assert np.isfinite(fit_method(self.name, self.small, 1, seed=8).predict(x)["mean"]).all()
        _assert_same(fit_method(self.name, self.small, 2, seed=7).predict(x), first)

    def test_the_space_and_its_corners_run_on_repeated_rows_and_a_constant_column(self) -> None:
        x, y = np.tile(self.unseen.x[:60], (4, 1)), self.unseen.y[:240]
        x[:, 2] = 0
        data = suited_to(self.name, as_trial_data(x, y))
        shape = data.shape
        for config in [
            *sample_configs(self.name, shape, 5, corners=True),
            *sample_configs(self.name, shape, 3),
        ]:
            outcome = run_trial(method_class(self.name), config, data, TrialPlan(epochs=3), CPU)
            assert outcome.state == "complete", f"{config}: {outcome.error}"

    @pytest.mark.gpu
    @pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
    def test_a_model_from_a_gpu_scores_the_same_on_a_cpu(self) -> None:
        config, data = all_methods()[self.name].config(), suited_to(self.name, self.small)
        outcome = run_trial(
            method_class(self.name), config, data, TrialPlan(epochs=5), torch.device("cuda:0")
        )
        assert outcome.models, outcome.error
        method = method_class(self.name).restore(config, data.shape, 0, outcome.models[0].state)
        y = data.target_scale.to_units(data.val.y)
        scores = Fitted(method, data.target_scale).score(data.val, y)
        assert scores["crps"] == pytest.approx(outcome.val["crps"], rel=1e-5)
