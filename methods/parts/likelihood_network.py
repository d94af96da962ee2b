"""A network whose outputs are the parameters of a likelihood."""

from collections.abc import Callable
from typing import TypeVar

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.likelihood_families import likelihood_for
from methods.core.loss import Loss
from methods.core.method import BatchMethod
from methods.core.noise import Noise
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.stage import BatchStage, Members
from methods.core.training import Trainer
from methods.parts.mean_training import burn_in, starting_rows
from search_spaces.shared import BurnInConfig
from search_spaces.space import Shape

ConfigT = TypeVar("ConfigT", bound=BurnInConfig)


class LikelihoodNetwork(BatchMethod[ConfigT]):
    """After a burn-in, it minimises the negative log likelihood.

    A subclass makes the `network`, with at least `output.width` outputs.
    """

    network: Network

    def __init__(self, config: ConfigT, shape: Shape, seed: int, models: int | None = None) -> None:
        """`models` is the number of networks, if several train together."""
        super().__init__(config, shape, seed)
        self.output = likelihood_for(config, shape.target, models)

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        return Loss(self.output.nll(self.network(batch, noise), batch))

    def burn_in(self, data: TrialData, trainer: Trainer, members: Members | None = None) -> None:
        """Train the location alone, and start the likelihood from its residuals."""
        self.output.prepare(starting_rows(data, trainer).y)
        self.output.start(*burn_in(self, self.network, data, trainer, members, self.output.burn_in_loss))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.burn_in(data, trainer)
        trainer.run(self, data, self.main_stage(trainer.epochs_left))

    def main_stage(self, epochs: int, members: Members | None = None) -> BatchStage:
        def monitored(predict: Callable[[Batch], Predictive]) -> Callable[[Batch], Predictive]:
            return lambda batch: self.output.as_monitored(predict(batch))

        members = members and Members(members.count, monitored(members.predict))
        predict = monitored(self.predict_roughly)
        return BatchStage("train", self.loss, self.config, epochs, predict, members=members)

    def predict_roughly(self, batch: Batch) -> Predictive:
        """What chooses the best epoch. A method whose prediction is costly gives a cheaper one."""
        return self.predict_batch(batch)
