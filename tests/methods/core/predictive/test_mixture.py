import numpy as np
import pytest
import scoringrules
import torch
from scipy import integrate, stats

from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.predictive.transformed import Affine

RNG = np.random.default_rng(0)
MEANS, STDS, Y = RNG.normal(0, 2, (4, 30)), RNG.uniform(0.2, 2, (4, 30)), RNG.normal(0, 3, 30)
MIXTURE = Mixture(torch.tensor(MEANS), torch.tensor(STDS))


def test_a_mixtures_nll_is_the_mixtures_and_not_that_of_its_moments():
    density = MIXTURE.log_density(torch.tensor(Y)).numpy()
    np.testing.assert_allclose(density, np.log(stats.norm.pdf(Y, MEANS, STDS).mean(0)))
    assert not np.allclose(density, stats.norm.logpdf(Y, MIXTURE.mean, MIXTURE.variance.sqrt()), atol=0.1)


def test_a_mixtures_crps_agrees_with_scoringrules():
    expected = scoringrules.crps_mixnorm(Y, MEANS.T, STDS.T, backend="numpy")
    np.testing.assert_allclose(MIXTURE.crps(torch.tensor(Y)), expected)


def test_a_large_mixtures_crps_is_the_same_in_blocks():
    means, stds, y = RNG.normal(size=(200, 20)), RNG.uniform(0.5, 1, (200, 20)), RNG.normal(size=20)
    crps = Mixture(torch.tensor(means), torch.tensor(stds)).crps(torch.tensor(y))
    np.testing.assert_allclose(crps, scoringrules.crps_mixnorm(y, means.T, stds.T, backend="numpy"))


@pytest.mark.parametrize("probability", [1e-4, 0.05, 0.5, 0.95])
def test_a_mixtures_quantile_inverts_its_cdf(probability):
    np.testing.assert_allclose(
        stats.norm.cdf(MIXTURE.quantile(probability), MEANS, STDS).mean(0), probability
    )


def test_a_mixtures_variance_is_its_integral():
    def spread(t):
        return (t - MEANS[:, 0].mean()) ** 2 * stats.norm.pdf(t, MEANS[:, 0], STDS[:, 0]).mean()

    assert MIXTURE.variance[0].item() == pytest.approx(integrate.quad(spread, -30, 30, limit=200)[0])


def test_rescaling_equals_building_in_the_new_units():
    rescaled, y = Affine(MIXTURE, 50, 7), torch.tensor(50 + 7 * Y)
    direct = Mixture(torch.tensor(50 + 7 * MEANS), torch.tensor(7 * STDS))
    for name in ("mean", "variance", "epistemic_variance", "aleatoric_variance"):
        torch.testing.assert_close(getattr(rescaled, name), getattr(direct, name))
    for name in ("cdf", "crps", "log_density", "central_level"):
        torch.testing.assert_close(getattr(rescaled, name)(y), getattr(direct, name)(y))
    torch.testing.assert_close(rescaled.interval(0.8), direct.interval(0.8))


def test_a_normals_crps_agrees_with_scoringrules():
    normal = Normal(torch.tensor(MEANS[0]), aleatoric=torch.tensor(STDS[0] ** 2))
    expected = scoringrules.crps_normal(Y, MEANS[0], STDS[0], backend="numpy")
    np.testing.assert_allclose(normal.crps(torch.tensor(Y)), expected)


def test_a_normal_with_no_spread_scores_like_a_point():
    normal = Normal.from_means(torch.tensor([[1.0, 2.0]]))
    assert normal.variance.tolist() == [0, 0]
    assert normal.crps(torch.tensor([1.0, 5.0])).tolist() == [0, 3]


def lopsided_mixture(weighted):
    rng = torch.Generator().manual_seed(0)
    means = 3 * torch.randn(30, 40, generator=rng) ** 3
    stds = (2 * torch.randn(30, 40, generator=rng) - 1).exp().clamp(0.02, 3)
    return Mixture(means, stds, torch.rand(30, 40, generator=rng) ** 4 if weighted else None)


@pytest.mark.parametrize("weighted", [False, True])
def test_a_mixtures_quantile_inverts_its_cdf_between_distant_narrow_modes(weighted):
    mixture = lopsided_mixture(weighted)
    for probability in (1e-6, 0.05, 0.37, 0.5, 0.999):
        np.testing.assert_allclose(mixture.cdf(mixture.quantile(probability)), probability, rtol=1e-7)


def test_a_weighted_mixture_is_the_plain_one_with_repeated_components():
    means, stds, y = torch.tensor([[0.0], [4.0]]), torch.tensor([[1.0], [0.3]]), torch.tensor([1.5]).double()
    weighted = Mixture(means, stds, torch.tensor([[0.75], [0.25]]))
    plain = Mixture(means[[0, 0, 0, 1]], stds[[0, 0, 0, 1]])
    for ask in (
        lambda p: p.variance,
        lambda p: p.crps(y),
        lambda p: p.log_density(y),
        lambda p: p.log_mgf(0.5),
    ):
        torch.testing.assert_close(ask(weighted), ask(plain))


def test_a_mixtures_rough_crps_is_near_the_exact_one():
    rng = torch.Generator().manual_seed(0)
    mixture = Mixture(torch.randn(40, 500, generator=rng), torch.full((1, 1), 0.3))
    y = torch.randn(500, generator=rng).double()
    assert float(mixture.rough_crps(y).mean()) == pytest.approx(float(mixture.crps(y).mean()), rel=0.01)


def test_merging_keeps_the_moments_the_parts_and_a_gaussians_tails():
    draws = torch.special.ndtri((torch.randperm(1000, dtype=torch.float64) + 0.5) / 1000)[:, None]
    many = Mixture(draws * torch.tensor([0.8, -0.8]), torch.tensor(0.6))
    few = many.merged(48)
    assert len(few.means) <= 48 and many.merged(None) is many
    torch.testing.assert_close((few.mean, few.variance, few.parts), (many.mean, many.variance, many.parts))
    for probability in (0.005, 0.3, 0.995):
        np.testing.assert_allclose(few.quantile(probability), stats.norm.ppf(probability), atol=0.005)
