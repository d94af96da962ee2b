"""A network's Gauss-Newton matrix ΣJᵀJ in its eigenbasis: all that a Laplace posterior has to store.

The posterior has one variance along each eigenvector, so a new prior or noise needs no new factorisation.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

# For each parameter tensor, (g [rows, outputs], a [rows, inputs]): a row's gradient is the outer product gaᵀ.
Gradients = list[tuple[Tensor, Tensor]]
# Variances along the eigenvectors → each row's variance, J Σ Jᵀ.
RowVariance = Callable[[Tensor], Tensor]


def row_gradients(network: nn.Module, layer_names: list[str], x: Tensor) -> tuple[Tensor, Gradients]:
    """The network's output [rows], and its gradients in the named linear layers' weights and biases.

    A Jacobian has rows × weights numbers, and these factors only rows × units.
    """
    layers = [network.get_submodule(name) for name in layer_names]

    def total(shifts: list[Tensor]) -> tuple[Tensor, tuple[Tensor, list[Tensor]]]:
        inputs: list[Tensor] = []

        def tap(layer: nn.Module, arguments: tuple[Tensor], output: Tensor) -> Tensor:
            inputs.append(arguments[0])
            return output + shifts[layers.index(layer)]

        hooks = [layer.register_forward_hook(tap) for layer in layers]
        try:
            output = network(x)[:, 0]
        finally:
            for hook in hooks:
                hook.remove()
        return output.sum(), (output, inputs)

    shifts = [x.new_zeros(len(x), len(layer.get_parameter("bias"))) for layer in layers]
    slopes, (output, inputs) = torch.func.grad(total, has_aux=True)(shifts)
    ones = x.new_ones(len(x), 1)
    return output, [pair for g, a in zip(slopes, inputs, strict=True) for pair in ((g, a), (g, ones))]


class _Block(nn.Module):
    """One parameter tensor's eigenvectors, `left` ⊗ `right`. An empty factor is the identity."""

    def __init__(self) -> None:
        super().__init__()
        self.left: Tensor = nn.Buffer(torch.empty(0))
        self.right: Tensor = nn.Buffer(torch.empty(0))


def _rotate(rows: Tensor, basis: Tensor) -> Tensor:
    return rows @ basis if len(basis) else rows


class FactoredCurvature(nn.Module):
    """Diagonal or Kronecker-factored, over every stochastic weight."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self._sizes = [parameter.numel() for parameter in parameters]
        self._outputs = [len(parameter) for parameter in parameters]
        self._blocks = [_Block() for _ in parameters]
        self.blocks = nn.ModuleList(self._blocks)
        self.eigenvalues: Tensor = nn.Buffer(torch.empty(0))

    def set_kronecker(self, vectors: Sequence[Sequence[Tensor]], values: Sequence[Sequence[Tensor]]) -> None:
        """From the eigenvectors and eigenvalues of two factors for a weight, and of one for a bias."""
        for block, (left, *right) in zip(self._blocks, vectors, strict=True):
            block.left = left
            if right:
                block.right = right[0]
        self.eigenvalues = torch.cat([torch.kron(*pair) if len(pair) == 2 else pair[0] for pair in values])

    def _matrices(self, flat: Tensor) -> list[Tensor]:
        pieces = zip(flat.split(self._sizes, dim=-1), self._outputs, strict=True)
        return [piece.unflatten(-1, (outputs, -1)) for piece, outputs in pieces]

    def row_variance(self, gradients: Gradients) -> RowVariance:
        squares = [
            (_rotate(g, block.left).square(), _rotate(a, block.right).square())
            for block, (g, a) in zip(self._blocks, gradients, strict=True)
        ]
        return lambda variances: torch.stack(
            [
                (g @ matrix * a).sum(1)
                for (g, a), matrix in zip(squares, self._matrices(variances), strict=True)
            ]
        ).sum(0)

    def displace(self, weights: Tensor, steps: Tensor) -> Tensor:
        """`weights` moved by `steps` [samples, eigenvectors]."""
        moves = [
            _rotate(_rotate(matrix, block.right.t()).mT, block.left.t()).mT.flatten(1)
            for block, matrix in zip(self._blocks, self._matrices(steps), strict=True)
        ]
        return weights + torch.cat(moves, dim=1)


class DenseCurvature(nn.Module):
    """Any matrix over the few weights at the ascending `indices`."""

    def __init__(self) -> None:
        super().__init__()
        self.indices: Tensor = nn.Buffer(torch.empty(0, dtype=torch.int64))
        self.eigenvalues: Tensor = nn.Buffer(torch.empty(0))
        self.eigenvectors: Tensor = nn.Buffer(torch.empty(0))

    def set_matrix(self, matrix: Tensor, indices: Tensor) -> None:
        values, self.eigenvectors = torch.linalg.eigh(matrix)
        self.eigenvalues, self.indices = values.clamp_min(0), indices

    def row_variance(self, gradients: Gradients) -> RowVariance:
        columns, start = [], 0
        for g, a in gradients:
            inputs, stop = a.shape[1], start + g.shape[1] * a.shape[1]
            mine = self.indices[(start <= self.indices) & (self.indices < stop)] - start
            columns.append(g[:, mine // inputs] * a[:, mine % inputs])
            start = stop
        return (torch.cat(columns, dim=1) @ self.eigenvectors).square().matmul

    def displace(self, weights: Tensor, steps: Tensor) -> Tensor:
        """`weights` moved by `steps` [samples, eigenvectors]."""
        return weights.expand(len(steps), -1).index_add(1, self.indices, steps @ self.eigenvectors.T)
