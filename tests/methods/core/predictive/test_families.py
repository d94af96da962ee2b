import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from methods.core.predictive.bounded import Beta, Gamma, Hurdle, LogNormal, NegativeBinomial
from methods.core.predictive.family import FamilyPool, Standardised
from methods.core.predictive.student_t import StudentT
from search_spaces.target import TargetScale

LEVELS = [0.001, 0.05, 0.3, 0.5, 0.9, 0.999]
SCIPY = {
    LogNormal: lambda m, d: stats.lognorm(np.sqrt(np.log1p(d**2)), scale=m),
    Gamma: lambda m, d: stats.gamma(d**-2, scale=m * d**2),
    Beta: lambda m, d: stats.beta(m / d**2, (1 - m) / d**2),
    NegativeBinomial: lambda m, d: stats.nbinom(d**-2, 1 / (1 + m * d**2)),
}
CASES = {
    LogNormal: [(2.0, 0.7), (1e-9, 1e-3), (1e9, 300.0)],
    Gamma: [(2.0, 0.7), (1e-9, 1e-3), (1e9, 4.0)],
    Beta: [(0.3, 0.4), (1e-5, 1e-3), (0.6, 1.2)],
    NegativeBinomial: [(3.0, 0.7), (1e-3, 1.0), (5.0, 1e-3), (2.0, 20.0), (1e6, 1e-3), (2e4, 0.8)],
}


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def crps_by_quadrature(cdf, knots, y, discrete):
    if discrete:
        counts = np.arange(min(knots[0], y), max(knots[-1], y) + 1)
        return np.sum((cdf(counts) - (counts >= y)) ** 2)
    knots = np.unique([*knots, y])
    nodes, weights = special.roots_legendre(8)
    points = knots[:-1, None] + np.diff(knots)[:, None] * (nodes + 1) / 2
    return np.diff(knots) @ ((cdf(points) - (points >= y)) ** 2 @ weights) / 2


def knots_of(*oracles):
    levels = special.ndtr(np.linspace(-7, 7, 15 if hasattr(oracles[0].dist, "pmf") else 400))
    return np.sort(np.concatenate([oracle.ppf(levels) for oracle in oracles]))


@pytest.mark.parametrize(("family", "case"), [(family, case) for family in CASES for case in CASES[family]])
def test_a_family_agrees_with_scipy_and_its_crps_with_quadrature(family, case):
    ours, oracle = family(*tensor(case)[:, None]), SCIPY[family](*case)
    y = oracle.ppf(LEVELS)
    np.testing.assert_allclose([ours.mean[0], ours.variance[0]], oracle.stats(), rtol=1e-7)
    np.testing.assert_allclose(ours.quantile_table(LEVELS)[:, 0], y, rtol=1e-7)
    np.testing.assert_allclose(ours.cdf(tensor(y)), oracle.cdf(y), rtol=1e-6)
    density = oracle.logpmf(y) if family.discrete else oracle.logpdf(y)
    np.testing.assert_allclose(ours.log_density(tensor(y)), density, atol=1e-6)
    np.testing.assert_allclose(ours.mass(tensor(y)), np.exp(density) * family.discrete, rtol=1e-6)
    for value in (y[1], y[4], 0.0, -1.0 if family.discrete else -y[3]):
        expected = crps_by_quadrature(oracle.cdf, knots_of(oracle), value, family.discrete)
        assert float(ours.crps(tensor([value]))) == pytest.approx(expected, rel=2e-4, abs=0)


def samples_of(name):
    """Eight unlike components, with the oracle of their mixture's cdf and the knots of its integral."""
    rng = np.random.default_rng(0)
    location, dispersion = rng.uniform(0.15, 0.7, 8), rng.uniform(0.2, 0.9, 8)
    if name == "student_t":
        ours = StudentT(
            *tensor(np.stack([location, 0 * location, 3 * dispersion**2, np.full(8, 3)]))[..., None]
        )
        oracles = [stats.t(3, *pair) for pair in zip(location, dispersion, strict=True)]
        return ours, lambda y: np.mean([oracle.cdf(y) for oracle in oracles], 0), knots_of(*oracles)
    body = {"gamma": Gamma, "lognormal": LogNormal, "beta": Beta}.get(name.split()[-1], NegativeBinomial)
    location = location * {"count": 10, "many": 3000}.get(name.split()[-1], 1)
    ours = body(tensor(location)[:, None], tensor(dispersion)[:, None])
    at_zero, at_one, start = np.zeros(8), np.zeros(8), 0
    if name.startswith("hurdle"):
        at_zero, at_one, start = (
            rng.uniform(0.1, 0.4, 8),
            rng.uniform(0.1, 0.3, 8) * (body is Beta),
            body.discrete,
        )
        ours = Hurdle(ours, tensor(at_zero)[:, None], tensor(at_one)[:, None])
    oracles = [SCIPY[body](*pair) for pair in zip(location, dispersion, strict=True)]

    def cdf(y):
        parts = zip(oracles, at_zero, at_one, strict=True)
        return np.mean([a * (y >= 0) + b * (y >= 1) + (1 - a - b) * f.cdf(y - start) for f, a, b in parts], 0)

    return ours, cdf, np.sort([0, 1, *knots_of(*oracles)])


@pytest.mark.parametrize(
    "name",
    [
        "student_t",
        "gamma",
        "lognormal",
        "beta",
        "count",
        "many",
        "hurdle gamma",
        "hurdle beta",
        "hurdle count",
    ],
)
def test_a_mixture_of_samples_agrees_with_the_mean_of_scipys_cdfs(name):
    components, cdf, knots = samples_of(name)
    pool, discrete = FamilyPool(components), components.discrete
    quantiles = np.array([float(pool.quantile(level)) for level in LEVELS])
    step = 1 if discrete else 1e-7 * np.abs(quantiles) + 1e-30
    assert (cdf(quantiles) >= np.array(LEVELS) - 1e-9).all()
    assert (cdf(quantiles - step) < np.array(LEVELS) + 1e-9).all()
    np.testing.assert_allclose(pool.quantile_table(LEVELS)[1:-1, 0], quantiles[1:-1], rtol=0.02, atol=5e-3)
    for y in (0.0, 1.0, quantiles[3]):
        assert float(pool.mass(tensor([y]))) == pytest.approx(
            cdf(y) - cdf(np.nextafter(y, -9) - 1e-99), abs=1e-3
        )
        expected = crps_by_quadrature(cdf, knots, y, discrete)
        assert float(pool.crps(tensor([y]))) == pytest.approx(expected, rel=1e-3)
        few = FamilyPool(components.map(lambda parameter: parameter[:5]))
        assert float(pool.rough_crps(tensor([y]))) == pytest.approx(float(few.crps(tensor([y]))), rel=0.06)
    drawn = pool.sample(2000, np.random.default_rng(0))[:, 0].numpy()
    np.testing.assert_allclose((drawn[:, None] <= quantiles).mean(0), cdf(quantiles), atol=0.03)
    if name != "student_t":
        grid = np.arange(knots[-1]) if discrete else np.geomspace(1e-9, knots[-1], 20000)
        above = 1 - cdf(grid)
        total = np.sum if discrete else lambda heights: integrate.trapezoid(heights, grid)
        mean, square = total(above), total((2 * grid + discrete) * above)
        assert (float(pool.mean), float(pool.variance)) == pytest.approx((mean, square - mean**2), rel=3e-3)
    assert float(pool.epistemic_variance) == pytest.approx(float(components.mean.var(correction=0)))
    assert float(pool.aleatoric_variance) == pytest.approx(float(components.variance.mean()))


@pytest.mark.parametrize("mean", [0.0137, 3.3, 7.7e8])
def test_counts_survive_standardising(mean):
    scale = TargetScale(mean, 1.7 * mean)
    own = NegativeBinomial(tensor([mean] * 200), tensor(1.0))
    counts = np.arange(200.0) * max(1, round(mean / 50))
    standardised, y = Standardised(own, scale, (0.0, 1.0), discrete=True), tensor(scale.standardise(counts))
    assert torch.equal(standardised.cdf(y), own.cdf(tensor(counts)))
    assert torch.equal(standardised.mass(y), own.mass(tensor(counts)))
    np.testing.assert_array_equal(standardised.quantile(0.9), scale.standardise(own.quantile(0.9).numpy()))
