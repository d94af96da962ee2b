import numpy as np

from methods.core.testing import MethodContract, fit_method


class TestBnnVi(MethodContract):
    name = "bnn_vi"


def test_a_pinned_noise_is_in_the_targets_units():
    fitted = fit_method("bnn_vi", MethodContract.small, 5, noise_std=2.5)
    np.testing.assert_allclose(fitted.predict(MethodContract.unseen.x[:5])["aleatoric_std"], 2.5, rtol=1e-5)
