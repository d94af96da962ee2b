"""Training a network's first output as the mean: alone, or as a burn-in before the rest."""

from collections.abc import Callable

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


def squared_error(network: Network) -> BatchLoss:
    """The loss of the network's first output, with one sample of its noise."""

    def loss(batch: Batch, noise: Noise) -> Loss:
        return Loss(squared_errors(network(batch, noise)[..., 0], batch))

    return loss


def mean_stage(name: str, network: Network, epochs: int) -> BatchStage:
    """Descent on the squared error, to the epoch whose point forecast is best."""
    loss = squared_error(network)
    return BatchStage(name, loss, network.config, epochs, lambda batch: Point(network(batch)[:, 0]))


def starting_rows(data: TrialData, trainer: Trainer) -> Batch:
    """Some of the training rows, to be counted equally."""
    return trainer.batch(rows_to_start_from(data.train)).at_most(_RESIDUAL_ROWS)


def burn_in(
    method: Method,
    network: Network,
    data: TrialData,
    trainer: Trainer,
    members: Members | None = None,
    row_loss: Callable[[Tensor, Batch], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Train the mean alone for `config.burn_in` of the epochs, with no validation and no pruning.

    Dropout is on, but stochastic weights sit at their means. `row_loss`, of the network's outputs, takes the
    place of the squared error.

    Returns:
        For some of the training rows, the network's outputs [(members,) rows, outputs] and the targets.
    """

    def loss(batch: Batch, noise: Noise) -> Loss:
        outputs = network(batch, noise if network.drops else None)
        return Loss(row_loss(outputs, batch) if row_loss else squared_errors(outputs[..., 0], batch))

    config = method.config
    epochs = int(config.burn_in * trainer.epochs)
    trainer.run(method, data, BatchStage("burn_in", loss, config, epochs, members=members, cool_down=False))
    some = starting_rows(data, trainer)
    with torch.no_grad():
        return network(some), some.y
