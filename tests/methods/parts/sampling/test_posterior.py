import pytest
import torch

from methods.core.batch import Batch
from methods.hmc import Hmc
from methods.parts.sampling.posterior import Posterior
from search_spaces.hmc import HmcConfig
from search_spaces.space import Shape


@pytest.mark.parametrize(
    "pins",
    [
        {},
        {"depth": 0},
        {"noise": "head", "depth": 2, "activation": "gelu"},
        {"noise_std": 0.5, "activation": "tanh", "linear_path": False},
        {"backbone": "residual_mlp", "depth": 3, "activation": "relu"},
    ],
)
@pytest.mark.parametrize("labelled", [False, True])
def test_the_gradient_by_hand_is_autograds(pins, labelled):
    torch.manual_seed(0)
    y, y_std, weight = torch.rand(3, 30).double()
    labels = {"y_std": y_std, "weight": weight} if labelled else {}
    hmc = Hmc.build(HmcConfig(width=5, **pins), Shape(30, 3), seed=0).double()
    posterior = Posterior(hmc.models, Batch(torch.randn(30, 3).double(), y, **labels), hmc.config)
    positions = (0.5 * torch.randn_like(posterior.start())).requires_grad_()
    (expected,) = torch.autograd.grad(posterior.potential(positions).sum(), positions)
    torch.testing.assert_close(posterior.gradient(positions.detach()), expected)
