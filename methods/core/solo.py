"""The steps of one model of any kind, on its own parameters, and on one worker or several."""

from dataclasses import replace

import lightning
import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot
from methods.core.learner import Learner
from methods.core.loss import average
from methods.core.optimizers import SGD_MAX_NORM, LeanAdam, make_optimizer, resume_state


class Solo:
    def __init__(self, learner: Learner, module: lightning.LightningModule) -> None:
        self.learners, self._learner, self._module = [learner], learner, module
        self._rows = Batch.to_train_on(learner.data.train, learner.device)
        self._loss_sum = torch.tensor(learner.saved["loss_sum"] if learner.saved else 0.0).to(learner.device)
        self._workers = 1

    def make_optimizer(self) -> torch.optim.Optimizer:
        learner = self._learner
        self._optimizer = optimizer = make_optimizer(learner.method, learner.trained, learner.stage.config)
        self._update = optimizer.advance if isinstance(optimizer, LeanAdam) else optimizer.step
        self._rank, self._workers = self._module.global_rank, self._module.trainer.world_size
        if learner.saved:
            for parameter, state in zip(learner.trained, learner.saved["optimizer"], strict=True):
                resume_state(optimizer.state[parameter], state, learner.device)
        return optimizer

    def snapshot(self, learner: Learner, steps_done: int) -> Snapshot:
        states = [self._optimizer.state.get(parameter, {}) for parameter in learner.trained]
        return {"optimizer": states, "loss_sum": float(self._loss_sum)}

    def begin_epoch(self, epoch: int) -> None:
        order = self._learner.shuffle().to(self._learner.device)
        self._batches = order.tensor_split(self._learner.batches, dim=-1)

    def step(self, epoch: int, step: int) -> None:
        learner = self._learner
        loss, share = self._my_loss(epoch, step)
        for parameter in learner.trained:
            parameter.grad = None
        # Times the members makes it their sum, so that each gets the gradient it would get alone.
        factor = share * learner.members
        backward = self._module.manual_backward if self._workers > 1 else Tensor.backward
        backward(loss if factor == 1 else loss * factor)
        if learner.stage.config.optimizer == "sgd":
            self._clip_gradients()
        for group in self._optimizer.param_groups:
            group["lr"] = learner.rate(epoch, step)
        self._update()
        self._loss_sum += loss.detach()
        learner.after_step(epoch, step)

    def _my_loss(self, epoch: int, step: int) -> tuple[Tensor, float]:
        """The mean loss of this worker's part of a step's rows, and its size over the workers' mean."""
        row_numbers = self._batches[step]
        size, rank, workers = row_numbers.shape[-1], self._rank, self._workers
        start, stop = size * rank // workers, size * (rank + 1) // workers
        # A worker with no row must still join the step; its share of 0 cancels the row it borrows.
        mine = slice(start, max(stop, start + 1))
        row_numbers = row_numbers[..., mine]
        batch = replace(self._rows.take(row_numbers), row_numbers=row_numbers)
        loss = self._learner.loss(batch, self._learner.noise(epoch, step, size, mine))
        return average(loss, batch.weight), (stop - start) * workers / size

    def _clip_gradients(self) -> None:
        learner = self._learner
        gradients = [p.grad for p in learner.trained if p.grad is not None]
        norms = torch.cat([gradient.reshape(learner.members, -1) for gradient in gradients], dim=1).norm(
            dim=1
        )
        factors = (SGD_MAX_NORM / norms).clamp(max=1)
        for gradient in gradients:
            shape = (-1, *[1] * (gradient.dim() - 1)) if learner.stage.members else ()
            gradient.mul_(factors.reshape(shape))

    def take_losses(self) -> list[float]:
        """Every worker sees the same numbers, so all of them stop together."""
        total, self._loss_sum = self._loss_sum, torch.zeros_like(self._loss_sum)
        return [float(self._module.trainer.strategy.reduce(total)) / self._learner.batches]

    def validate(self, due: list[Learner], epochs: int) -> None:
        monitor = self._learner.monitor
        assert monitor is not None
        metric, scores = monitor.score()
        monitor.keep_best(self._first_workers(scores)[1:])
        monitor.note(epochs, metric, float(scores[0]))

    def _first_workers(self, value: Tensor) -> Tensor:
        if self._workers > 1:
            torch.distributed.broadcast(value, src=0)
        return value

    def agree(self, value: float) -> float:
        return float(self._first_workers(self._loss_sum.new_tensor(value, dtype=torch.float64)))

    def release(self, leaving: list[Learner]) -> None:
        self.learners = []
