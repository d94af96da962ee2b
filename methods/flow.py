"""A conditional normalising flow on the target, with zuko's rational-quadratic spline (Durkan et al. 2019).

One network gives a location μ(x), a scale σ(x) and the knots of a monotonic spline Tₓ. With u = (y − μ)/σ:

    log p(y | x) = log N(Tₓ(u) | 0, 1) + log Tₓ′(u) − log σ

Where the spline is the identity, this is `mve`.
"""

from torch import Tensor

from methods.core.backbones import Network
from methods.core.gaussian import GaussianOutput, burn_in
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.spline_flow import SplineFlow, bent_log_density, spline
from methods.core.rows import TrialData
from methods.core.stage import Stage
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.flow import FlowConfig
from search_spaces.space import Shape

# Choosing an epoch needs a far coarser quadrature than reporting a score does.
_VALIDATION_NODES = 2


class Flow(Method[FlowConfig]):
    def __init__(self, config: FlowConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.output = GaussianOutput()
        self.network = Network(config, shape, self.output.width + 3 * config.bins - 1)

    def _conditioned(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each row's location, scale and knots."""
        outputs = self.network(x)
        location, scale = self.output(outputs)
        return location, scale, self.config.spline_gain * outputs[:, self.output.width :]

    def loss(self, x: Tensor, y: Tensor, noise: Noise) -> Tensor:
        location, scale, knots = self._conditioned(x)
        return (scale.log() - bent_log_density(spline(knots), (y - location) / scale)).mean()

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        burn_in(self, self.network, self.output, self.config, data, trainer)
        stage = Stage("train", self.loss, self.config, trainer.epochs_left, self._predict_coarsely)
        trainer.run(self, data, stage)

    def _predict_coarsely(self, x: Tensor) -> SplineFlow:
        return SplineFlow(*self._conditioned(x), nodes=_VALIDATION_NODES)

    def predict(self, x: Tensor) -> SplineFlow:
        return SplineFlow(*self._conditioned(x))


trainable = make_trainable(Flow, FlowConfig)
