"""Training a network's first output as the mean: alone, or as a burn-in before the rest."""

import torch
from torch import Tensor

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.label_noise import rows_to_start_from, squared_errors
from methods.core.loss import Loss
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.predictive.base import Point
from methods.core.rows import TrialData
from methods.core.stage import BatchLoss, BatchStage, Members
from methods.core.training import Trainer

_RESIDUAL_ROWS = 4096


def squared_error(network: Network, sampled: bool = True) -> BatchLoss:
    """The loss of the network's first output, with one sample of its noise or with none."""

    def loss(batch: Batch, noise: Noise) -> Loss:
        return Loss(squared_errors(network(batch, noise if sampled else None)[..., 0], batch))

    return loss


def mean_stage(name: str, network: Network, epochs: int) -> BatchStage:
    """Descent on the squared error, to the epoch whose point forecast is best."""
    loss = squared_error(network)
    return BatchStage(name, loss, network.config, epochs, lambda batch: Point(network(batch)[:, 0]))


def burn_in(
    method: Method, network: Network, data: TrialData, trainer: Trainer, members: Members | None = None
) -> tuple[Tensor, Tensor]:
    """Train the mean alone for `config.burn_in` of the epochs, with no validation and no pruning.

    Dropout is on, but stochastic weights sit at their means.

    Returns:
        For some of the training rows, the network's outputs [(members,) rows, outputs] and the targets.
    """
    config = method.config
    loss = squared_error(network, sampled=network.dropout_rate > 0)
    epochs = int(config.burn_in * trainer.epochs)
    trainer.run(method, data, BatchStage("burn_in", loss, config, epochs, members=members, cool_down=False))
    some = trainer.batch(rows_to_start_from(data.train)).at_most(_RESIDUAL_ROWS)
    with torch.no_grad():
        return network(some), some.y
