import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist

from methods.core.batch import Batch
from methods.core.testing import MethodContract, fit_method
from methods.parts.gp.spectral import SpectralLinear


class TestDue(MethodContract):
    name = "due"


def singular_values(layer):
    """Of the map that the layer applies."""
    with torch.no_grad():
        matrix = layer(torch.eye(layer.in_features).to(layer.weight)) - layer.bias
    return np.linalg.svd(matrix.numpy(), compute_uv=False)


def test_power_iteration_finds_the_norm_and_a_small_layer_is_left_alone():
    torch.manual_seed(0)
    layer = SpectralLinear(6, 9, bound=1.5)
    assert torch.equal(layer.bounded_weight(), layer.weight)
    torch.nn.init.normal_(layer.weight)
    assert singular_values(layer)[0] > 2
    layer.power_iterate(100)
    assert singular_values(layer)[0] == pytest.approx(1.5, rel=1e-4)


def test_a_trained_network_keeps_its_bounds_and_so_preserves_distances():
    bound, depth = 0.8, 2
    pins = {"lipschitz_bound": bound, "depth": depth, "activation": "relu", "lr": 0.03}
    due = fit_method("due", MethodContract.small, 20, **pins).method
    norms = [singular_values(layer)[0] for layer in due.bounded_layers]
    assert norms == pytest.approx([bound] * (1 + 2 * depth), rel=1e-5)
    x = 5 * MethodContract.unseen.x[:200]
    stretch = pdist(due.features(Batch(torch.tensor(x))).detach()) / pdist(x)
    assert stretch.max() <= bound * (1 + bound**2) ** depth
    assert stretch.min() >= singular_values(due.bounded_layers[0])[-1] * (1 - bound**2) ** depth


def test_a_cosines_noise_is_found_and_epistemic_std_grows_outside(assert_told_apart):
    assert_told_apart("due", 300, seed=0)
