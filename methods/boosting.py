"""Gradient-boosted trees with a predictive spread, on LightGBM.

Each member is fitted with one fold of the training rows held out. It has a booster for the likelihood's
location, and a classifier for each bound with a mass. The dispersion is boosted on the likelihood of the
out-of-fold predictions. The members' disagreement is the epistemic part.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from lightgbm import Booster, Dataset
from numpy.typing import NDArray
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.label_noise import relative_weights
from methods.core.likelihood import Gaussian, LocationScale, minimise
from methods.core.likelihood_families import Bounded, HeavyTailed, likelihood_for
from methods.core.method import Method, State
from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.bounded import Beta, Gamma, LogNormal, NegativeBinomial
from methods.core.predictive.normal import Normal
from methods.core.rows import Rows, TrialData
from methods.core.thinning import evenly_spaced
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.boosting import BoostingConfig
from search_spaces.space import Shape

Index = NDArray[np.intp]
# From scores and which are held out, both [boosters, rows], to the held-out loss and the natural gradients.
Evaluate = Callable[[Tensor, Tensor], tuple[float, Tensor]]

_PATIENCE = 40
# With fewer rows a tree sees them all, as its bag might be empty.
_FEWEST_IN_BAG = 10
_FEWEST_IN_GROUP = 10
# Of the time that is left. The rest is for the later boosters, and for predicting with them all.
_SHARE_OF_TIME = 0.4
# The stored names of the classifiers for the lower and the upper bound.
_GATES = ("at_low", "at_high")
# In rows. A few skewed targets say little of their mean, so a small leaf's value is drawn towards 0.
_SHRUNK = {"lambda_l2": 30.0}
_OBJECTIVES: dict[type, dict[str, Any]] = {
    Gamma: {"objective": "gamma"} | _SHRUNK,
    LogNormal: {"objective": "l2"},
    Beta: {"objective": "cross_entropy"},
    # Between a Poisson's variance and a gamma's.
    NegativeBinomial: {"objective": "tweedie", "tweedie_variance_power": 1.25} | _SHRUNK,
}
# Of a logarithm or a logit. Newton's step for a leaf of tiny targets would have no limit.
_LINK_STEP = {"max_delta_step": 2.0}
_LINK_REACH = 30.0
# A row tells a classifier little, so its trees are smoother and their leaves larger.
_GATE_TREES, _GATE_LEAF_FACTOR = {"objective": "binary", "extra_trees": True} | _LINK_STEP, 4
# As a share of the mean. LightGBM refuses labels that are all 0.
_LEAST_LABEL = 1e-12
# A dispersion's gradients are very noisy, so its trees are small and their leaves large.
_NOISE_TREES = {
    "num_leaves": 6,
    "min_data_in_leaf": 25,
    "learning_rate": 0.05,
    "extra_trees": True,
    "max_delta_step": 1.0,
}
_NOISE_BOOSTERS = 3
# More would add little to such small trees, and would be most of a long table's memory.
_MOST_NOISE_ROWS = 100_000
# Of a Gaussian's log variance. It stands for every likelihood's.
_FISHER_INFORMATION = 0.5
_LEAST_NOISE_SHARE = 0.25
_COMPARED_ROWS = 512


def _folds(rows: Rows, count: int, seed: int) -> Index:
    """Each row's fold, from 0, in whole groups."""
    groups = rows.groups if rows.groups is not None and np.ptp(rows.groups) else np.arange(len(rows))
    numbers = np.unique(groups, return_inverse=True)[1]
    return np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers] % count


def _table(rows: Rows, parameters: dict[str, Any], coded: Sequence[int]) -> Dataset:
    """The one place where training rows enter LightGBM. A noise booster's have one more last feature."""
    weight = None if rows.weight is None else rows.weight / rows.weight.mean()
    return Dataset(
        rows.x, rows.y, weight=weight, categorical_feature=list(coded), params=parameters
    ).construct()


def _scores(boosters: Sequence[Booster], x: NDArray[Any]) -> Column:
    """Before any link, [boosters, rows]."""
    options: dict[str, Any] = {"raw_score": True, "num_threads": torch.get_num_threads()}
    return np.stack([np.asarray(booster.predict(x, **options)) for booster in boosters])


def _training_scores(booster: Booster) -> Column:
    """LightGBM keeps them up to date, and shows them only to a metric."""
    seen = []

    def metric(scores: Column, _: Dataset) -> list[Any]:
        seen.append(scores)
        return []

    booster.eval_train(metric)
    return seen[0]


def _grown(boosters: list[Booster], grow: Callable[[], float], most: int, deadline: float) -> list[Booster]:
    """Copies that end at the best tree. `grow` adds one to each booster, and gives the held-out loss."""
    best, best_loss = 1, np.inf
    ends = time.time() + _SHARE_OF_TIME * (deadline - time.time())
    for trees in range(1, most + 1):
        loss = grow()
        if loss < best_loss:
            best, best_loss = trees, loss
        if trees - best >= _PATIENCE or time.time() > ends:
            break
    return [Booster(model_str=booster.model_to_string(best)) for booster in boosters]


class Boosting(Method[BoostingConfig]):
    def __init__(self, config: BoostingConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = likelihood_for(config, shape.target)
        self.boosters: dict[str, list[Booster]] = {kind: [] for kind in ("mean", "noise", *_GATES)}
        # The squared dispersion, over what the noise boosters give.
        self.noise_share: Tensor = nn.Buffer(torch.ones(()))
        # These serve `fit` alone.
        self._coded: tuple[int, ...] = ()
        self._deadline = math.inf

    @property
    def _gates(self) -> dict[int, str]:
        return {end: _GATES[end] for end in self.output.gated} if isinstance(self.output, Bounded) else {}

    def _settings(self, rows: Rows, changes: dict[str, Any]) -> dict[str, Any]:
        config = self.config
        return {
            "learning_rate": config.shrinkage,
            "num_leaves": config.leaves,
            "min_data_in_leaf": config.leaf_rows,
            "min_data_in_bin": 1,
            "feature_fraction_bynode": config.feature_fraction,
            "bagging_fraction": config.row_fraction,
            "bagging_freq": int(len(rows) * config.row_fraction >= _FEWEST_IN_BAG),
            "extra_trees": config.random_splits,
            # Its defaults, of 100 and 10, would leave a small table's labels unused.
            "min_data_per_group": _FEWEST_IN_GROUP,
            "cat_smooth": _FEWEST_IN_GROUP,
            "feature_pre_filter": False,
            "seed": self.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        } | changes

    def _boost(self, rows: Rows, folds: Index, members: int, objective: dict[str, Any]) -> list[Booster]:
        """A booster for each fold, fitted to the rows outside it."""
        settings = self._settings(rows, objective)
        table = _table(rows, settings, self._coded)
        boosters, shares = [], []
        for fold in range(members):
            held = folds == fold
            # A few rows between the bounds may all be in one fold.
            booster = Booster(settings, table.subset(np.flatnonzero(~held | held.all()).tolist()))
            if held.any():
                booster.add_valid(table.subset(np.flatnonzero(held).tolist()), "held")
            boosters.append(booster)
            shares.append(np.average(held, weights=rows.weight))

        def grow() -> float:
            for booster in boosters:
                booster.update()
            pairs = zip(boosters, shares, strict=True)
            return sum(share * booster.eval_valid()[0][2] for booster, share in pairs if share)

        return _grown(boosters, grow, self.config.trees, self._deadline)

    def _boost_on_loss(
        self, rows: Rows, folds: Index, changes: dict[str, Any], evaluate: Evaluate
    ) -> list[Booster]:
        """As `_boost`, for a loss of our own. Each booster sees all rows, but its fold's have no gradient."""
        settings = self._settings(rows, changes | {"objective": "none", "metric": "none"})
        table = _table(replace(rows, weight=None), settings, self._coded)
        held = torch.tensor(folds) == torch.arange(folds.max() + 1)[:, None]
        boosters = [Booster(settings, table) for _ in held]
        hessians = (relative_weights(Batch.of(rows, "cpu", torch.float64)) * ~held).numpy()

        def at_present() -> tuple[float, Column]:
            scores = torch.tensor(np.stack([*map(_training_scores, boosters)]), requires_grad=True)
            loss, gradients = evaluate(scores, held)
            return loss, (gradients * ~held).numpy()

        gradients = at_present()[1]

        def grow() -> float:
            nonlocal gradients
            for booster, *step in zip(boosters, gradients, hessians, strict=True):
                booster.update(fobj=lambda *_, step=step: step)
            loss, gradients = at_present()
            return loss

        return _grown(boosters, grow, self.config.trees, self._deadline)

    def _weighted_nll(self, rows: Rows) -> Callable[[Tensor, Tensor], Tensor]:
        """Of a location and a log dispersion, each [..., rows]. The rows are between a hurdle's bounds."""
        batch = Batch.of(rows, "cpu", torch.float64)
        weight, gates = relative_weights(batch), [torch.zeros_like(batch.y) for _ in self._gates]

        def nll(location: Tensor, log_dispersion: Tensor) -> Tensor:
            outputs = self.output.outputs_for(location, log_dispersion.exp(), gates)
            return weight * self.output.nll(outputs, batch)

        return nll

    def _boost_location(self, rows: Rows, folds: Index, members: int) -> list[Booster]:
        output = self.output
        if isinstance(output, Bounded):
            labels = output.body_values(torch.tensor(rows.y)).numpy()
            if output.body is not Beta:
                labels = np.maximum(labels / output.link.mean, _LEAST_LABEL)
            labelled = replace(rows, y=np.log(labels) if output.body is LogNormal else labels)
            return self._boost(labelled, folds, members, _OBJECTIVES[output.body] | _LINK_STEP)
        assert isinstance(output, LocationScale)
        if not (output.edges or rows.y_std is not None or isinstance(output, HeavyTailed)):
            return self._boost(rows, folds, members, {"objective": "l2"})
        nll, log_scale = self._weighted_nll(rows), torch.zeros((), dtype=torch.float64, requires_grad=True)
        least_label_variance = 0.0 if rows.y_std is None else float(rows.y_std.min() ** 2)

        def evaluate(scores: Tensor, held: Tensor) -> tuple[float, Tensor]:
            """One scale for all rows follows the held-out errors as they shrink."""
            losses = nll(scores, log_scale)
            variance = (2 * log_scale.detach()).exp() + least_label_variance
            (gradients,) = torch.autograd.grad(losses.sum(), scores, retain_graph=True)
            held_loss = losses[held].mean()
            log_scale.detach().sub_(torch.autograd.grad(held_loss, log_scale)[0].clamp(-1, 1) / 2)
            return held_loss.item(), variance * gradients

        return self._boost_on_loss(rows, folds, {}, evaluate)

    def _location(self, scores: Tensor) -> Tensor:
        """What the scores of `_boost_location` stand for."""
        if not isinstance(self.output, Bounded):
            return scores
        scores = scores.clamp(-_LINK_REACH, _LINK_REACH)
        return scores.sigmoid() if self.output.body is Beta else self.output.link.mean * scores.exp()

    def _boost_dispersion(self, rows: Rows, out_of_fold: Column) -> list[Booster]:
        """One value for all rows, with the likelihood's shape, and then trees for the log of its square."""
        nll = partial(self._weighted_nll(rows), self._location(torch.tensor(out_of_fold)))
        level = torch.zeros((), dtype=torch.float64, requires_grad=True)
        minimise(lambda: nll(level).mean(), [level, *self.output.shape_parameters])
        self.noise_share.fill_((2 * level.detach()).exp())

        def evaluate(scores: Tensor, held: Tensor) -> tuple[float, Tensor]:
            losses = nll(level.detach() + scores / 2)
            return losses[held].sum().item(), torch.autograd.grad(losses.sum(), scores)[
                0
            ] / _FISHER_INFORMATION

        widened = replace(rows, x=np.column_stack([rows.x, out_of_fold]))
        return self._boost_on_loss(widened, _folds(rows, _NOISE_BOOSTERS, self.seed), _NOISE_TREES, evaluate)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.to("cpu", torch.float64)
        self._coded, self._deadline = data.layout.coded if data.layout else (), trainer.plan.deadline
        rows, folds = data.train, _folds(data.train, self.config.members, self.seed)
        members = folds.max() + 1
        for end, name in self._gates.items():
            assert isinstance(self.output, Bounded)
            is_at = self.output.is_at(end, torch.tensor(rows.y)).numpy()
            objective = _GATE_TREES | {"min_data_in_leaf": _GATE_LEAF_FACTOR * self.config.leaf_rows}
            self.boosters[name] = self._boost(replace(rows, y=is_at.astype(float)), folds, members, objective)
            # The rest is fitted to the rows that are left, if there are any.
            if not is_at.all():
                rows, folds = rows.take(~is_at), folds[~is_at]
        self.boosters["mean"] = self._boost_location(rows, folds, members)
        some = evenly_spaced(len(rows), _MOST_NOISE_ROWS)
        rows, folds = rows.take(some), folds[some]
        out_of_fold = np.empty_like(rows.y)
        for fold in np.unique(folds):
            out_of_fold[folds == fold] = _scores([self.boosters["mean"][fold]], rows.x[folds == fold])[0]
        self.boosters["noise"] = self._boost_dispersion(rows, out_of_fold)
        # A member's error already holds the members' disagreement, which must not count twice.
        with torch.no_grad():
            parts = self.predict(Batch.of(data.val, "cpu", torch.float64).at_most(_COMPARED_ROWS).x).parts
            share = 1 - parts["epistemic_variance"].mean() / parts["aleatoric_variance"].mean()
        self.noise_share *= share.clamp_min(_LEAST_NOISE_SHARE)

    def predict(self, x: Tensor) -> Predictive:
        features = x.numpy(force=True)
        scores = _scores(self.boosters["mean"], features)
        noise = np.exp(_scores(self.boosters["noise"], np.column_stack([features, scores.mean(0)]))).mean(0)
        location, squared_dispersion = (
            self._location(x.new_tensor(scores)),
            self.noise_share * x.new_tensor(noise),
        )
        if isinstance(self.output, Gaussian):
            return Normal(
                location.mean(0), epistemic=location.var(0, correction=0), aleatoric=squared_dispersion
            )
        gates = [x.new_tensor(_scores(self.boosters[name], features)) for name in self._gates.values()]
        return self.output.mixture(self.output.outputs_for(location, squared_dispersion.sqrt(), gates))

    def export_state(self) -> State:
        """Boosters are stored as the bytes of LightGBM's own text format."""
        return super().export_state() | {
            f"{kind}.{number:03d}": np.frombuffer(booster.model_to_string().encode(), np.uint8).copy()
            for kind, boosters in self.boosters.items()
            for number, booster in enumerate(boosters)
        }

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        # A model of format 1 has no tensors of a likelihood.
        super().import_state({name: state.get(name, value) for name, value in self.state_dict().items()})
        for kind in self.boosters:
            texts = (
                state[name].cpu().numpy().tobytes().decode()
                for name in sorted(state)
                if name.startswith(f"{kind}.")
            )
            self.boosters[kind] = [Booster(model_str=text) for text in texts]


trainable = make_trainable(Boosting, BoostingConfig)
