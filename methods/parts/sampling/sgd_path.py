"""A trained network that goes on with SGD at a constant rate, while snapshots of its weights are taken."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.core.stage import BatchStage
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.parts.sampling.stochastic_weights import StochasticWeights
from search_spaces.shared import SgdPathConfig
from search_spaces.space import Shape

PathConfigT = TypeVar("PathConfigT", bound=SgdPathConfig)


def is_snapshot(step: int, steps: int, snapshots: int) -> bool:
    """Evenly spaced, and ending at the last step. With too few steps, each of them is one."""
    return step * snapshots // steps > (step - 1) * snapshots // steps


class SgdPath(LikelihoodNetwork[PathConfigT]):
    def __init__(self, config: PathConfigT, shape: Shape, seed: int, samples_trunk: bool = False) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, self.output.width)
        self.samples_trunk = samples_trunk
        sampled = self.network if samples_trunk else self.network.top()
        self.weights = StochasticWeights(sampled, config.stochastic_names, samples_trunk)

    def predict_roughly(self, batch: Batch) -> Predictive:
        """With the one set of weights that there is before any snapshot."""
        return self.output.predictive(self.network(batch))

    def snapshot_stage(self, epochs: int, keep: Callable[[Tensor], None]) -> BatchStage:
        """`keep` gets each snapshot [weights]. Unless the trunk is sampled, run it on `network.embedded`."""

        def loss(batch: Batch, noise: Noise) -> Loss:
            outputs = self.network(batch) if self.samples_trunk else self.network.from_features(batch.x)
            return Loss(self.output.nll(outputs, batch))

        def after_step(step: int, steps: int) -> None:
            if is_snapshot(step, steps, self.config.snapshots):
                keep(self.weights.vector())

        sgd = self.config.model_copy(update={"lr": self.config.swag_lr, "optimizer": "sgd"})
        moved = self.weights.parameters()
        return BatchStage(
            "snapshots", loss, sgd, epochs, parameters=moved, cool_down=False, after_step=after_step
        )
