import pytest
import torch
from torch import nn

from methods.parts.gp.spectral import bound_layers


@pytest.mark.parametrize("options", [{"padding": 1}, {"stride": 2, "padding": 1}, {"groups": 2}])
def test_a_convolutions_exact_operator_norm_is_at_the_bound(options):
    torch.manual_seed(0)
    layer = nn.Conv2d(2, 4, 3, bias=False, **options)
    layer.weight.data *= 10
    bound_layers(layer, torch.zeros(1, 2, 7, 7), 1.5)
    matrix = layer.eval()(torch.eye(98).reshape(98, 2, 7, 7)).detach().flatten(1)
    assert torch.linalg.matrix_norm(matrix, 2) == pytest.approx(1.5, rel=0.03)
