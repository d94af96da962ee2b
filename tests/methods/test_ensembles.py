import numpy as np
import pytest
import torch

from methods.core.batch import Batch
from methods.core.testing import MethodContract, fit_method

SMALL, X = MethodContract.small, MethodContract.unseen.x[:30]


class TestDeepEnsemble(MethodContract):
    name = "deep_ensemble"

    def test_the_spread_is_that_of_the_members_divided_by_n(self):
        members = self.fitted.method.predict_members(Batch(torch.tensor(X))).mean.detach().numpy()
        assert members.std(0).min() > 0
        np.testing.assert_allclose(self.fitted.predict(X)["std"], members.std(0) * self.fitted.scale.std)


class TestDeepEnsembleGmm(MethodContract):
    name = "deep_ensemble_gmm"


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize(
    ("ensemble", "member"), [("deep_ensemble", "deterministic"), ("deep_ensemble_gmm", "mve")]
)
def test_an_ensemble_of_one_equals_its_member(ensemble, member, optimizer):
    together = fit_method(ensemble, SMALL, 10, ensemble_size=1, optimizer=optimizer).predict(X)
    alone = fit_method(member, SMALL, 10, optimizer=optimizer).predict(X)
    assert (together["epistemic_std"] == 0).all()
    assert all(np.isfinite(values).all() for values in together.values())
    for name in alone:
        np.testing.assert_allclose(together[name], alone[name], rtol=1e-3)
