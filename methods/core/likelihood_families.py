"""The likelihoods beside the Gaussian, and the choice among them all."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.special import log_ndtr

from methods.core.batch import Batch
from methods.core.likelihood import MIN_STD, Gaussian, Likelihood, LocationScale, inverse_softplus
from methods.core.predictive.base import Predictive
from methods.core.predictive.bounded import Beta, Body, Gamma, Hurdle, LogNormal, NegativeBinomial
from methods.core.predictive.family import Family, FamilyPool, Standardised
from methods.core.predictive.mixture import Mixture, PooledMixtures
from methods.core.predictive.student_t import StudentT, student_log_density
from search_spaces.likelihoods import body_of
from search_spaces.space import Config
from search_spaces.target import UNSCALED, Support, TargetScale

# A Student t has a variance above 2 degrees of freedom, and is all but Gaussian at 150.
_LEAST_DF, _MOST_LOG_EXTRA_DF = 2.2, 5.0
_BODIES: dict[str, type[Body]] = {
    "gamma": Gamma,
    "lognormal": LogNormal,
    "beta": Beta,
    "negative_binomial": NegativeBinomial,
}
# The log link turns linear this many stds above the target's mean, so that it never extrapolates wildly.
_LINEAR_ABOVE = 4
# Of a logit, or of a location's logarithm below that point.
_LINK_REACH = 20.0
# Beyond these, differences of log Γ lose their digits, or nearly all of the mass underflows.
_LEAST_DISPERSION, _MOST_DISPERSION, _MOST_LOGNORMAL_DISPERSION = 1e-5, 30.0, 1e4


class HeavyTailed(LocationScale):
    """A Student t, whose degrees of freedom all rows share."""

    def __init__(self, target: TargetScale, constant: bool, models: int | None) -> None:
        super().__init__(target, constant, models)
        self.log_extra_df = self._parameter(1.0)

    @property
    def shape_parameters(self) -> list[Tensor]:
        return [self.log_extra_df]

    @property
    def _df(self) -> Tensor:
        return _LEAST_DF + self.log_extra_df.clamp_max(_MOST_LOG_EXTRA_DF).exp()

    def _log_cdf(self, t: Tensor) -> Tensor:
        """Wallace's normal approximation, as torch has no cdf of a t to differentiate."""
        df = self._df
        ratio = t.square() / df + 1e-12
        return log_ndtr(t * (ratio.log1p() / ratio).sqrt() * (8 * df + 1) / (8 * df + 3))

    def nll(self, outputs: Tensor, batch: Batch) -> Tensor:
        location, scale = self._location_and_scale(outputs)
        # torch's own Student t checks its degrees of freedom, which would make a GPU wait at every step.
        nll = -student_log_density(batch.y - location, scale, self._df)
        return self._censored(nll, batch.y, location, scale, self._log_cdf)

    def predictive(self, outputs: Tensor) -> StudentT:
        location, scale = self._location_and_scale(outputs)
        df = self._df.expand_as(location)
        return StudentT(location, torch.zeros_like(location), scale.square() * df / (df - 2), df)

    def mixture(self, outputs: Tensor) -> FamilyPool:
        return FamilyPool(self.predictive(outputs))

    def start(self, outputs: Tensor, y: Tensor) -> None:
        super().start(outputs, y)
        Likelihood.start(self, outputs, y)


class GaussianMixture(LocationScale):
    """`count` Gaussians around the location, in units of the scale (Bishop 1994).

    Each has a logit, a shift and a log scale. Unless the noise is constant, further outputs add to those.
    """

    def __init__(self, target: TargetScale, constant: bool, models: int | None, count: int = 3) -> None:
        super().__init__(target, constant, models)
        # They start side by side, the outer ones a little wider.
        places = [(2 * number + 1 - count) / max(count - 1, 1) for number in range(count)]
        shifts, log_scales = [0.8 * at for at in places], [0.2 * abs(at) - 0.5 for at in places]
        self.components = self._parameter([0.0] * count + shifts + log_scales)
        self.width += 0 if constant else self.components.shape[-1]

    @property
    def shape_parameters(self) -> list[Tensor]:
        return [self.components]

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means, stds and log weights, each [..., rows, components]."""
        location, scale = (part[..., None] for part in self._location_and_scale(outputs))
        raw = self.components + outputs[..., 2 : self.width] if self.width > 1 else self.components
        logits, shifts, log_scales = raw.chunk(3, -1)
        means = location + scale * shifts
        stds = scale * functional.softplus(log_scales + math.log(math.e - 1)) + MIN_STD
        return means, stds, logits.log_softmax(-1).expand_as(means)

    def nll(self, outputs: Tensor, batch: Batch) -> Tensor:
        means, stds, log_weights = self._parts(outputs)
        y_std = None if batch.y_std is None else batch.y_std[..., None]
        return -(log_weights - self._gaussian_nll(means, stds, batch.y[..., None], y_std)).logsumexp(-1)

    def predictive(
        self, outputs: Tensor, widening: Tensor | float = 1.0, y_std: Tensor | None = None
    ) -> Mixture:
        means, stds, log_weights = (part.movedim(-1, 0) for part in self._parts(outputs))
        stds = widening * stds if y_std is None else (widening * stds).hypot(y_std)
        return Mixture(means, stds, log_weights.double().softmax(0))

    def mixture(self, outputs: Tensor) -> PooledMixtures:
        means, stds, log_weights = (part.movedim(-1, 1) for part in self._parts(outputs))
        return PooledMixtures(means, stds, log_weights.double().softmax(1))

    def start(self, outputs: Tensor, y: Tensor) -> None:
        super().start(outputs, y)
        Likelihood.start(self, outputs, y)


class Link(NamedTuple):
    """From an output to a body's location, so that outputs of a size near 1 describe the training rows.

    Attributes:
        mean, std: Of the training rows, in the body's units.
        logit: Whether the location lies below 1. Otherwise the link is a logarithm that turns linear.
    """

    mean: float
    std: float
    logit: bool

    @property
    def gain(self) -> float:
        """About the std of the linked location, and about the dispersion of all rows together."""
        return min(self.std / (self.mean * (1 - self.mean) if self.logit else self.mean), 1.0)

    @property
    def _knee(self) -> float:
        return self.mean + _LINEAR_ABOVE * self.std

    @property
    def _centre(self) -> float:
        return math.log(self.mean / (1 - self.mean) if self.logit else math.expm1(self.mean / self._knee))

    def location(self, output: Tensor) -> Tensor:
        linked = (self._centre + self.gain * output).clamp_min(-_LINK_REACH)
        return (
            linked.clamp_max(_LINK_REACH).sigmoid()
            if self.logit
            else self._knee * functional.softplus(linked)
        )

    def output(self, location: Tensor) -> Tensor:
        linked = location.logit() if self.logit else inverse_softplus(location / self._knee)
        return (linked - self._centre) / self.gain


class Bounded(Likelihood):
    """A `Body` of the distance from the lower bound: in the target's units, or for a beta as a share.

    The outputs give the body's location, a logit for each bound that has a mass, and the log dispersion.
    The first logit is of all rows, and a second of the rows that are left.

    Attributes:
        gated: The bounds that have a mass, as 0 and 1.
    """

    def __init__(
        self, body: type[Body], hurdle: bool, target: TargetScale, constant: bool, models: int | None
    ) -> None:
        super().__init__(target, models)
        support = target.support
        self.body, self._constant = body, constant
        low = support.low or 0.0
        self._ends = low, (support.high or 0.0) if body is Beta else low + 1
        touched = (support.touches_low, support.touches_high)
        self.gated = [end for end in (0, 1) if hurdle and touched[end]]
        self.width = len(self.gated) + (1 if constant else 2)
        self.offset = self._parameter([0.0] * (len(self.gated) + 2))
        length = self._ends[1] - low
        self.link = Link((target.mean - low) / length, target.std / length, logit=body is Beta)

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor, list[Tensor]]:
        """The location, the dispersion and the gates' logits, in float64."""
        outputs = outputs[..., : self.width].double()
        raw = self.offset + (functional.pad(outputs, (0, 1)) if self._constant else outputs)
        output, *gates, log_dispersion = raw.unbind(-1)
        gain = self.link.gain
        least = max(MIN_STD * gain, _LEAST_DISPERSION)
        most = _MOST_LOGNORMAL_DISPERSION if self.body is LogNormal else _MOST_DISPERSION
        dispersion = (log_dispersion + math.log(gain)).clamp(math.log(least), math.log(most)).exp()
        return self.link.location(output), dispersion, gates

    def outputs_for(self, location: Tensor, dispersion: Tensor, gates: Sequence[Tensor] = ()) -> Tensor:
        outputs = self.link.output(location), *gates, (dispersion / self.link.gain).log()
        return torch.stack(torch.broadcast_tensors(*outputs), -1)

    def is_at(self, end: int, y: Tensor) -> Tensor:
        """Compared while standardised, because there a bound and a target at it are rounded alike."""
        bound = self._standardised(self._ends[end])
        return y >= bound if end else y <= bound

    def body_values(self, y: Tensor) -> Tensor:
        """What the body describes, for standardised targets. A row at a bound gets a harmless value."""
        own = self.link.mean + self.link.std * y.double()
        if self.body.discrete:
            return (own.round() - len(self.gated)).clamp_min(0)
        # Standardising has lost anything nearer to a bound.
        resolution = torch.finfo(y.dtype).eps
        most = 1 - max(resolution * (1 - self.link.mean), 1e-15) if self.body is Beta else None
        return own.clamp(resolution * self.link.mean, most)

    def nll(self, outputs: Tensor, batch: Batch) -> Tensor:
        location, dispersion, gates = self._parts(outputs)
        nll = -self.body.distribution(location, dispersion).log_prob(self.body_values(batch.y))
        for end, logit in reversed(list(zip(self.gated, gates, strict=True))):
            nll = torch.where(self.is_at(end, batch.y), 0, nll + logit) + functional.softplus(-logit)
        return nll.to(batch.y.dtype)

    def _family(self, outputs: Tensor) -> Family:
        location, dispersion, gates = self._parts(outputs)
        body = self.body(location, dispersion)
        if not gates:
            return body
        masses = [torch.zeros_like(location)] * 2
        for end, logit in zip(self.gated, gates, strict=True):
            masses[end] = (1 - masses[0]) * logit.clamp(-_LINK_REACH, _LINK_REACH).sigmoid()
        return Hurdle(body, *masses)

    def predictive(self, outputs: Tensor) -> Predictive:
        return Standardised(self._family(outputs), self.target, self._ends, self.body.discrete)

    def mixture(self, outputs: Tensor) -> Predictive:
        return Standardised(FamilyPool(self._family(outputs)), self.target, self._ends, self.body.discrete)

    def prepare(self, y: Tensor) -> None:
        """At the distribution of all rows together."""
        self.start(y.new_zeros(len(y), self.width), y)

    def burn_in_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """All rows have one dispersion."""
        if self._constant:
            return self.nll(outputs, batch)
        return self.nll(functional.pad(outputs[..., : self.width - 1], (0, 1)), batch)


def likelihood_for(config: Config, target: TargetScale = UNSCALED, models: int | None = None) -> Likelihood:
    """The one place that chooses a likelihood, from whichever of its hyperparameters `config` has."""
    name, constant = getattr(config, "likelihood", None), getattr(config, "noise", "head") == "constant"
    constant = constant or getattr(config, "gives_location_only", False)
    if name is None:
        # Such a method builds a loss of its own on the Gaussian, and knows of no bounds.
        name, target = "gaussian", replace(target, support=Support())
    if name == "gaussian":
        return Gaussian(target, constant, models, getattr(config, "noise_std", None))
    if name == "student_t":
        return HeavyTailed(target, constant, models)
    if name == "mixture":
        return GaussianMixture(target, constant, models, getattr(config, "components", 3))
    return Bounded(_BODIES[body_of(name)], name != body_of(name), target, constant, models)
