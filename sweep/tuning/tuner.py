"""One `Tuner.fit` that runs every method's trials, as the dispatcher hands them out."""

import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import ray
from ray import tune

from sweep.common.environment import temporarily
from sweep.common.signals import deferred_signals
from sweep.tuning import ray_workarounds
from sweep.tuning.dispatcher import Dispatcher
from sweep.tuning.worker import make_node_check, make_trial_function

_TUNE_SETTINGS = {
    # The ledger is our record, so Tune's loggers and snapshots would only cost time.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    # Else Ctrl-C makes `fit` return as if all were well.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # Else Tune restarts a preempted trial by itself, without its latest checkpoint.
    "RAY_TRAIN_COUNT_PREEMPTION_AS_FAILURE": "1",
    # The dispatcher decides how many trials wait.
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",
}


def run_tuner(dispatcher: Dispatcher, scratch: Path) -> None:
    here = {"ray.io/node-id": ray.get_runtime_context().get_node_id()}

    # A closure, because it travels with the trial's function to nodes that may lack uqsweep.
    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        request = config["request"]
        if request["workers"] > 1:
            # Tune does not count Ray Train's workers, so their trial itself asks for next to nothing.
            # It stays with the driver, because its workers' resources would leak if its node were lost.
            return tune.PlacementGroupFactory([{"memory": 1 << 20}], bundle_label_selector=[here])
        avoided = [{"ray.io/node-id": f"!in({','.join(request['avoid'])})"}] if request["avoid"] else None
        bundle = {"CPU": request["cpus"], "GPU": request["gpus"]}
        return tune.PlacementGroupFactory([bundle], bundle_label_selector=avoided)

    function = make_trial_function(make_node_check(ray_workarounds.runs_in(scratch)))
    guard = _Guard()
    tune_config = tune.TuneConfig(
        search_alg=_Searcher(dispatcher, guard),
        num_samples=-1,
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    run_config = tune.RunConfig(
        name="tune",
        storage_path=str(scratch),
        verbose=0,
        stop=_Stopper(dispatcher, guard),
        callbacks=[_Events(dispatcher, guard)],
    )
    # For our own `fit` alone, so that a user's later Tuner keeps its loggers.
    with deferred_signals(guard.stop), dispatcher.tune.patched(), temporarily(_TUNE_SETTINGS), _quiet():
        tune.Tuner(
            tune.with_resources(function, resources), tune_config=tune_config, run_config=run_config
        ).fit()
    if guard.reason:
        raise guard.reason


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Tune prints and logs even with verbose=0."""
    loggers = [logging.getLogger(name) for name in ("ray", "ray.tune", "ray.train")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL)
        with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class _Guard:
    """Why the sweep is stopping. Tune would bury our exception in its own, and leave its actors running."""

    reason: BaseException | None = None

    def stop(self, reason: BaseException) -> None:
        self.reason = self.reason or reason

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            self.stop(error)
            return None


class _Adapter:
    """Tune pickles its helpers for `Tuner.restore`, which we never call, so the dispatcher stays out."""

    def __init__(self, dispatcher: Dispatcher, guard: _Guard) -> None:
        super().__init__()
        self._dispatcher, self._guard = dispatcher, guard

    def _unless_stopping(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return None if self._guard.reason else self._guard.call(function, *arguments)

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Adapter":
        return self


class _Searcher(_Adapter, tune.search.Searcher):
    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        config = self._unless_stopping(self._dispatcher.next_config, trial_id)
        if config is None and (self._guard.reason or self._dispatcher.is_done):
            return tune.search.Searcher.FINISHED
        return config

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Events` hears of it, with the cause."""

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()


class _Stopper(_Adapter, tune.Stopper):
    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._guard.reason is not None


class _Events(_Adapter, tune.Callback):
    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._unless_stopping(self._dispatcher.step)

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._unless_stopping(self._dispatcher.started, trial.trial_id)

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        # A result that arrives with the signal is still kept.
        self._guard.call(self._dispatcher.receive, trial.trial_id, result)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._unless_stopping(self._dispatcher.release, trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._unless_stopping(self._dispatcher.release, trial.trial_id, ray_workarounds.error_of(trial))
