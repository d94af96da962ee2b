"""A network whose trunk has sampled weights too."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.parts.sampling.stochastic_weights import TRUNK_PREFIX, StochasticWeights

_RUNNING = ("running_mean", "running_var")


class SampleStatistics(nn.Module):
    """Batch norm's statistics for each weight sample: those of the trained weights do not fit a sample."""

    def __init__(self) -> None:
        super().__init__()
        # [samples, numbers]: each layer's running mean and variance.
        self.values: Tensor = nn.Buffer(torch.empty(0))

    @torch.no_grad()
    def refresh(
        self,
        network: Network,
        weights: StochasticWeights,
        samples: Iterable[Tensor],
        batches: Iterable[Batch],
    ) -> None:
        """Average each sample's batch statistics over `batches` of rows."""
        embedding, running = network.embedding, _running(network)
        assert embedding is not None
        inputs = [embedding.trunk_inputs(rows) for rows in batches]
        norms = [layer for layer in embedding.trunk.modules() if hasattr(layer, "running_var")]
        momenta = [layer.momentum for layer in norms]
        values = []
        for sample in samples:
            statistics = {name: value.clone() for name, value in running.items()}
            own = {
                name.removeprefix(TRUNK_PREFIX): tensor
                for name, tensor in (weights.named(sample) | statistics).items()
                if name.startswith(TRUNK_PREFIX)
            }
            for number, batch in enumerate(inputs if running else []):
                for layer in norms:
                    layer.training, layer.momentum = True, 1 / (number + 1)  # type: ignore[assignment]
                torch.func.functional_call(embedding.trunk, own, batch)
            values.append(torch.cat([embedding.like, *statistics.values()]))
        for layer, momentum in zip(norms, momenta, strict=True):
            layer.training, layer.momentum = False, momentum
        self.values = torch.stack(values)

    def outputs(
        self, network: Network, weights: StochasticWeights, samples: Iterable[Tensor], batch: Batch
    ) -> Tensor:
        """[samples, rows, outputs], one sample after another: a trunk's weights and activations are large."""
        running, outputs = _running(network), []
        for sample, values in zip(samples, self.values, strict=True):
            pieces = values.split([len(value) for value in running.values()])
            statistics = {name: piece.to(running[name]) for name, piece in zip(running, pieces, strict=True)}
            outputs.append(torch.func.functional_call(network, weights.named(sample) | statistics, (batch,)))
        return torch.stack(outputs)


def _running(network: Network) -> dict[str, Tensor]:
    return {name: value for name, value in network.named_buffers() if name.endswith(_RUNNING)}
