import numpy as np
import torch

from methods.bnn_alpha import BnnAlpha
from methods.bnn_vi import BnnVi
from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.noise import Noise
from methods.core.testing import MethodContract
from search_spaces.bnn_alpha import BnnAlphaConfig
from search_spaces.space import Shape


class TestBnnAlpha(MethodContract):
    name = "bnn_alpha"


def loss_and_gradient(method_class, alpha):
    rng = np.random.default_rng(0)
    x, y = torch.tensor(rng.normal(size=(30, 3))).float(), torch.tensor(rng.normal(size=30)).float()
    method = method_class.build(BnnAlphaConfig(alpha=alpha, rho_init=-2, width=8), Shape(30, 3), seed=0)
    loss = average(method.loss(Batch(x, y), Noise(torch.Generator().manual_seed(0), 30)))
    return loss, torch.autograd.grad(loss, list(method.parameters()))


def test_alpha_near_zero_gives_the_elbo_and_its_gradient():
    elbo = loss_and_gradient(BnnVi, 1)
    torch.testing.assert_close(loss_and_gradient(BnnAlpha, 1e-8), elbo)
    assert loss_and_gradient(BnnAlpha, 1)[0] < loss_and_gradient(BnnAlpha, 0.5)[0] < elbo[0]
