import numpy as np
import pytest

from methods.core.testing import MethodContract, fit_method


class TestMcDropout(MethodContract):
    name = "mc_dropout"


class TestMcDropoutGmm(MethodContract):
    name = "mc_dropout_gmm"


@pytest.mark.parametrize("name", ["mc_dropout", "mc_dropout_gmm"])
def test_the_epistemic_spread_comes_from_the_masks(name):
    data, x = MethodContract.small, MethodContract.unseen.x[:30]
    np.testing.assert_array_equal(fit_method(name, data, 3, dropout_rate=0).predict(x)["epistemic_std"], 0)
    assert fit_method(name, data, 3, dropout_rate=0.3).predict(x)["epistemic_std"].min() > 0
