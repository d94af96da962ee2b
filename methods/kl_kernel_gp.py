"""A Gaussian process on a divergence between the inputs' distributions (Moreno et al. 2003).

A row stands for p = N(x, S + L), with L = diag(lengthscale²), so that a std of 0 has a finite divergence.

    kl              k = s² exp(−(KL(p ‖ q) + KL(q ‖ p)) / 2)
    bhattacharyya   k = s² exp(−4 B(p, q)),   B = −log ∫ √(pq)
    wasserstein     k = s² exp(−W₂(p, q)² / 2),   in lengthscales

With these factors, each is the RBF kernel where S = 0. The last two are positive definite. The first is not,
and is replaced by s² φ(p)ᵀφ(q), with φ(p) = C(Z, Z)^−½ C(Z, p), C = k / s², and Z some training rows.
The root leaves out the negative eigenvalues. New rows go through the same φ, each on its own.
"""

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.gp.prior import at_most
from methods.parts.noisy_gp.distribution_kernel import DistributionGp
from methods.running.trainable import make_trainable
from search_spaces.kl_kernel_gp import KlKernelGpConfig
from search_spaces.space import Shape

_LEAST_FADE = 1e-6
_SAME_EIGENVALUE = 1e-10


def symmetric_kl(squared_gap: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """Between two Gaussians on a line, of variances a and b, as are the next two."""
    return (squared_gap + a) * (0.5 / b) + (squared_gap + b) * (0.5 / a) - 1


def bhattacharyya(squared_gap: Tensor, a: Tensor, b: Tensor) -> Tensor:
    total = a + b
    return (squared_gap / total + 2 * total.log() - (2 * a).log() - (2 * b).log()) / 4


def squared_wasserstein(squared_gap: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return squared_gap + (a.sqrt() - b.sqrt()).square()


_DIVERGENCES = {
    "kl": (symmetric_kl, 0.5),
    "bhattacharyya": (bhattacharyya, 4.0),
    "wasserstein": (squared_wasserstein, 0.5),
}


def positive_inverse_root(matrix: Tensor) -> Tensor:
    """Each eigenvalue λ becomes max(λ, 0)^1.5 / (λ² + ε²), which is λ^−½ well above ε.

    ε is the size of the most negative one: smaller eigenvalues are as much the kernel's fault as it is, and
    their inverses would swamp the rest. The gradient is written out (Daleckii and Krein), because that of
    `eigh` is NaN where eigenvalues repeat.
    """
    values, vectors = torch.linalg.eigh(matrix.detach())
    # Zero, but it carries the gradient.
    change = vectors.T @ (matrix - matrix.detach()) @ vectors
    fade = (-values[0] - change[0, 0]).relu() + _LEAST_FADE
    denominator = values.square() + fade.square()
    roots = values.relu() ** 1.5 / denominator
    with torch.no_grad():
        slopes = (1.5 * values.relu().sqrt() - 2 * values * roots) / denominator
        gaps = values[:, None] - values
        secants = torch.where(gaps.abs() > _SAME_EIGENVALUE, (roots[:, None] - roots) / gaps, slopes)
    return vectors @ (roots.diag() + secants * change) @ vectors.T


class KlKernelGp(DistributionGp[KlKernelGpConfig]):
    saved_together = (("x", "x_std"), ("landmarks", "landmark_stds"))

    def __init__(self, config: KlKernelGpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.repaired = config.divergence == "kl"
        self.landmarks: Tensor = nn.Buffer(torch.empty(0))
        self.landmark_stds: Tensor = nn.Buffer(torch.empty(0))

    def cost(self, squared_gap: Tensor, variance: Tensor, other_variance: Tensor) -> Tensor:
        divergence, factor = _DIVERGENCES[self.config.divergence]
        return factor * divergence(squared_gap, 1 + variance, 1 + other_variance)

    def embed(self, batch: Batch) -> tuple[Batch, Tensor]:
        if not self.repaired:
            return batch, self.prior.noise_variance.expand(len(batch))
        landmarks = Batch(self.landmarks, x_std=self.landmark_stds)
        root = positive_inverse_root(self.correlation(landmarks, landmarks))
        features = self.correlation(landmarks, batch).T @ root
        # Every row keeps the variance s²: φ is cut to length 1, and what it lacks is the row's own.
        lengths = features.square().sum(-1)
        missing = self.prior.kernel.outputscale * (1 - lengths).relu()
        return Batch(features * lengths.clamp_min(1).rsqrt()[:, None]), self.prior.noise_variance + missing

    def covariance(self, points: Batch, others: Batch) -> Tensor:
        if not self.repaired:
            return super().covariance(points, others)
        return points.x @ (self.prior.kernel.outputscale * others.x).T

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        if self.repaired:
            some = trainer.batch(at_most(data.train, self.config.landmarks, self.seed)).double()
            self.landmarks, self.landmark_stds = some.x, some.x_std_or_zero
        super().fit(data, trainer)

    def predict_batch(self, batch: Batch) -> Normal:
        mean, variance = self.posterior(self.embed(batch)[0], self.prior.kernel.outputscale)
        return Normal(mean, epistemic=variance, aleatoric=self.prior.noise_variance)


trainable = make_trainable(KlKernelGp, KlKernelGpConfig)
