"""The gradient that a Markov chain asks for, again and again."""

from collections.abc import Callable

import torch
from torch import Tensor

from methods.core.tape import Tape


class Gradient:
    """Of `potential(position, *inputs)` [chains], at positions shaped as `like` [chains, dimensions].

    It is replayed from a `Tape`, so `inputs` keep their shapes, and all else that it reads stays the same.
    """

    def __init__(self, potential: Callable[..., Tensor], like: Tensor) -> None:
        self._potential, self._position = potential, torch.empty_like(like)
        self._tape = Tape(self._differentiate, self._position)

    @torch.enable_grad()
    def _differentiate(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        position = self._position.detach().requires_grad_()
        return torch.autograd.grad(self._potential(position, *inputs).sum(), position)

    def __call__(self, position: Tensor, *inputs: Tensor) -> Tensor:
        self._position.copy_(position)
        (gradient,) = self._tape(*inputs)
        assert gradient is not None
        return gradient
