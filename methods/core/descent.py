"""The one Lightning module: gradient descent on a stage's loss."""

import contextlib
import logging
import math
import signal
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import lightning
import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot, restore_generator
from methods.core.loss import average
from methods.core.monitor import Monitor
from methods.core.noise import Noise
from methods.core.optimizers import LeanAdam, make_optimizer, resume_state
from methods.core.plan import Diverged, History, Precision, Pruned
from methods.core.schedule import Schedule
from methods.core.stage import BaseStage

# Plain SGD blows up on a Gaussian NLL without it. Adam bounds its own steps.
_SGD_MAX_NORM = 5.0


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
        self,
        method: nn.Module,
        stage: BaseStage,
        rows: Batch,
        seed: int,
        monitor: Monitor | None,
        history: History,
        precision: Precision,
        before_step: Callable[[], None],
        saved: Snapshot | None = None,
    ) -> None:
        """`before_step` may take a `snapshot`. Given as `saved`, the descent goes on from that step."""
        super().__init__()
        self._before_step, self._saved = before_step, saved
        # The position: an epoch, its order of rows, and a loss for each of its steps so far.
        self._epoch = 0
        self._order: Tensor | None = None
        self._losses: list[Tensor] = []
        self.automatic_optimization = False
        self.method = method
        self._stage, self._monitor, self._history, self._precision = stage, monitor, history, precision
        self._rows = rows if rows.weight is None else replace(rows, weight=rows.weight / rows.weight.mean())
        self._loss = stage.loss_of
        if precision == "bf16":
            # Autocast leaves float64 alone, and so every GP solve.
            self._loss = torch.autocast(rows.x.device.type, torch.bfloat16)(stage.loss_of)
        self._generator = torch.Generator(rows.x.device).manual_seed(seed)
        self._schedule = Schedule(stage.epochs, stage.cool_down)
        self._batches = math.ceil(len(rows) / stage.config.batch_size)
        self._members = stage.members.count if stage.members else 1
        chosen = method.parameters() if stage.parameters is None else stage.parameters
        self._trained = [parameter for parameter in chosen if parameter.requires_grad]
        self._verdict: Exception | None = None

    def run(self, lightning_options: dict[str, Any]) -> None:
        device = self._rows.x.device
        options = {"accelerator": device.type, "devices": [device.index or 0] if device.type == "cuda" else 1}
        logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
        logging.getLogger("lightning.fabric").setLevel(logging.ERROR)
        # Left to itself, Lightning takes a Slurm allocation for its own distributed job.
        options["plugins"] = [LightningEnvironment()]
        with warnings.catch_warnings(), _signals_as_usual():
            warnings.filterwarnings("ignore", module="lightning")
            trainer = lightning.Trainer(
                max_epochs=self._stage.epochs, barebones=True, **options | lightning_options
            )
            trainer.fit(self.train(), train_dataloaders=[0])
        # Lightning leaves the module on the CPU.
        self.method.to(device).zero_grad()
        if self._verdict:
            raise self._verdict

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return make_optimizer(self.method, list(self._trained), self._stage.config)

    def snapshot(self) -> Snapshot:
        optimizer = self.optimizers(use_pl_optimizer=False)
        return {
            "epoch": self._epoch,
            "order": self._order,
            "losses": torch.stack(self._losses) if self._losses else [],
            "generator": self._generator.get_state(),
            "schedule": self._schedule.snapshot(),
            "optimizer": [optimizer.state.get(parameter, {}) for parameter in self._trained],
            "monitor": self._monitor.snapshot() if self._monitor else None,
        }

    def on_train_start(self) -> None:
        """The optimiser and the other workers exist only now."""
        self._rank, self._workers = self.global_rank, self.trainer.world_size
        saved, device = self._saved, self._rows.x.device
        if saved is None:
            return
        self._epoch, self._order = saved["epoch"], saved["order"].to(device)
        self._losses = [loss.to(device) for loss in saved["losses"]]
        restore_generator(self._generator, saved["generator"])
        self._schedule.resume(saved["schedule"])
        optimizer = self.optimizers(use_pl_optimizer=False)
        for parameter, state in zip(self._trained, saved["optimizer"], strict=True):
            resume_state(optimizer.state[parameter], state, device)
        if self._monitor:
            self._monitor.resume(saved["monitor"])

    def training_step(self, _: Any) -> None:
        # Not around `fit`: on a GPU, its set-up reads torch's older switch, which raises if the two differ.
        with _tf32(self._precision == "tf32"):
            self._run_epoch()

    def _run_epoch(self) -> None:
        optimizer = self.optimizers(use_pl_optimizer=False)
        stage, epoch = self._stage, self._epoch
        backward = self.manual_backward if self._workers > 1 else Tensor.backward
        update = optimizer.advance if isinstance(optimizer, LeanAdam) else optimizer.step
        if self._order is None:
            self._order = self._shuffled()
        batches, losses = self._order.tensor_split(self._batches, dim=-1), self._losses
        for number, row_numbers in enumerate(batches[len(losses) :], start=len(losses)):
            self._before_step()
            loss, share = self._my_loss(row_numbers)
            for parameter in self._trained:
                parameter.grad = None
            # Times the members makes it their sum, so that each gets the gradient it would get alone.
            factor = share * self._members
            backward(loss if factor == 1 else loss * factor)
            if stage.config.optimizer == "sgd":
                self._clip_gradients()
            for group in optimizer.param_groups:
                group["lr"] = stage.config.lr * self._schedule.factor(epoch + (number + 0.5) / self._batches)
            update()
            losses.append(loss.detach())
            if stage.after_step:
                stage.after_step(epoch * self._batches + number + 1, stage.epochs * self._batches)
        self._epoch, self._order, self._losses = epoch + 1, None, []
        self._end_epoch(epoch + 1, float(self.trainer.strategy.reduce(torch.stack(losses).mean())))

    def _my_loss(self, row_numbers: Tensor) -> tuple[Tensor, float]:
        """The mean loss of this worker's part of a step's rows, and its size over the workers' mean."""
        size, rank, workers = row_numbers.shape[-1], self._rank, self._workers
        start, stop = size * rank // workers, size * (rank + 1) // workers
        # A worker with no row must still join the step; its share of 0 cancels the row it borrows.
        mine = slice(start, max(stop, start + 1))
        row_numbers = row_numbers[..., mine]
        batch = replace(self._rows.take(row_numbers), row_numbers=row_numbers)
        loss = self._loss(batch, Noise(self._generator, size, mine))
        return average(loss, batch.weight), (stop - start) * workers / size

    def _shuffled(self) -> Tensor:
        """Row numbers, [rows] or [members, rows]."""
        orders = [
            torch.randperm(len(self._rows), generator=self._generator, device=self._rows.x.device)
            for _ in range(self._members)
        ]
        return torch.stack(orders) if self._stage.members else orders[0]

    def _clip_gradients(self) -> None:
        gradients = [p.grad for p in self._trained if p.grad is not None]
        norms = torch.cat([gradient.reshape(self._members, -1) for gradient in gradients], dim=1).norm(dim=1)
        factors = (_SGD_MAX_NORM / norms).clamp(max=1)
        for gradient in gradients:
            shape = (-1, *[1] * (gradient.dim() - 1)) if self._stage.members else ()
            gradient.mul_(factors.reshape(shape))

    def _agree(self, value: Tensor) -> Tensor:
        if self._workers > 1:
            torch.distributed.broadcast(value, src=0)
        return value

    def _end_epoch(self, epoch: int, loss: float) -> None:
        """Every worker sees the same numbers here, so all of them stop together."""
        self._history.epochs += 1
        try:
            if not math.isfinite(loss):
                raise Diverged(f"the loss became {loss} in epoch {self._history.epochs}; try a lower lr")
            self._history.record(f"{self._stage.name}_loss", loss)
            if self._monitor and self._monitor.is_due(epoch, self._schedule.end):
                self._monitor.check(epoch, self._agree)
                if epoch < self._schedule.end:
                    self._monitor.prune_if_behind(epoch, self._agree)
                if self._monitor.out_of_patience(epoch):
                    self._schedule.wind_up(epoch)
        except (Diverged, Pruned) as verdict:
            self._verdict = verdict
        self.trainer.should_stop = self._verdict is not None or epoch >= self._schedule.end
