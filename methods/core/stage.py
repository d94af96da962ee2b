"""One run of gradient descent, as a method describes it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import Generator, Tensor, nn

from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from search_spaces.shared import GradientConfig

# (x [rows, features], y [rows], noise) → a mean over the rows, plus any penalty that ignores them.
Loss = Callable[[Tensor, Tensor, Noise], Tensor]
Predict = Callable[[Tensor], Predictive]


@dataclass(frozen=True)
class Members:
    """Independent networks that train side by side, along the first dimension of every parameter.

    The loss gets x [members, rows, features] and y [members, rows], in each member's own batch order,
    and averages over both. `predict` gives a `Point` or `Normal` of shape [members, rows], by which
    each member keeps its own best epoch.
    """

    count: int
    predict: Predict


@dataclass(frozen=True)
class Stage:
    name: str
    loss: Loss
    # Gives lr, batch_size, optimizer and, if it has one, weight_decay.
    config: GradientConfig
    epochs: int
    # Scores the validation rows. Without it the stage runs to its end and keeps its last weights.
    predict: Predict | None = None
    # Default: all of the method's.
    parameters: Iterable[nn.Parameter] | None = None
    members: Members | None = None
    prunable: bool = True
    # Without it the learning rate stays at its peak to the end.
    cool_down: bool = True
    # Called after each gradient step, with the steps done and the steps planned.
    after_step: Callable[[int, int], None] | None = None
    # What `after_step` changes outside the method's `state_dict`, so that a checkpoint holds it too.
    own_state: Generator | list[Tensor] | None = None
