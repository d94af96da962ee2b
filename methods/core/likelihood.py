"""How a network's outputs become a distribution of the target."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import optimize
from torch import Tensor, nn
from torch.nn import functional
from torch.special import log_ndtr

from methods.core.batch import Batch
from methods.core.label_noise import squared_errors
from methods.core.predictive.base import Predictive
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.roughly_censored import RoughlyCensored
from search_spaces.target import TargetScale

# In standard deviations of the target. It keeps the NLL finite where a fit is exact.
MIN_STD = 1e-3
# A likelihood's own parameters are logarithms or logits, so this is far.
_PARAMETER_REACH = 15.0
_MOST_EVALUATIONS = 25


@torch.enable_grad()
def minimise(loss: Callable[[], Tensor], parameters: Sequence[Tensor]) -> None:
    """Move a few parameters to the minimum of the sum of `loss()`, by L-BFGS."""

    def move_to(point: NDArray[np.float64]) -> None:
        pieces = torch.tensor(point).split([parameter.numel() for parameter in parameters])
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.detach().copy_(piece.view_as(parameter))

    def flat(tensors: Sequence[Tensor]) -> NDArray[np.float64]:
        return torch.cat([tensor.flatten() for tensor in tensors]).double().numpy(force=True)

    def value_and_gradient(point: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        move_to(point)
        value = loss().sum()
        return value.item(), flat(torch.autograd.grad(value, parameters, materialize_grads=True))

    first = flat(parameters)
    bounds = [(-_PARAMETER_REACH, _PARAMETER_REACH)] * len(first)
    options = {"maxfun": _MOST_EVALUATIONS, "ftol": 1e-6}
    move_to(optimize.minimize(value_and_gradient, first, jac=True, bounds=bounds, options=options).x)


class Likelihood(nn.Module, ABC):
    """A family of distributions, one for each row of `outputs` [(models,) (samples,) rows, `width` or more].

    They describe the standardised target. The first output gives the location.

    Args:
        target: Says what the standardised target stands for.
        models: Each of this many models has parameters of its own.

    Attributes:
        width: How many outputs it needs.
    """

    width: int

    def __init__(self, target: TargetScale, models: int | None) -> None:
        super().__init__()
        self.target, self._models = target, models

    def _parameter(self, value: float | Sequence[float] = 0.0) -> nn.Parameter:
        """[(models,) 1], to broadcast with the rows. A sequence adds a last axis."""
        one = torch.tensor(value)[None]
        return nn.Parameter(torch.stack([one] * self._models) if self._models else one)

    def _standardised(self, value: float) -> float:
        return float(self.target.standardise(np.array(value)))

    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the std, each [..., rows]."""
        predictive = self.predictive(outputs)
        return predictive.mean, predictive.variance.sqrt()

    @abstractmethod
    def nll(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The negative log likelihood of each row's target, [..., rows]. It never branches on values."""

    @abstractmethod
    def predictive(self, outputs: Tensor) -> Predictive:
        """A distribution for each row, with the leading axes of `outputs`."""

    @abstractmethod
    def mixture(self, outputs: Tensor) -> Predictive:
        """The equal mixture over the first axis of `outputs` [components, rows, ·]."""

    @abstractmethod
    def outputs_for(self, location: Tensor, dispersion: Tensor, gates: Sequence[Tensor] = ()) -> Tensor:
        """The outputs that give these values, while its offsets are 0. `gates` are a hurdle's logits."""

    @property
    def shape_parameters(self) -> list[Tensor]:
        """Those of its parameters that are not the offset of a location or a dispersion."""
        return []

    def as_monitored(self, predictive: Predictive) -> Predictive:
        """One of its predictions, as it is scored to choose an epoch."""
        return predictive

    def prepare(self, y: Tensor) -> None:
        """Set its own parameters before a burn-in, for the targets `y` [rows]."""

    def burn_in_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """What trains the location alone, [..., rows]."""
        return squared_errors(outputs[..., 0], batch)

    def start(self, outputs: Tensor, y: Tensor) -> None:
        """Fit its own parameters to the `outputs` of a burn-in, so that the first steps do not undo it."""
        minimise(lambda: self.nll(outputs, Batch(outputs, y)).mean(-1), list(self.parameters()))


def gaussian_nll(mean: Tensor, std: Tensor, y: Tensor) -> Tensor:
    """Each row's negative log likelihood, in the broadcast shape."""
    return 0.5 * ((y - mean) / std).square() + std.log() + 0.5 * math.log(2 * math.pi)


def inverse_softplus(value: Tensor) -> Tensor:
    return value + torch.log(-torch.expm1(-value))


def _log_normal_cdf(z: Tensor) -> Tensor:
    """Far out, torch loses the slope: in float32 soon, and in float64 where an unused component may stray."""
    return log_ndtr(z.double().clamp_min(-1e6)).to(z)


class LocationScale(Likelihood):
    """The first output is the location, and the scale is softplus(second output + offset).

    A target at a bound counts as any value beyond it (Tobin 1958), since predictions are censored there.

    Args:
        constant: There is no second output, so all rows have one scale.
    """

    def __init__(self, target: TargetScale, constant: bool, models: int | None) -> None:
        super().__init__(target, models)
        self.width = 1 if constant else 2
        self.offset = self._parameter()
        support = target.support
        margin = 0.5 if support.kind == "count" else 0.0
        # Each bound that targets touch, with 1 for the lower and −1 for the upper.
        self.edges = []
        if support.touches_low and support.low is not None:
            self.edges.append((self._standardised(support.low + margin), 1))
        if support.touches_high and support.high is not None:
            self.edges.append((self._standardised(support.high - margin), -1))

    def _location_and_scale(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.offset + outputs[..., 1] if self.width > 1 else self.offset
        location = outputs[..., 0]
        return location, (functional.softplus(raw) + MIN_STD).expand_as(location)

    def _censored(
        self, nll: Tensor, y: Tensor, location: Tensor, scale: Tensor, log_cdf: Callable[[Tensor], Tensor]
    ) -> Tensor:
        for edge, side in self.edges:
            nll = torch.where(side * y <= side * edge, -log_cdf(side * (edge - location) / scale), nll)
        return nll

    def as_monitored(self, predictive: Predictive) -> Predictive:
        return RoughlyCensored(predictive, self.edges) if self.edges else predictive

    def _gaussian_nll(self, mean: Tensor, std: Tensor, y: Tensor, y_std: Tensor | None) -> Tensor:
        std = std if y_std is None else std.hypot(y_std)
        return self._censored(gaussian_nll(mean, std, y), y, mean, std, _log_normal_cdf)

    def outputs_for(self, location: Tensor, dispersion: Tensor, gates: Sequence[Tensor] = ()) -> Tensor:
        raw = inverse_softplus((dispersion - MIN_STD).clamp_min(MIN_STD**2))
        return functional.pad(torch.stack(torch.broadcast_tensors(location, raw), -1), (0, self.width - 2))

    @torch.no_grad()
    def start(self, outputs: Tensor, y: Tensor) -> None:
        """The scale starts at the residuals' size."""
        std = (outputs[..., 0] - y).square().mean(-1, keepdim=True).sqrt().clamp_min(MIN_STD)
        drift = outputs[..., 1].mean(-1, keepdim=True) if self.width > 1 else 0
        self.offset.copy_(inverse_softplus(std) - drift)


class Gaussian(LocationScale):
    """With a `fixed_std`, in the target's units, all rows have that std and it is not learnt."""

    def __init__(
        self, target: TargetScale, constant: bool, models: int | None, fixed_std: float | None = None
    ) -> None:
        super().__init__(target, constant or fixed_std is not None, models)
        self.fixed_std = fixed_std
        self.offset.requires_grad_(fixed_std is None)

    def forward(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return self._location_and_scale(outputs)

    def nll(self, outputs: Tensor, batch: Batch) -> Tensor:
        mean, std = self(outputs)
        return self._gaussian_nll(mean, std, batch.y, batch.y_std)

    def predictive(self, outputs: Tensor) -> Normal:
        mean, std = self(outputs)
        return Normal(mean, aleatoric=std.square())

    def mixture(self, outputs: Tensor) -> Mixture:
        return Mixture(*self(outputs))

    @torch.no_grad()
    def start(self, outputs: Tensor, y: Tensor) -> None:
        if self.fixed_std is None:
            super().start(outputs, y)
        else:
            above_floor = max(self.fixed_std / self.target.std - MIN_STD, 1e-9)
            self.offset.copy_(inverse_softplus(torch.tensor(above_floor)))
