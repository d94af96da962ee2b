"""One run of gradient descent, as a method describes it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Generator, Tensor, nn

from methods.core.batch import Batch
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from search_spaces.shared import GradientConfig

BatchLoss = Callable[[Batch, Noise], Loss | Tensor]
LossT = TypeVar("LossT")
InputT = TypeVar("InputT")


@dataclass(frozen=True)
class Members:
    """Independent models that train side by side, along the first axis of every parameter.

    The loss gets a batch with a model axis, in each member's own order of rows, and keeps that axis.
    `predict` gives a distribution of shape [members, rows], by which each member keeps its own best epoch.
    """

    count: int
    predict: Callable[[Batch], Predictive]


@dataclass(frozen=True)
class BaseStage(ABC, Generic[LossT, InputT]):
    """What `Trainer.run` takes. Its two forms differ in what their functions are given of the rows.

    Attributes:
        name: Begins the names of its curves and pruning thresholds.
        config: Gives lr, batch_size, optimizer and, if it has one, weight_decay.
        predict: Scores the validation rows. Without it the stage runs to its end and keeps its last weights.
        parameters: Those that it moves. By default, all of the method's.
        cool_down: Without it the learning rate stays at its peak to the end.
        after_step: Called after each gradient step, with the steps done and the steps planned.
        own_state: What `after_step` changes outside the method's `state_dict`, for a checkpoint to hold.
    """

    name: str
    loss: LossT
    config: GradientConfig
    epochs: int
    predict: Callable[[InputT], Predictive] | None = None
    parameters: Iterable[nn.Parameter] | None = None
    members: Members | None = None
    prunable: bool = True
    cool_down: bool = True
    after_step: Callable[[int, int], None] | None = None
    own_state: Generator | list[Tensor] | None = None

    @abstractmethod
    def loss_of(self, batch: Batch, noise: Noise) -> Loss | Tensor: ...

    @abstractmethod
    def predict_input(self, batch: Batch) -> InputT: ...


class Stage(BaseStage[Callable[[Tensor, Tensor, Noise], Loss | Tensor], Tensor]):
    """A run of gradient descent: `Stage(name, loss, config, epochs, predict=None)`. `loss(x, y, noise)` is a
    `Loss`, or the mean over the rows plus any penalty. `predict(x)` scores the validation rows, to choose the
    best epoch.
    """

    def loss_of(self, batch: Batch, noise: Noise) -> Loss | Tensor:
        return self.loss(batch.as_x(), batch.y, noise)

    def predict_input(self, batch: Batch) -> Tensor:
        return batch.as_x()


class BatchStage(BaseStage[BatchLoss, Batch]):
    """A stage whose `loss(batch, noise)` and `predict(batch)` read the rows' fields by name."""

    def loss_of(self, batch: Batch, noise: Noise) -> Loss | Tensor:
        return self.loss(batch, noise)

    def predict_input(self, batch: Batch) -> Batch:
        return batch
