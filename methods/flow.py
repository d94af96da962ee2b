"""A conditional normalising flow on the target, with zuko's rational-quadratic spline (Durkan et al. 2019).

One network gives a location μ(x), a scale σ(x) and the knots of a monotonic spline Tₓ. With u = (y − μ)/σ:

    log p(y | x) = log N(Tₓ(u) | 0, 1) + log Tₓ′(u) − log σ

Where the spline is the identity, this is `mve`.
"""

from torch import Tensor

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.spline_flow import SplineFlow, bent_log_density, spline
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.running.trainable import make_trainable
from search_spaces.flow import FlowConfig
from search_spaces.space import Shape

# Choosing an epoch needs a far coarser quadrature than reporting a score does.
_VALIDATION_NODES = 2


class Flow(LikelihoodNetwork[FlowConfig]):
    def __init__(self, config: FlowConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, self.output.width + 3 * config.bins - 1)

    def _conditioned(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's location, scale and knots."""
        outputs = self.network(batch)
        location, scale = self.output(outputs)
        return location, scale, self.config.spline_gain * outputs[:, self.output.width :]

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        location, scale, knots = self._conditioned(batch)
        return Loss(scale.log() - bent_log_density(spline(knots), (batch.y - location) / scale))

    def predict_roughly(self, batch: Batch) -> SplineFlow:
        return SplineFlow(*self._conditioned(batch), nodes=_VALIDATION_NODES)

    def predict_batch(self, batch: Batch) -> SplineFlow:
        return SplineFlow(*self._conditioned(batch))


trainable = make_trainable(Flow, FlowConfig)
