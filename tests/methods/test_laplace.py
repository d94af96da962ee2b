import numpy as np
import pytest
import torch
from laplace import Laplace as LaplaceTorch
from torch.utils.data import DataLoader, TensorDataset

from methods.core.testing import MethodContract, fit_method
from methods.parts.held_out_rows import hold_out
from search_spaces.laplace import LaplaceConfig
from search_spaces.space import Shape

DATA = MethodContract.small
# The rows of the curvature.
ROWS = hold_out(DATA, seed=0)[0].train
X, Y = torch.tensor(ROWS.x).double(), torch.tensor(ROWS.y)
NEW = torch.tensor(MethodContract.unseen.x[-20:] * 1.5)

VARIANTS = [
    {"hessian": "kron"},
    {"hessian": "kron", "stochastic_layers": "0,-1", "backbone": "residual_mlp"},
    {"hessian": "diag"},
    {"hessian": "full", "stochastic_layers": "hidden1"},
    {"hessian": "full", "subnetwork": "variance", "subnetwork_size": 20},
    {"hessian": "full", "subnetwork": "random", "subnetwork_size": 2000},
    {"hessian": "diag", "subnetwork": "magnitude", "subnetwork_size": 20},
    {"hessian": "diag", "subnetwork": "swag_variance", "subnetwork_size": 20},
]


class TestLaplace(MethodContract):
    name = "laplace"


def laplace_torchs_own(method):
    config = method.config
    method.requires_grad_(False)
    for name in config.stochastic_names:
        method.network.get_submodule(name).requires_grad_()
    subset = {"subset_of_weights": "all"}
    if config.subnetwork != "none":
        subset = {"subset_of_weights": "subnetwork", "subnetwork_indices": method.curvature.indices}
    reference = LaplaceTorch(
        method.network,
        "regression",
        hessian_structure=config.hessian,
        sigma_noise=method.noise_std,
        prior_precision=method.prior_precision,
        **subset,
    )
    reference.fit(DataLoader(TensorDataset(X, Y[:, None]), batch_size=100))
    return reference


def test_the_last_layer_is_bayesian_linear_regression_on_its_features():
    method = fit_method("laplace", DATA, 5, hessian="full", stochastic_layers="last", depth=1).method

    def features(x):
        return torch.cat([torch.nn.functional.gelu(method.network.hidden0(x)), x.new_ones(len(x), 1)], 1)

    precision = features(X).T @ features(X) / method.noise_std**2 + method.prior_precision * torch.eye(65)
    epistemic = (features(NEW) @ precision.inverse() * features(NEW)).sum(1)
    torch.testing.assert_close(method.predict(NEW).epistemic_variance, epistemic)
    torch.testing.assert_close(method.predict(NEW).variance, epistemic + method.noise_std**2)


@pytest.mark.parametrize("pins", VARIANTS, ids=lambda pins: "-".join(map(str, pins.values())))
def test_a_restored_model_has_laplace_torchs_variance_and_samples_agree_with_it(pins):
    method = fit_method("laplace", DATA, 3, width=6, **pins).method
    # Under so narrow a posterior, the network is linear in its weights.
    method.noise_std *= 1e-3
    method.prior_precision *= 1e6
    mean, variance = laplace_torchs_own(method)(NEW)
    linearised = method.predict(NEW)
    torch.testing.assert_close(linearised.mean, mean[:, 0])
    torch.testing.assert_close(linearised.epistemic_variance, variance[:, 0, 0], rtol=1e-5, atol=0)
    method.config = method.config.model_copy(update={"predictive": "sampled", "test_samples": 6000})
    torch.testing.assert_close(method.predict(NEW).epistemic_variance, variance[:, 0, 0], rtol=0.1, atol=0)


@pytest.mark.parametrize("pins", [VARIANTS[0], VARIANTS[4]])
def test_the_priors_start_maximises_laplace_torchs_evidence(pins):
    method = fit_method("laplace", DATA, 10, width=6, **pins).method
    reference, best = laplace_torchs_own(method), method.precision_by_evidence(method.noise_std.item())
    below, at, above = (
        reference.log_marginal_likelihood(X.new_tensor(best * factor)) for factor in (0.98, 1, 1.02)
    )
    assert below < at > above


def test_sampled_predictions_are_calibrated():
    unseen = MethodContract.unseen
    fitted = fit_method("laplace", DATA, 60, predictive="sampled")
    scores = fitted.score(unseen.x[-1000:], unseen.y[-1000:])
    assert 0.82 < scores["coverage"] < 0.97
    assert scores["rmse"] < 1.3 * np.sqrt(np.mean(unseen.std**2))


def test_predictions_have_gradients_in_the_inputs():
    method = fit_method("laplace", DATA, 2, width=6).method
    assert torch.autograd.gradcheck(
        lambda x: (method.predict(x).mean, method.predict(x).variance), NEW[:2].clone().requires_grad_()
    )


@pytest.mark.parametrize(
    ("pins", "words"),
    [
        ({"hessian": "full"}, "not 4,801; use hessian kron"),
        ({"subnetwork": "magnitude"}, "use hessian full or diag"),
        ({"subnetwork": "random", "hessian": "full", "stochastic_layers": "last"}, "stochastic_layers all"),
        ({"hessian": "full", "stochastic_layers": "nowhere"}, "hidden0, hidden1, head"),
    ],
)
def test_an_impossible_choice_names_the_alternative(pins, words):
    assert words in LaplaceConfig(**pins).constraint_violation(Shape(1000, 8))
    assert LaplaceConfig().constraint_violation(Shape(1_000_000, 900)) is None


@pytest.mark.parametrize("seed", [0, 1])
def test_a_cosines_noise_is_found_and_epistemic_std_grows_outside(seed, assert_told_apart):
    assert_told_apart("laplace", 300, seed)
