"""The steps of several models of one shape, as one batched model.

The first model's own loss runs under `torch.vmap`, on every model's weights, hyperparameters and rows.
No operation mixes two models, so one's NaN never reaches another. After a few steps, a `Tape` replays it.
"""

import math
import warnings
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot
from methods.core.cohort_rows import joined, step_rows
from methods.core.learner import Learner
from methods.core.loss import average
from methods.core.monitor import Monitor
from methods.core.noise import StretchNoise, TableNoise, stretch_of
from methods.core.optimizers import CohortOptimizer
from methods.core.stage import BatchStage
from methods.core.tape import Tape
from methods.core.template import Place, Template

# Rows at once, over all models. More would fall out of a CPU's cache.
_VALIDATED_ON_A_CPU, _VALIDATED_ON_A_GPU = 2048, 1 << 16
# By how much a model's loss may differ between a cohort and alone.
_ROUNDING, _ROUNDING_IN_BF16 = 1e-4, 0.03


def _trained_places(learner: Learner, template: Template) -> dict[Place, int]:
    numbers = {id(parameter): number for number, parameter in enumerate(learner.trained)}
    return {place: numbers[id(tensor)] for place, tensor in template.tensors.items() if id(tensor) in numbers}


def cohort_key(learner: Learner, template: Template) -> Hashable:
    """Learners with the same key can be one cohort."""
    stage = learner.stage
    # A loss that is one number for all rows cannot leave out those that fill up a batch.
    rows = None if isinstance(stage, BatchStage) else len(learner.data.train)
    descent = stage.config.optimizer, learner.precision, learner.start, learner.members, rows
    metric = learner.monitor.metric if learner.monitor else None
    return stage.name, descent, metric, tuple(_trained_places(learner, template).items()), template.structure


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


class Cohort:
    """Every tensor here has a leading axis of the `learners`, from which those that end are taken out."""

    def __init__(self, templates: dict[Learner, Template]) -> None:
        self.learners = learners = sorted(templates, key=lambda learner: -learner.batches)
        first, self._templates = learners[0], templates
        self._device = first.device
        self._trained = _trained_places(first, templates[first])
        self._weights = torch.stack([_flat(learner.trained) for learner in learners])
        self._optimizer = CohortOptimizer(
            self._weights,
            first.method,
            first.trained,
            first.members,
            [each.stage.config for each in learners],
        )
        self._gather_differences()
        self._rows, starts = joined(
            [learner.data.train for learner in learners], partial(Batch.to_train_on, device=self._device)
        )
        self._starts = dict(zip(learners, starts, strict=True))
        sums = [learner.saved["loss_sum"] if learner.saved else 0.0 for learner in learners]
        self._loss_sums = torch.tensor(sums, device=self._device)
        for at, learner in enumerate(learners):
            if learner.saved:
                self._optimizer.resume(at, learner.saved["optimizer"])
        self._draw_noise_tables()
        self._validation = _Validation(learners) if first.monitor else None
        self._arrange()
        self._check_losses()

    def _gather_differences(self) -> None:
        """What all models agree on stays as the first one has it."""
        templates = [self._templates[learner] for learner in self.learners]
        self._constants: dict[Place, Tensor] = {}
        for place in templates[0].tensors:
            if place not in self._trained:
                stacked = torch.stack([template.tensors[place].detach() for template in templates])
                if (stacked != stacked[0]).any():
                    self._constants[place] = stacked
        for place in templates[0].numbers:
            numbers = [template.numbers[place] for template in templates]
            if len(set(numbers)) > 1:
                self._constants[place] = torch.tensor(numbers, dtype=torch.float32, device=self._device)

    @torch.no_grad()
    def _draw_noise_tables(self) -> None:
        """A loss on the widest batch shows how many numbers each draw needs."""
        first, positions = self.learners[0], step_rows(self.learners)[0].positions[0]
        some = torch.zeros_like(positions)
        noise = first.noise(0, 0, some.shape[-1])
        assert isinstance(noise, TableNoise)
        first.loss(replace(self._rows.take(some), row_numbers=some), noise)
        self._noise_tables = noise.tables_for([learner.seed for learner in self.learners])

    def _arrange(self) -> None:
        """For the learners that there are now."""
        self._steps = step_rows(self.learners)
        starts = torch.tensor([self._starts[learner] for learner in self.learners], device=self._device)
        self._first_rows = starts.reshape(-1, *[1] * (self._steps[0].positions.dim() - 1))
        shapes = {step.positions.shape for step in self._steps}
        self._tapes = {shape: Tape(self._losses_and_gradients, self._weights) for shape in shapes}

    def _each(
        self,
        function: Callable[[dict[Any, Tensor]], Tensor],
        weights: list[Tensor],
        some: slice | Tensor,
        inputs: dict[Any, Tensor],
        randomness: str = "error",
    ) -> Tensor:
        """`function` of each one's `inputs`, for `some` of the models, while the first holds its numbers."""
        constants = [tensor[some] for tensor in self._constants.values()]
        template = self._templates[self.learners[0]]

        def one(*tensors: Tensor) -> Tensor:
            values = {place: tensors[number] for place, number in self._trained.items()}
            values.update(zip(self._constants, tensors[len(weights) :], strict=False))
            with template.holding(values):
                return function(dict(zip(inputs, tensors[len(weights) + len(constants) :], strict=True)))

        with warnings.catch_warnings():
            # An operator with no batching rule runs in a loop, which a user can do nothing about.
            warnings.filterwarnings("ignore", "There is a performance drop")
            return torch.vmap(one, randomness=randomness)(*weights, *constants, *inputs.values())

    def begin_epoch(self, epoch: int) -> None:
        self._orders = torch.cat([learner.shuffle().flatten() for learner in self.learners]).to(self._device)
        steps = np.arange(len(self._steps))
        rates = np.array(
            [[learner.rate(epoch, step) for learner in self.learners] for step in steps.tolist()]
        )
        done = epoch * np.array([learner.batches for learner in self.learners])
        self._optimizer.plan(rates, done + steps[:, None] + 1)

    def step(self, epoch: int, step: int) -> None:
        positions, mask = self._steps[step]
        count, first = len(positions), self.learners[0]
        stretches = [
            stretch_of(table[:count], at, (epoch, step)) for at, table in enumerate(self._noise_tables)
        ]
        masks = [] if mask is None else [mask]
        losses, *gradients = self._tapes[positions.shape](self._orders.take(positions), *stretches, *masks)
        assert losses is not None
        self._optimizer.advance(step, gradients, count)
        self._loss_sums[:count].add_(losses)
        if first.stage.after_step:
            for at, learner in enumerate(self.learners[:count]):
                self._hand_over_weights(at)
                learner.after_step(epoch, step)

    def _inputs(self, row_numbers: Tensor, given: Sequence[Tensor]) -> dict[Any, Tensor]:
        """Of the first models. They are `given` a stretch of noise for each draw, and then any mask."""
        draws = len(self._noise_tables)
        rows = self._rows.take(row_numbers + self._first_rows[: len(row_numbers)])
        inputs: dict[Any, Tensor] = {**replace(rows, row_numbers=row_numbers).fields()}
        inputs.update(enumerate(given[:draws]))
        if len(given) > draws:
            inputs["mask"] = given[-1] if rows.weight is None else given[-1] * rows.weight
        return inputs

    def _loss(self, learner: Learner, own: dict[Any, Tensor]) -> Tensor:
        """On one model's part of the `_inputs`."""
        batch = Batch(**{name: own[name] for name in (*self._rows.fields(), "row_numbers")})
        noise = StretchNoise([own[number] for number in range(len(self._noise_tables))], len(batch))
        return average(learner.loss(batch, noise), own.get("mask", batch.weight))

    @torch.no_grad()
    def _check_losses(self) -> None:
        """A number that the first model's loss holds in a closure or a list would serve all models."""
        first, fewest = self.learners[0], min(len(learner.data.train) for learner in self.learners)
        inputs = self._inputs(self._steps[0].positions % fewest, self._noise_tables)
        weights = self._optimizer.parts(self._weights)
        together = self._each(partial(self._loss, first), weights, slice(None), inputs)
        alone = [
            self._loss(learner, {name: values[at] for name, values in inputs.items()})
            for at, learner in enumerate(self.learners)
        ]
        rounding = _ROUNDING_IN_BF16 if first.precision == "bf16" else _ROUNDING
        if not torch.isclose(together, torch.stack(alone), rounding, rounding, equal_nan=True).cpu().all():
            raise RuntimeError("the loss holds on to a number, in place of reading it from its module")

    def _losses_and_gradients(self, row_numbers: Tensor, *given: Tensor) -> list[Tensor | None]:
        count, first = len(row_numbers), self.learners[0]
        leaves = [part.detach().requires_grad_() for part in self._optimizer.parts(self._weights[:count])]
        losses = self._each(
            partial(self._loss, first), leaves, slice(count), self._inputs(row_numbers, given)
        )
        # Times the members makes it their sum, so that each gets the gradient it would get alone.
        factors = torch.full(losses.shape, first.members, dtype=losses.dtype, device=self._device)
        gradients = torch.autograd.grad(losses, [*leaves, *first.trained], factors, allow_unused=True)
        if any(gradient is not None for gradient in gradients[len(leaves) :]):
            raise RuntimeError("the loss holds on to a parameter, in place of reading it from its module")
        return [losses.detach(), *gradients[: len(leaves)]]

    def take_losses(self) -> list[float]:
        sums = self._loss_sums.tolist()
        self._loss_sums.zero_()
        return [total / learner.batches for total, learner in zip(sums, self.learners, strict=True)]

    @torch.no_grad()
    def validate(self, due: list[Learner], epochs: int) -> None:
        validation = self._validation
        assert validation is not None
        chosen = [self.learners.index(learner) for learner in due]
        some = slice(None) if due == self.learners else torch.tensor(chosen, device=self._device)
        weights = self._weights[some]
        if validation.is_batched:
            try:
                metric, scores = self._score_together(validation, weights, some)
            except (RuntimeError, TypeError):
                # A distribution that searches, or calls SciPy, cannot run under vmap.
                validation.is_batched = False
        if not validation.is_batched:
            for at in chosen:
                self._hand_over_weights(at)
            each = [_monitor_of(learner).score() for learner in due]
            metric, scores = each[0][0], torch.stack([scores for _, scores in each])
        better = scores[:, 1:] < validation.kept_scores[some]
        validation.kept_scores[some] = torch.where(better, scores[:, 1:], validation.kept_scores[some])
        if better.shape[1] > 1:
            better = better[:, self._optimizer.member_of_weight]
        validation.kept[some] = torch.where(better, weights, validation.kept[some])
        for learner, score in zip(due, scores[:, 0].tolist(), strict=True):
            _monitor_of(learner).note(epochs, metric, score)

    def _score_together(
        self, validation: "_Validation", weights: Tensor, some: slice | Tensor
    ) -> tuple[str, Tensor]:
        monitor, metrics = _monitor_of(self.learners[0]), []

        def summed(own: dict[str, Tensor]) -> Tensor:
            shares = own.pop("shares")
            metric, terms = monitor.row_losses(Batch(**own))
            metrics.append(metric)
            return (terms * shares).sum(-1)

        at_once = _VALIDATED_ON_A_CPU if self._device.type == "cpu" else _VALIDATED_ON_A_GPU
        chunks = math.ceil(validation.index.shape[1] / max(16, at_once // len(weights)))
        index, shares = (part[some].tensor_split(chunks, 1) for part in (validation.index, validation.shares))
        parts, sums = self._optimizer.parts(weights), []
        with monitor.validating():
            for rows, share in zip(index, shares, strict=True):
                inputs = validation.rows.take(rows).fields() | {"shares": share}
                sums.append(self._each(summed, parts, some, inputs, randomness="same"))
        return metrics[0], monitor.as_scores(metrics[0], torch.stack(sums).sum(0))

    def agree(self, value: float) -> float:
        """A cohort has one worker."""
        return value

    @torch.no_grad()
    def _hand_over_weights(self, at: int) -> None:
        torch._foreach_copy_(list(self.learners[at].trained), self._optimizer.parts(self._weights[at]))

    def _hand_over(self, at: int) -> None:
        """Leave the model and its monitor as they would be had it trained alone."""
        self._hand_over_weights(at)
        if self._validation:
            learner, validation = self.learners[at], self._validation
            monitor = _monitor_of(learner)
            torch._foreach_copy_(monitor.kept_of(learner.trained), self._optimizer.parts(validation.kept[at]))
            monitor.kept_scores = validation.kept_scores[at].clone()

    def snapshot(self, learner: Learner, steps_done: int) -> Snapshot:
        at = self.learners.index(learner)
        self._hand_over(at)
        return {"optimizer": self._optimizer.snapshot(at, steps_done), "loss_sum": float(self._loss_sums[at])}

    def release(self, leaving: list[Learner]) -> None:
        for learner in leaving:
            self._hand_over(self.learners.index(learner))
        staying = [at for at, learner in enumerate(self.learners) if learner not in leaving]
        self.learners = [self.learners[at] for at in staying]
        if not staying:
            return
        index = torch.tensor(staying, device=self._device)
        self._weights, self._loss_sums = self._weights[index], self._loss_sums[index]
        self._constants = {place: tensor[index] for place, tensor in self._constants.items()}
        self._noise_tables = [table.index_select(0, index) for table in self._noise_tables]
        self._optimizer.keep(index, self._weights)
        if self._validation:
            self._validation.keep(index)
        self._arrange()


def _monitor_of(learner: Learner) -> Monitor:
    assert learner.monitor is not None
    return learner.monitor


class _Validation:
    """Each model's validation rows, as an `index` into `rows`, and its best weights so far."""

    def __init__(self, learners: list[Learner]) -> None:
        monitors, device = [_monitor_of(learner) for learner in learners], learners[0].device
        self.rows, starts = joined([learner.data.val for learner in learners], monitors[0].rows_from)
        self.is_batched = True
        # Rows past a model's own are copies, with no share in its score.
        sizes = np.array([monitor.row_count for monitor in monitors])[:, None]
        columns = np.arange(sizes.max())
        self.index = torch.tensor(np.array(starts)[:, None] + columns % sizes, device=device)
        shares = torch.tensor(columns < sizes, dtype=torch.float64, device=device)
        if self.rows.weight is not None:
            shares = shares * self.rows.weight[self.index]
        self.shares = shares / shares.sum(1, keepdim=True)
        self.kept = torch.stack([_flat(_monitor_of(each).kept_of(each.trained)) for each in learners])
        self.kept_scores = torch.stack([monitor.kept_scores for monitor in monitors])

    def keep(self, index: Tensor) -> None:
        self.index, self.shares = self.index[index], self.shares[index]
        self.kept, self.kept_scores = self.kept[index], self.kept_scores[index]
