"""One method's search: a portfolio and then Optuna's TPE, and the thresholds that prune weak trials."""

import bisect
import contextlib
import math
import warnings
import zlib
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState
from scipy import special

from search_spaces.portfolio import portfolio
from search_spaces.space import Choices, Search, Shape
from sweep.planning.ranges import MethodSpace
from sweep.results.ledger import Trial
from sweep.results.summary import objective_losses
from sweep.tuning.trial_cost import CostModel

_RANDOM_TRIALS = 5
_TRIALS_BEFORE_PRUNING = 3
_ATTEMPTS = 60
# The share of the hyperparameters that a trial moves from the best trial's. Every fourth moves them all.
_MOVED_SHARE, _FREE_EVERY = 0.35, 4
# TPE's cost grows with its history, so a long one is cut to its best and its latest trials.
_MOST_HISTORY, _KEPT_BEST, _KEPT_LATEST = 150, 25, 75
# In a long search one more result tells TPE little, so a fit serves one more trial for each so many results.
_RESULTS_PER_SPARE, _MOST_SPARES = 25, 3
_CANDIDATES = 24


def _distribution(search: Search) -> BaseDistribution:
    if isinstance(search, Choices):
        return CategoricalDistribution(search.values)
    if search.integer:
        return IntDistribution(int(search.low), int(search.high), log=search.log)
    return FloatDistribution(search.low, search.high, log=search.log)


@contextlib.contextmanager
def _scipys_normal_cdf() -> Iterator[None]:
    """Optuna's own loops in Python, which is half of TPE's time. If it has moved, nothing is patched."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(ImportError, AttributeError):
            functions = {"_ndtr": special.ndtr, "_log_ndtr": special.log_ndtr}
            stack.enter_context(mock.patch.multiple("optuna.samplers._tpe._truncnorm", **functions))
        yield


class _Distributions(dict[str, BaseDistribution]):
    """Optuna copies each trial that it is given, and these never change."""

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Distributions":
        return _Distributions(self)


class _Tpe(optuna.samplers.TPESampler):
    """It is told the space. To infer that from every trial would take half of each suggestion's time.

    Attributes:
        spares: After a suggestion, more from the same fit. Each is the best of candidates of its own.
    """

    def __init__(self, space: dict[str, BaseDistribution], seed: int, spare_count: int) -> None:
        super().__init__(
            seed=seed,
            n_startup_trials=_RANDOM_TRIALS,
            n_ei_candidates=_CANDIDATES * (1 + spare_count),
            multivariate=True,
            # It keeps trials that run side by side apart.
            constant_liar=True,
        )
        self._space = dict(sorted(space.items()))
        self.spares: list[dict[str, Any]] = []

    def _compute_acquisition_func(self, samples: dict[str, np.ndarray], *fits: Any) -> np.ndarray:
        values = super()._compute_acquisition_func(samples, *fits)
        for start in range(_CANDIDATES, len(values), _CANDIDATES):
            own = values[start : start + _CANDIDATES]
            best = start + own.argmax()
            self.spares.append(
                {name: self._space[name].to_external_repr(float(samples[name][best])) for name in samples}
            )
            own[:] = -np.inf
        return values

    def infer_relative_search_space(self, study: Any, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return dict(self._space)


class MethodSearch:
    """Replaying the method's finished trials rebuilds all that it has learnt.

    Args:
        at_random: Neither the portfolio nor TPE.
        weighs_cost: Prefer quick configurations, because the budget is one of time.
        begun: The configurations of the trials that an earlier launch began.
    """

    def __init__(
        self,
        space: MethodSpace,
        shape: Shape,
        metrics: list[str],
        seed: int,
        at_random: bool,
        weighs_cost: bool = False,
        begun: Sequence[dict[str, Any]] = (),
    ) -> None:
        self._at_random = at_random
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._shape, self._metrics, self._seed = space, shape, metrics, seed
        distributions = {name: _distribution(search) for name, search in space.searches.items()}
        self._distributions = {name: item for name, item in distributions.items() if not item.single()}
        self._documented_defaults = space.entry.config().model_dump()
        self._begin_study([])
        self._best_config, self._best_loss = space.first_trial(), np.inf
        self._checkpoint_scores: dict[str, list[float]] = {}
        self._completed = 0
        searched = {name: space.searches[name] for name in self._distributions}
        self._costs = CostModel(searched) if weighs_cost and not at_random else None
        self._starts: list[dict[str, Any]] = []
        self._spares: list[dict[str, Any]] = []
        for config in map(
            space.near_first_trial, [] if at_random else [*space.starts, *portfolio(space.entry)]
        ):
            is_new = config not in (space.first_trial(), *self._starts, *begun)
            if is_new and self._is_allowed(config):
                self._starts.append(config)

    def _begin_study(self, history: list[FrozenTrial]) -> None:
        self._study = optuna.create_study(directions=["minimize"] * len(self._metrics))
        self._study.add_trials(history)
        self._history = history
        self._asked: dict[int, optuna.Trial] = {}

    def shape_of(self, config: dict[str, Any]) -> dict[str, Any]:
        """The searched hyperparameters on which a cohort's trials agree."""
        names = self._space.entry.config.shape_names()
        return {name: config.get(name) for name in self._distributions if name in names}

    @property
    def shape_count(self) -> float:
        searches = (self._space.searches[name] for name in self.shape_of({}))
        return math.prod(len(s.values) if isinstance(s, Choices) else s.high - s.low + 1 for s in searches)

    @property
    def varies_within_a_shape(self) -> bool:
        """Whether trials of one shape leave nothing untried for the sake of mere seeds."""
        return not self._distributions or len(self.shape_of({})) < len(self._distributions)

    def suggest(self, number: int, shape: dict[str, Any] | None = None) -> dict[str, Any]:
        """With a `shape`, the trial joins a cohort."""
        for waiting in (self._starts, self._spares) if number else ():
            for config in waiting:
                if shape is None or self.shape_of(config) == shape:
                    waiting.remove(config)
                    return config
        defaults = self._space.first_trial()
        for attempt in range(_ATTEMPTS if number else 0):
            # One seed for the whole study would repeat the first configurations after a resume.
            rng = np.random.default_rng(
                [self._seed, zlib.crc32(self._space.entry.name.encode()), number, attempt]
            )
            held = self._held(number, rng, shape or {})
            sampler = self._sampler(int(rng.integers(2**32)), attempt)
            with warnings.catch_warnings(action="ignore"), _scipys_normal_cdf():
                self._study.sampler = optuna.samplers.PartialFixedSampler(held, sampler)
                asked = self._study.ask(self._distributions)
            config = defaults | asked.params
            is_wanted = (
                attempt >= _ATTEMPTS // 6 or not self._distributions or self._is_worth_trying(config, rng)
            )
            if is_wanted and self._is_allowed(config):
                self._asked[number] = asked
                self._keep_spares(config, getattr(sampler, "spares", []), rng)
                return config
            self._study.tell(asked, state=TrialState.FAIL)
        return defaults

    def _is_allowed(self, config: dict[str, Any]) -> bool:
        return self._space.constraint_violation(config, self._shape) is None

    def _keep_spares(
        self, config: dict[str, Any], changes: list[dict[str, Any]], rng: np.random.Generator
    ) -> None:
        self._spares = []
        for spare in (config | change for change in changes):
            is_new = spare not in (config, *self._spares)
            if is_new and self._is_worth_trying(spare, rng) and self._is_allowed(spare):
                self._spares.append(spare)

    def _is_worth_trying(self, config: dict[str, Any], rng: np.random.Generator) -> bool:
        """Under a time budget, one that takes k times as long as the best passes with a chance of 1/k."""
        if config == self._best_config:
            return False
        return self._costs is None or rng.random() * self._costs.ratio(config, self._best_config) <= 1

    def _held(self, number: int, rng: np.random.Generator, shape: dict[str, Any]) -> dict[str, Any]:
        """The hyperparameters that stay at the best trial's values (Tolson and Shoemaker 2007).

        A point that moves ten of them at once nearly always gets one badly wrong.
        """
        fit_number = number // (1 + self._spare_count)
        if self._at_random or len(self._metrics) > 1 or fit_number % _FREE_EVERY == 0:
            return shape
        names = rng.permutation([name for name in self._distributions if name not in shape]).tolist()
        moved = max(2, round(_MOVED_SHARE * len(names)))
        searches, best = self._space.searches, self._best_config
        return {name: searches[name].nearest(best.get(name)) for name in names[moved:]} | shape

    def _sampler(self, seed: int, attempt: int) -> optuna.samplers.BaseSampler:
        # TPE keeps proposing near its favourite, so after a few violated constraints we look elsewhere.
        if self._at_random or attempt >= _ATTEMPTS // 6:
            return optuna.samplers.RandomSampler(seed)
        return _Tpe(self._distributions, seed, self._spare_count)

    @property
    def _spare_count(self) -> int:
        return min(len(self._history) // _RESULTS_PER_SPARE, _MOST_SPARES)

    def observe(self, trial: Trial) -> None:
        for key, score in trial.checkpoints.items():
            bisect.insort(self._checkpoint_scores.setdefault(key, []), score)
        self._completed += trial.state == "complete"
        if self._costs and trial.state == "complete":
            self._costs.observe(trial.config, trial.seconds)
        # TPE ignores failed entries, so this retires the placeholder; the result enters as on a resume.
        if asked := self._asked.pop(trial.number, None):
            self._study.tell(asked, state=TrialState.FAIL)
        result: dict[str, Any] = {"values": objective_losses(trial.val, self._metrics)}
        if trial.state == "complete" and result["values"][0] < self._best_loss:
            self._best_config, self._best_loss = trial.config, result["values"][0]
            # They lie around the former best.
            self._spares = []
        if trial.state != "complete":
            # Pruned trials rank by how far they came, and failed ones below them all.
            reached = dict(enumerate(trial.checkpoints.values())) if trial.state == "pruned" else {}
            result = {
                "state": TrialState.PRUNED,
                "intermediate_values": reached if len(self._metrics) == 1 else {},
            }
        # An earlier release's trial lacks the hyperparameters that came since, and had their defaults.
        config = self._documented_defaults | trial.config
        params = {name: config[name] for name in self._distributions}
        # A trial from a release with other ranges still counts, but cannot guide the search.
        with contextlib.suppress(ValueError):
            seen = optuna.trial.create_trial(params=params, distributions=self._distributions, **result)
            seen.distributions = _Distributions(seen.distributions)
            self._study.add_trial(seen)
            self._history.append(seen)
        if len(self._history) > _MOST_HISTORY:
            earlier, latest = self._history[:-_KEPT_LATEST], self._history[-_KEPT_LATEST:]
            complete = [seen for seen in earlier if seen.state == TrialState.COMPLETE]
            self._begin_study(sorted(complete, key=lambda seen: seen.values)[:_KEPT_BEST] + latest)

    def pruning_thresholds(self) -> dict[str, float]:
        """The median of the finished trials' scores at each pruning point."""
        if not self._completed:
            return {}
        return {
            key: (scores[len(scores) // 2] + scores[(len(scores) - 1) // 2]) / 2
            for key, scores in self._checkpoint_scores.items()
            if len(scores) >= _TRIALS_BEFORE_PRUNING
        }
