"""A trained network's Gauss-Newton matrix, by laplace-torch. Only fitting imports it: it takes seconds."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from methods.parts.curvature.posteriors import DenseCurvature, FactoredCurvature
from search_spaces.laplace import LaplaceConfig

# Its dependencies' use of a deprecated part of torch is nothing that our users can act on.
with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from laplace import DiagLaplace, Laplace
    from laplace.curvature import GGNInterface
    from laplace.utils import subnetmask

_KRON_ROWS = 4096
# laplace-torch's Jacobian of a batch costs the square of its rows, and holds rows × weights numbers.
_JACOBIAN_ROWS = 64
_JACOBIAN_NUMBERS = 1 << 22


class _Scaled(nn.Module):
    """A network times its inputs' last column, which so scales each row's Jacobian."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x[:, :-1]) * x[:, -1:]


def _loader(x: Tensor, y: Tensor, batch_size: int) -> DataLoader:
    """Batches by slicing, not row by row."""
    batches = [slice(start, start + batch_size) for start in range(0, len(y), batch_size)]
    return DataLoader(TensorDataset(x, y[:, None]), sampler=batches, batch_size=None)


def _subnetwork(config: LaplaceConfig, network: nn.Module, size: int, loader: DataLoader) -> Tensor:
    mask: Any
    match config.subnetwork:
        case "variance":
            diagonal = DiagLaplace(network, "regression", backend=GGNInterface)
            mask = subnetmask.LargestVarianceDiagLaplaceSubnetMask(network, size, diagonal)
        case "swag_variance":
            mask = subnetmask.LargestVarianceSWAGSubnetMask(network, size, "regression", swag_lr=1e-3)
        case "magnitude":
            mask = subnetmask.LargestMagnitudeSubnetMask(network, size)
        case _:
            mask = subnetmask.RandomSubnetMask(network, size)
    return mask.select(loader)


def measure_curvature(
    curvature: DenseCurvature | FactoredCurvature,
    config: LaplaceConfig,
    network: nn.Module,
    x: Tensor,
    y: Tensor,
    row_weight: Tensor | None = None,
) -> None:
    """Fill `curvature` with Σ weight · JᵀJ over the rows, for the parameters that require a gradient."""
    if row_weight is not None:
        root = row_weight.sqrt()
        network, x, y = _Scaled(network), torch.column_stack([x, root]), root * y
    weights = sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)
    loader = _loader(x, y, min(_JACOBIAN_ROWS, max(1, _JACOBIAN_NUMBERS // weights)))
    indices = torch.arange(weights, device=x.device)
    # The default backend builds a full matrix column by column, which is many times slower.
    options: dict[str, Any] = {"subset_of_weights": "all", "backend": GGNInterface}
    if config.hessian == "kron":
        loader, options["backend"] = _loader(x, y, _KRON_ROWS), None
    if config.subnetwork != "none":
        indices = _subnetwork(config, network, min(config.subnetwork_size, weights), loader)
        # It accepts indices on the CPU only.
        options |= {"subset_of_weights": "subnetwork", "subnetwork_indices": indices.cpu()}
    laplace = Laplace(network, "regression", hessian_structure=config.hessian, **options)
    laplace.fit(loader)
    if isinstance(curvature, DenseCurvature):
        curvature.set_matrix(laplace.H if config.hessian == "full" else laplace.H.diag(), indices)
    elif config.hessian == "kron":
        curvature.set_kronecker(laplace.H.eigenvectors, laplace.H.eigenvalues)
    else:
        curvature.eigenvalues = laplace.H
