"""How a network's outputs become a distribution of the target."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.distributions import constraints
from torch.nn import functional

from methods.core.batch import Batch
from methods.core.predictive.base import Predictive
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.pool import LinearPool
from methods.core.rows import TrialData
from search_spaces.space import Config
from search_spaces.target import TargetScale

# In standard deviations of the target. It keeps the NLL finite where a fit is exact.
MIN_STD = 1e-3


class Likelihood(nn.Module, ABC):
    """A family of distributions, one for each row of `outputs` [(models,) (samples,) rows, `width` or more].

    Attributes:
        width: How many outputs it needs. A burn-in trains the first as the mean.
        support: The targets that it can describe.
        may_standardise: Whether a target that is shifted and scaled stays in the family.
    """

    width: int
    support: ClassVar[constraints.Constraint]
    may_standardise: ClassVar[bool]

    @abstractmethod
    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the std, each [..., rows]."""

    @abstractmethod
    def nll(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The negative log likelihood of each row's target, [..., rows]."""

    @abstractmethod
    def predictive(self, outputs: Tensor) -> Predictive:
        """A distribution for each row, with the leading axes of `outputs`."""

    @abstractmethod
    def start(self, outputs: Tensor, y: Tensor, scale: TargetScale) -> None:
        """Set its own parameters, given the `outputs` of a network whose mean fits `y` [rows]."""

    def mixture(self, outputs: Tensor) -> Predictive:
        """The equal mixture over the first axis of `outputs` [components, rows, ·]."""
        return LinearPool(self.predictive(outputs))

    def check(self, data: TrialData) -> None:
        """Refuse training targets that it cannot describe."""
        name = type(self).__name__
        if not self.may_standardise and data.target_scale != TargetScale():
            raise ValueError(f"the {name} likelihood needs the target in its own units")
        if not self.support.check(torch.tensor(data.train.y)).all():
            raise ValueError(f"some targets are impossible under the {name} likelihood")


def gaussian_nll(mean: Tensor, std: Tensor, y: Tensor) -> Tensor:
    """Each row's negative log likelihood, in the broadcast shape."""
    return 0.5 * ((y - mean) / std).square() + std.log() + 0.5 * math.log(2 * math.pi)


def _inverse_softplus(value: Tensor) -> Tensor:
    return value + torch.log(-torch.expm1(-value))


class Gaussian(Likelihood):
    """The first output is the mean, and the std is softplus(second output + offset).

    Args:
        constant: There is no second output, so all rows have one std.
        fixed_std: That std is not learnt, but is this, in the target's units.
        models: Each of this many models has an offset of its own.
    """

    support = constraints.real
    may_standardise = True

    def __init__(self, constant: bool, fixed_std: float | None, models: int | None) -> None:
        super().__init__()
        self.fixed_std = fixed_std
        self.width = 1 if constant or fixed_std is not None else 2
        self.offset = nn.Parameter(torch.zeros((models, 1) if models else 1), requires_grad=fixed_std is None)

    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.offset + outputs[..., 1] if self.width == 2 else self.offset
        mean = outputs[..., 0]
        return mean, (functional.softplus(raw) + MIN_STD).expand_as(mean)

    def nll(self, outputs: Tensor, batch: Batch) -> Tensor:
        mean, std = self(outputs)
        return gaussian_nll(mean, std if batch.y_std is None else std.hypot(batch.y_std), batch.y)

    def predictive(self, outputs: Tensor) -> Normal:
        mean, std = self(outputs)
        return Normal(mean, aleatoric=std.square())

    def mixture(self, outputs: Tensor) -> Mixture:
        return Mixture(*self(outputs))

    @torch.no_grad()
    def start(self, outputs: Tensor, y: Tensor, scale: TargetScale) -> None:
        """A learnt std starts at the residuals' size, so that the first steps do not undo the mean."""
        if self.fixed_std is not None:
            above_floor = max(self.fixed_std / scale.std - MIN_STD, 1e-9)
            self.offset.copy_(_inverse_softplus(torch.tensor(above_floor)))
            return
        std = (outputs[..., 0] - y).square().mean(-1, keepdim=True).sqrt().clamp_min(MIN_STD)
        drift = outputs[..., 1].mean(-1, keepdim=True) if self.width == 2 else 0
        self.offset.copy_(_inverse_softplus(std) - drift)


def likelihood_for(config: Config, models: int | None = None) -> Likelihood:
    """The one place that chooses a likelihood, from whichever of its hyperparameters `config` has."""
    return Gaussian(
        getattr(config, "noise", "head") == "constant", getattr(config, "noise_std", None), models
    )
