"""The posterior of a network with a linear path, in coordinates that a chain crosses quickly.

The outputs are g(x) + x·β, where x ends in a 1. Every hidden unit adds a slope, so the data hold the sum of
all slopes far more tightly than any one, and that would limit the step size. In place of β, a position
therefore holds the whole model's slopes, β + X⁺g(X), where X⁺ fits a line to the training rows. A weight then
moves only what no line explains. This is a shear: it keeps volumes, and so the posterior is the same.
"""

import torch
from torch import Tensor
from torch.nn import functional

from methods.core.batch import Batch
from methods.core.label_noise import label_variance, relative_weights
from methods.core.likelihood import MIN_STD
from methods.parts.sampling.backpropagation import ForwardPass
from methods.parts.sampling.stacked_models import StackedModels
from search_spaces.hmc import HmcConfig


def with_linear_path(outputs: Tensor, x: Tensor, slopes: Tensor) -> Tensor:
    """`outputs` [samples, rows, outputs], plus `slopes` [samples, outputs, features + 1], if any."""
    return outputs + (slopes @ _design(x).T).mT if slopes.numel() else outputs


def _design(x: Tensor) -> Tensor:
    return functional.pad(x, (0, 1), value=1)


def _line_fitter(x: Tensor, weight: Tensor) -> Tensor:
    """X⁺ transposed, [rows, features + 1]. A ridge keeps it small where columns repeat each other."""
    root = weight.sqrt()[:, None]
    left, values, right = torch.linalg.svd(root * _design(x).double(), full_matrices=False)
    return ((root * left * values / (values.square() + 1)) @ right).to(x).contiguous()


class Posterior:
    """A position is a vector of `models`, and then, with a `linear_path`, the whole model's slopes.

    Attributes:
        sizes: Of a position's parts, each of which has about one scale.
    """

    def __init__(self, models: StackedModels, rows: Batch, config: HmcConfig) -> None:
        self._models, self._rows, self._config = models, rows, config
        self._weight, self._prior_stds = relative_weights(rows), models.prior_stds(config.prior_std)
        # Without hidden layers, the network is that line already.
        linear_path = config.linear_path and config.depth > 0
        self._fitter = _line_fitter(rows.x, self._weight) if linear_path else rows.x[:, :0]
        self._slopes = (models.output.width, self._fitter.shape[1])
        self._parts = [sum(models.sizes), models.output.width * self._fitter.shape[1]]
        self.sizes = models.sizes + self._parts[1:] * linear_path
        # What `gradient` reads, as it reads it.
        self._x = rows.x.T.contiguous().expand(config.chains, -1, -1)
        self._design = _design(rows.x)[:, : self._slopes[1]].T.contiguous()
        self._row_weight, self._prior_precision = self._weight.to(rows.x), self._prior_stds**-2
        self._fixed_offset = (
            [] if config.noise_std is None else [models.get_parameter("output.offset").detach()]
        )

    def _slopes_of(self, outputs: Tensor) -> Tensor:
        return outputs.mT.contiguous() @ self._fitter

    @torch.no_grad()
    def start(self) -> Tensor:
        """The positions of the models as they are, with β = 0."""
        slopes = self._models(self._rows.x, self._slopes_of)
        return torch.cat([self._models.vectors(), slopes.flatten(1)], dim=1)

    @torch.no_grad()
    def weights(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """The models' vectors, and β [samples, outputs, features + 1]."""
        vectors, whole = positions.split(self._parts, dim=1)
        own = self._models.at(vectors, self._rows.x, self._slopes_of)
        return vectors, whole.unflatten(1, self._slopes) - own

    def potential(self, positions: Tensor) -> Tensor:
        """The negative log density, up to a constant, [chains]."""
        vectors, whole = positions.split(self._parts, dim=1)

        def given(outputs: Tensor) -> Tensor:
            slopes = whole.unflatten(1, self._slopes) - self._slopes_of(outputs)
            nll = self._models.output.nll(with_linear_path(outputs, self._rows.x, slopes), self._rows)
            # The Metropolis test takes a small difference of two large sums.
            return nll.double() @ self._weight + slopes.square().sum((1, 2)) / (2 * self._config.prior_std**2)

        prior = (vectors / self._prior_stds).square().sum(1) / 2
        return self._models.at(vectors, self._rows.x, given) + prior

    def gradient(self, positions: Tensor) -> Tensor:
        """Of `potential`, [chains, dimensions]."""
        vectors, whole = positions.split_with_sizes(self._parts, dim=1)
        offset, *parameters = *self._fixed_offset, *vectors.split_with_sizes(self._models.sizes, dim=1)
        network = ForwardPass(self._config, parameters, self._x)
        slopes = whole.view(len(whole), *self._slopes) - network.outputs @ self._fitter
        of_outputs, of_offset = self._nll_gradient(network.outputs + slopes @ self._design, offset)
        of_slopes = (of_outputs @ self._design.T).add_(slopes, alpha=self._config.prior_std**-2)
        of_network = network.backward(of_outputs - of_slopes @ self._fitter.T)
        of_vectors = torch.cat(of_network if self._fixed_offset else [of_offset, *of_network], dim=1)
        return torch.cat([of_vectors.addcmul_(vectors, self._prior_precision), of_slopes.flatten(1)], dim=1)

    def _nll_gradient(self, outputs: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
        """A `Gaussian` likelihood's, by `outputs` [chains, outputs, rows] and its `offset` [chains, 1]."""
        has_head = outputs.shape[1] > 1
        raw = offset + outputs[:, 1] if has_head else offset
        std = functional.softplus(raw).add_(MIN_STD)
        variance, error = label_variance(std * std, self._rows), outputs[:, 0] - self._rows.y
        of_mean = error * self._row_weight / variance
        of_raw = self._row_weight.addcmul(of_mean, error, value=-1).mul_(std * raw.sigmoid() / variance)
        return torch.stack([of_mean, of_raw], 1) if has_head else of_mean[:, None], of_raw.sum(
            1, keepdim=True
        )
