import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.batch import Batch
from methods.core.testing import KnownProblem, MethodContract, as_trial_data, fit_method
from methods.der import Der
from search_spaces.der import DerConfig
from search_spaces.space import Shape

RNG = np.random.default_rng(0)
X, Y = torch.tensor(RNG.normal(0, 3, (20, 3))), torch.tensor(RNG.normal(size=20))


class TestDer(MethodContract):
    name = "der"


def untrained(**pins):
    method = Der.build(DerConfig(**pins), Shape(20, 3), seed=0).double().requires_grad_(False)
    return method, *(value.numpy() for value in method.evidence(X))


def test_the_loss_is_the_predicted_ts_likelihood_and_its_penalty_moves_only_the_evidence():
    method, gamma, nu, beta = untrained(evidence_penalty=0.3)
    nll = -stats.t(2 * (nu + 1), gamma, np.sqrt(beta / nu)).logpdf(Y)
    penalty = 0.3 * nu * (Y.numpy() - gamma) ** 2 * nu / beta
    np.testing.assert_allclose(method.loss(Batch(X, Y), None).terms, 2 * nll + penalty)

    def slope_in_the_mean(penalty):
        method = untrained(evidence_penalty=penalty)[0].requires_grad_()
        return torch.autograd.grad(method.loss(Batch(X, Y), None).terms.sum(), method.network.head.bias)[0][0]

    torch.testing.assert_close(slope_in_the_mean(0.3), slope_in_the_mean(0))


@pytest.mark.parametrize("penalty", [1e-4, 0.01, 0.02])
def test_raw_intervals_cover_a_known_truth_over_the_searched_penalties(penalty):
    problem, unseen = KnownProblem.draw(4000, 0), MethodContract.unseen
    fitted = fit_method("der", as_trial_data(problem.x, problem.y, 0.1), 15, evidence_penalty=penalty)
    assert 0.87 <= fitted.score(unseen.x, unseen.y)["coverage"] <= 0.93


def test_the_appendixs_loss_is_meinerts():
    method, gamma, nu, beta = untrained(evidence_penalty=0.3, loss="appendix")
    expected = np.log(beta / nu) + (1 + 0.3 * nu) * (Y.numpy() - gamma) ** 2 * nu / beta
    np.testing.assert_allclose(method.loss(Batch(X, Y), None).terms, expected)


def test_the_prediction_is_equation_10_with_alpha_tied_to_nu():
    method, gamma, nu, beta = untrained()
    alpha, predictive = nu + 1, method.predict(X)
    student = stats.t(2 * alpha, gamma, np.sqrt(beta * (1 + nu) / (nu * alpha)))
    np.testing.assert_allclose(predictive.log_density(Y), student.logpdf(Y))
    np.testing.assert_allclose(predictive.aleatoric_variance, beta / nu)
    np.testing.assert_allclose(predictive.epistemic_variance, beta / nu**2)


def test_the_appendixs_decomposition_is_equations_13_to_15():
    method, _, nu, beta = untrained(decomposition="appendix")
    predictive = method.predict(X)
    np.testing.assert_allclose(predictive.epistemic_variance, 1 / nu)
    np.testing.assert_allclose(predictive.variance, beta / nu + 1 / nu)


def test_an_absurd_row_still_has_finite_scores():
    predictive = untrained()[0].predict(1e6 * X)
    values = [predictive.variance, predictive.crps(Y), predictive.log_density(Y), *predictive.interval(0.9)]
    assert torch.stack(values).isfinite().all()
