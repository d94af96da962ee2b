"""The one Lightning module: gradient descent on a stage's loss."""

import contextlib
import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import lightning
import torch
from lightning.fabric.plugins.environments import LightningEnvironment

from methods.core.checkpoints import Snapshot
from methods.core.cohort import Cohort
from methods.core.learner import Learner
from methods.core.solo import Solo


@contextlib.contextmanager
def _tf32(allowed: bool) -> Iterator[None]:
    """It concerns only float32 on a GPU. cuDNN would use it for convolutions unasked."""
    cudnn: Any = torch.backends.cudnn
    settings = (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn)
    earlier = [setting.fp32_precision for setting in settings]
    try:
        for setting in settings:
            setting.fp32_precision = "tf32" if allowed else "ieee"
        yield
    finally:
        for setting, value in zip(settings, earlier, strict=True):
            setting.fp32_precision = value


@contextlib.contextmanager
def _signals_as_usual() -> Iterator[None]:
    """Lightning turns Ctrl-C into exit status 1 and ignores the next, and turns SIGTERM into status 0."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):
            signal.signal(signal.SIGINT, handler)
            raise KeyboardInterrupt from None
        raise SystemExit(128 + signal.SIGTERM if stop.code is None else stop.code) from None


class Descent(lightning.LightningModule):
    """One Lightning step is a whole epoch: on small networks, its cost per step exceeds the arithmetic."""

    def __init__(
        self, models: Learner | Cohort, on_leave: Callable[[Learner], None] = lambda _: None
    ) -> None:
        """`on_leave` hears of each learner as soon as it has ended, and may give others a verdict."""
        super().__init__()
        self.automatic_optimization = False
        self._models = Solo(models, self) if isinstance(models, Learner) else models
        self._on_leave = on_leave
        first = self._models.learners[0]
        self._target, self._precision = first.device, first.precision
        self._epoch, self._step = first.start
        # Lightning moves this, and shares its gradients between workers.
        self.method = first.method if isinstance(models, Learner) else torch.nn.Module()

    def run(self, lightning_options: dict[str, Any]) -> None:
        device, learners = self._target, self._models.learners
        options = {"accelerator": device.type, "devices": [device.index or 0] if device.type == "cuda" else 1}
        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
        # Left to itself, Lightning takes a Slurm allocation for its own distributed job.
        options["plugins"] = [LightningEnvironment()]
        for learner in learners:
            learner.method.train()
        with warnings.catch_warnings(), _signals_as_usual():
            warnings.filterwarnings("ignore", module="lightning")
            epochs = max(learner.stage.epochs for learner in learners)
            trainer = lightning.Trainer(max_epochs=epochs, barebones=True, **options | lightning_options)
            trainer.fit(self, train_dataloaders=[0])
        # Lightning leaves the module on the CPU.
        self.method.to(device).zero_grad()
        # It and Lightning's trainer refer to each other, which would keep the rows until a collection.
        del self._models, self._on_leave

    def configure_optimizers(self) -> torch.optim.Optimizer | None:
        return self._models.make_optimizer() if isinstance(self._models, Solo) else None

    def on_train_start(self) -> None:
        for learner in self._models.learners:
            learner.start_clock()

    def _snapshot(self, learner: Learner) -> Snapshot:
        done = self._epoch * learner.batches + min(self._step, learner.batches)
        position = {"epoch": self._epoch, "step": self._step}
        return self._models.snapshot(learner, done) | learner.snapshot() | position

    def training_step(self, _: Any) -> None:
        # Not around `fit`: on a GPU, its set-up reads torch's older switch, which raises if the two differ.
        with _tf32(self._precision == "tf32"):
            self._run_epoch()
        while leaving := [learner for learner in self._models.learners if learner.is_over(self._epoch)]:
            self._models.release(leaving)
            for learner in leaving:
                self._on_leave(learner)
        self.trainer.should_stop = not self._models.learners

    def _run_epoch(self) -> None:
        models, learners = self._models, self._models.learners
        snapshots = [partial(self._snapshot, learner) for learner in learners]
        models.begin_epoch(self._epoch)
        while self._step < learners[0].batches:
            for learner, snapshot in zip(learners, snapshots, strict=True):
                learner.save_if_due(snapshot)
            models.step(self._epoch, self._step)
            self._step += 1
        self._epoch, self._step = self._epoch + 1, 0
        for learner, loss in zip(learners, models.take_losses(), strict=True):
            learner.end_epoch(loss)
            learner.keep_time(self._epoch, models.agree)
        if due := [learner for learner in learners if learner.is_due(self._epoch)]:
            models.validate(due, self._epoch)
            for learner in due:
                learner.judge(self._epoch, models.agree)
