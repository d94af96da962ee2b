"""A stacked perceptron's gradient by hand, with the rows last: [chains, units, rows].

On a small network this is more than twice as quick as autograd, and Hamiltonian Monte Carlo does little else.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from search_spaces.shared import NetworkConfig


def _silu(z: Tensor) -> tuple[Tensor, Tensor]:
    gate = z.sigmoid()
    value = z.mul_(gate)
    return value, gate.addcmul_(gate, value, value=-1).add_(value)


def _gelu(z: Tensor) -> tuple[Tensor, Tensor]:
    return functional.gelu(z), torch.ops.aten.gelu_backward(torch.ones_like(z), z)


def _tanh(z: Tensor) -> tuple[Tensor, Tensor]:
    return z.tanh_(), 1 - z.square()


def _relu(z: Tensor) -> tuple[Tensor, Tensor]:
    return z.relu_(), z.sign()


# Each gives the value and the slope, and may overwrite its argument.
_ACTIVATIONS: dict[str, Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    "silu": _silu,
    "gelu": _gelu,
    "tanh": _tanh,
    "relu": _relu,
}


class ForwardPass:
    """Of `x` [chains, features, rows], through `parameters`: each layer's weight and bias, [chains, numbers].

    Attributes:
        outputs: [chains, outputs, rows].
    """

    def __init__(self, config: NetworkConfig, parameters: Sequence[Tensor], x: Tensor) -> None:
        self._residual = config.backbone == "residual_mlp"
        self._layers: list[tuple[Tensor, Tensor, Tensor | None]] = []
        for number, (numbers, bias) in enumerate(zip(parameters[::2], parameters[1::2], strict=True)):
            weight = numbers.view(len(x), x.shape[1], -1)
            value, slope = torch.baddbmm(bias.unsqueeze(2), weight.mT, x), None
            if number < config.depth:
                value, slope = _ACTIVATIONS[config.activation](value)
            self._layers.append((x, weight, slope))
            x = x + value if self._skips(number, slope) else value
        self.outputs = x

    def _skips(self, number: int, slope: Tensor | None) -> bool:
        return self._residual and number > 0 and slope is not None

    def backward(self, above: Tensor) -> list[Tensor]:
        """From the gradient of the `outputs`, that of each of the parameters. Call it once."""
        gradients: list[Tensor] = []
        for number, (x, weight, slope) in reversed(list(enumerate(self._layers))):
            own = above if slope is None else slope.mul_(above)
            gradients[:0] = torch.bmm(own, x.mT).mT.flatten(1), own.sum(2)
            if number:
                # A matrix product over one number is slow.
                below = weight * own if own.shape[1] == 1 else torch.bmm(weight, own)
                above = below + above if self._skips(number, slope) else below
        return gradients
