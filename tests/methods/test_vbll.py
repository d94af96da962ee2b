import numpy as np
import pytest
import torch
from scipy import stats

from methods.core.batch import Batch
from methods.core.likelihood import Gaussian
from methods.core.loss import average
from methods.core.predictive.normal import Normal
from methods.core.testing import MethodContract
from methods.parts.widening import likeliest_widening
from methods.vbll import Vbll
from search_spaces.space import Shape
from search_spaces.target import Support, TargetScale
from search_spaces.vbll import VbllConfig

ROWS = 40


class TestVbll(MethodContract):
    name = "vbll"
    epochs = 25


def untrained(config, **shape):
    x = torch.randn(ROWS, 2, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    return Vbll.build(config, Shape(ROWS, 2, **shape), seed=0).double(), x


def test_the_bound_reaches_the_evidence_at_the_exact_posterior():
    dof, scale = 3.0, 0.4
    vbll, x = untrained(VbllConfig(width=4, prior_scale=10.0, wishart_dof=dof, wishart_scale=scale))
    rows = Batch(x, x[:, 0].sin(), y_std=x[:, 1].abs() / 2)
    optimizer = torch.optim.LBFGS(
        [vbll.mean, vbll.lower, vbll.log_diagonal],
        max_iter=200,
        tolerance_change=1e-14,
        line_search_fn="strong_wolfe",
    )

    def bound():
        optimizer.zero_grad()
        loss = ROWS * average(vbll.loss(rows, None))
        loss.backward()
        return loss.detach()

    optimizer.step(bound)
    with torch.no_grad():
        features, predictive = vbll(rows)[1].numpy(), vbll.predict_batch(rows)
    variance = float(predictive.aleatoric_variance[0])
    kernel = 10 / 5 * features @ features.T
    covariance = kernel + np.diag(variance + rows.y_std**2)
    evidence = stats.multivariate_normal(cov=covariance).logpdf(rows.y)
    # The loss leaves out the prior's constant, which shows at a variance of 1.
    prior = stats.invwishart(dof, scale)
    noise_prior = prior.logpdf(variance) - prior.logpdf(1) - scale / 2
    assert -float(bound()) == pytest.approx(evidence + noise_prior, abs=1e-5)
    gain = np.linalg.solve(covariance, kernel).T
    np.testing.assert_allclose(predictive.mean, gain @ rows.y.numpy(), atol=1e-4)
    np.testing.assert_allclose(predictive.epistemic_variance, np.diag(kernel - gain @ kernel), rtol=1e-3)


def test_a_censored_rows_term_bounds_its_expected_nll_and_any_others_equals_it():
    target = TargetScale(mean=0.0, std=1.0, support=Support("nonnegative", low=0.0, touches_low=True))
    vbll, x = untrained(VbllConfig(width=4, kl_weight=1e-12, noise="head"), target=target)
    rows = Batch(x, x[:, 0].relu())
    with torch.no_grad():
        vbll.log_diagonal.zero_()
        terms, predictive = vbll.loss(rows, None).terms.numpy(), vbll.predict_batch(rows)
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)
    values = predictive.mean.numpy() + nodes[:, None] * predictive.epistemic_variance.sqrt().numpy()
    given, is_censored = stats.norm(values, predictive.aleatoric_variance.sqrt()), (rows.y == 0).numpy()
    expected = -weights @ np.where(is_censored, given.logcdf(0), given.logpdf(rows.y)) / weights.sum()
    np.testing.assert_allclose(terms[~is_censored], expected[~is_censored])
    assert is_censored.any()
    assert (terms > expected)[is_censored].all()


def test_a_cosines_noise_is_found_and_epistemic_std_grows_outside(assert_told_apart):
    assert_told_apart("vbll", 300, seed=0)


@pytest.mark.parametrize("is_censored", [False, True])
def test_the_widening_is_the_true_noise_over_the_networks(is_censored):
    support = Support("nonnegative", low=0.0, touches_low=True) if is_censored else Support()
    output = Gaussian(TargetScale(mean=0.0, std=1.0, support=support), constant=True, models=None)
    mean, noise = torch.randn(2, 4000, generator=torch.Generator().manual_seed(0))
    y = mean + 0.5 * noise
    rows = Batch(mean[:, None], y.relu() if is_censored else y, y_std=torch.full_like(y, 0.3))
    widening = likeliest_widening(
        lambda by: Normal(mean, aleatoric=(0.2 * by) ** 2 + rows.y_std**2), output, rows
    )
    assert widening == pytest.approx(2, rel=0.05)
