"""A replay gives exactly what the function gives."""

import pytest
import torch

from methods.core.tape import Tape

SCALE = torch.arange(6.0).view(2, 3)


def with_gradient(weights, x):
    leaf = weights[:, 1:].detach().requires_grad_()
    losses = torch.vmap(lambda w, rows: torch.nn.functional.linear(rows, w[None], w[:1]).tanh().sum())(
        leaf, x
    )
    return [losses.detach(), *torch.autograd.grad(losses.sum(), leaf)]


def with_writes(weights, x):
    total = torch.zeros(2, 3)
    total[0] += x[0, 1]
    total.add_(weights[:, :3] * SCALE.exp())
    low, high = total.mT.aminmax(dim=0)
    return [torch.cat([low, high, SCALE[0]]), None, total]


def with_a_branch(weights, x):
    return [weights if x.sum() > 0 else -weights]


@pytest.mark.parametrize(("function", "calls"), [(with_gradient, 4), (with_writes, 4), (with_a_branch, 12)])
def test_a_replay_follows_the_inputs_and_the_weights(function, calls):
    torch.manual_seed(0)
    weights, table, called = torch.randn(2, 4), torch.randn(2, 20, 3), []
    tape = Tape(lambda x: called.append(x) or function(weights, x), weights)
    for start in range(12):
        x = table[:, start : start + 2]
        torch.testing.assert_close(tape(x), function(weights, x), rtol=0, atol=0)
        weights.add_(torch.randn(2, 4))
    assert len(called) == calls
