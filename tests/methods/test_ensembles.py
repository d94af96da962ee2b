import numpy as np
import pytest
import torch

from methods.core.batch import Batch
from methods.core.testing import Fitted, MethodContract, fit_method
from methods.deep_ensemble_gmm import DeepEnsembleGmm
from search_spaces.deep_ensemble_gmm import DeepEnsembleGmmConfig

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


@pytest.mark.parametrize("backbone", ["mlp", "residual_mlp"])
def test_shared_members_equal_the_independent_ones_that_have_their_rescaled_matrices(backbone):
    shared = fit_method("deep_ensemble_gmm", SMALL, 5, member_weights="shared", backbone=backbone)
    state = shared.method.export_state()
    for layer in ("network.hidden0", "network.hidden1"):
        scales = zip(state.pop(f"{layer}.input_scale"), state.pop(f"{layer}.output_scale"), strict=True)
        state[f"{layer}.weight"] = np.stack([state[f"{layer}.weight"] * np.outer(r, s) for r, s in scales])
    explicit = DeepEnsembleGmm.restore(DeepEnsembleGmmConfig(backbone=backbone), SMALL.shape, 0, state)
    expected = Fitted(explicit, shared.scale).predict(X)
    assert expected["epistemic_std"].min() > 0
    for name, values in shared.predict(X).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-9)


def test_only_the_first_scales_of_shared_members_start_with_random_signs():
    network = DeepEnsembleGmm.build(DeepEnsembleGmmConfig(member_weights="shared"), SMALL.shape, 0).network
    assert network.hidden0.input_scale.unique().tolist() == [-1, 1]
    assert network.hidden1.input_scale.unique().tolist() == [1]
