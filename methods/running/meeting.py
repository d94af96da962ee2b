"""Several models' `fit`, each written as if it were alone, whose stages train as cohorts.

Each `fit` is a coroutine: it has a thread, but only one thread ever runs. It stops in `Trainer.run`, and goes
on as soon as its own stage has ended.
"""

import contextlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch

from methods.core.checkpoints import global_generator
from methods.core.cohort import Cohort, cohort_key
from methods.core.learner import Learner
from methods.core.template import Template
from methods.core.training import Trainer


class _Abandoned(BaseException):
    """Unwinds a `fit` whose model is no longer wanted."""


class Fit:
    """One model's `work`, which trains with the trainer that `make_trainer(meet)` gives.

    Attributes:
        waiting: The stage at which it has stopped. If there is none, it has not begun or has ended.
        result, error: What `work` gave or raised. An abandoned one has neither.
    """

    def __init__(
        self, make_trainer: Callable[[Callable[[Learner], None]], Trainer], work: Callable[[Trainer], Any]
    ) -> None:
        self.trainer, self._work = make_trainer(self._wait), work
        self.waiting: Learner | None = None
        self.result: Any = None
        self.error: BaseException | None = None
        self.abandoned = False
        generators = {torch.default_generator, global_generator(self.trainer.device)}
        self._generators = {generator: generator.get_state() for generator in generators}
        self._go, self._stopped = threading.Semaphore(0), threading.Semaphore(0)
        threaded = torch.autograd.is_multithreading_enabled()
        self._thread = threading.Thread(target=self._run, args=(threaded,), daemon=True)

    def _run(self, threaded: bool) -> None:
        try:
            with torch.autograd.set_multithreading_enabled(threaded):
                self.result = self._work(self.trainer)
        except _Abandoned:
            pass
        except BaseException as error:
            self.error = error
        finally:
            self._stopped.release()

    def _wait(self, learner: Learner) -> None:
        self.waiting = learner
        self._stopped.release()
        self._go.acquire()
        self.waiting = None
        if self.abandoned:
            raise _Abandoned

    @contextlib.contextmanager
    def own_generators(self) -> Iterator[None]:
        """torch's global generators, as this `fit` left them."""
        self._swap_generators()
        try:
            yield
        finally:
            self._swap_generators()

    def _swap_generators(self) -> None:
        for generator, state in self._generators.items():
            self._generators[generator] = generator.get_state()
            generator.set_state(state)

    def advance(self) -> None:
        """Let it run to its next stage, or to its end."""
        with self.own_generators():
            if self._thread.ident is None:
                self._thread.start()
            else:
                self._go.release()
            self._stopped.acquire()

    def abandon(self) -> None:
        self.abandoned = True
        if self.waiting:
            self.waiting.verdict = _Abandoned()

    def close(self) -> None:
        """End its thread, wherever it is."""
        self.abandon()
        if self._thread.is_alive():
            with self.own_generators():
                self._go.release()
                self._thread.join()


def meet(
    fits: Sequence[Fit],
    lightning_options: Callable[[], dict[str, Any]],
    on_end: Callable[[Fit], None],
    attend: Callable[[Sequence[Fit]], None],
) -> None:
    """Run the fits. Those of a cohort that fails as a whole are left unended, to be run alone.

    Args:
        on_end: Hears of each that has ended, at once. It may abandon others.
        attend: Hears for whom the time from now on is spent.
    """
    from methods.core.descent import Descent

    def advance(fit: Fit) -> None:
        if not fit.abandoned:
            attend([fit])
            fit.advance()
            if fit.waiting is None:
                on_end(fit)

    def train_alone(fit: Fit, learner: Learner) -> None:
        try:
            with fit.own_generators():
                Descent(learner).run(lightning_options())
        except Exception as error:
            learner.verdict = error
        advance(fit)

    def train_together(training: dict[Learner, Fit], templates: dict[Learner, Template]) -> None:
        def on_leave(learner: Learner) -> None:
            try:
                advance(training.pop(learner))
            except Exception as error:
                raise _CallersError from error
            attend(list(training.values()))

        try:
            Descent(Cohort(templates), on_leave).run(lightning_options())
        except _CallersError as wrapped:
            raise wrapped.__cause__ from None  # type: ignore[misc]
        except torch.AcceleratorError:
            raise
        except Exception:
            # It is too large for the GPU, its loss cannot be batched, or one model's error must be found.
            logging.getLogger(__name__).info("The cohort's models train alone.", exc_info=True)
            for fit in training.values():
                fit.abandon()

    try:
        for fit in fits:
            advance(fit)
        while waiting := {fit.waiting: fit for fit in fits if fit.waiting and not fit.abandoned}:
            attend(list(waiting.values()))
            templates = _next_cohort(waiting)
            training = {learner: waiting[learner] for learner in templates}
            attend(list(training.values()))
            if len(training) > 1:
                train_together(training, templates)
            else:
                ((learner, fit),) = training.items()
                train_alone(fit, learner)
    finally:
        for fit in fits:
            fit.close()


class _CallersError(Exception):
    """Carries an error of `on_end` past the handling of a cohort's own."""


def _next_cohort(waiting: dict[Learner, Fit]) -> dict[Learner, Template]:
    """Of those that are least far in their `fit`, so that the others can wait for them."""
    earliest = min(fit.trainer.stages for fit in waiting.values())
    cohorts: dict[Hashable, dict[Learner, Template]] = defaultdict(dict)
    for learner, fit in waiting.items():
        if fit.trainer.stages == earliest:
            template = Template(learner.method)
            cohorts[cohort_key(learner, template) if learner.batchable else learner][learner] = template
    chosen = next(iter(cohorts.values()))
    for learner in chosen:
        learner.share_time(len(chosen) / sum(map(len, cohorts.values())))
    return chosen
