"""A Gaussian process on the RBF kernel's expectation over the inputs' noise (Dallaire et al. 2009).

For two rows N(xᵢ, Sᵢ) and N(xⱼ, Sⱼ), with d = xᵢ − xⱼ and L = diag(lengthscale²):

    k = s² det(I + (Sᵢ + Sⱼ)/L)^−½ exp(−½ dᵀ(L + Sᵢ + Sⱼ)⁻¹d)

That takes their noises as independent. A row meets itself with the same noise, so the diagonal is s².
What s² has over the formula is the variance that the row's own input noise causes.
"""

from torch import Tensor

from methods.core.batch import Batch
from methods.core.predictive.normal import Normal
from methods.parts.noisy_gp.distribution_kernel import DistributionGp
from methods.running.trainable import make_trainable
from search_spaces.expected_kernel_gp import ExpectedKernelGpConfig


class ExpectedKernelGp(DistributionGp[ExpectedKernelGpConfig]):
    def cost(self, squared_gap: Tensor, variance: Tensor, other_variance: Tensor) -> Tensor:
        width = (1 + variance) + other_variance
        return (squared_gap / width + width.log()) / 2

    def propagated(self, batch: Batch) -> Tensor:
        """s² (1 − det(I + 2S/L)^−½), [rows]."""
        variance = self.in_lengthscales(batch)[1]
        return -self.prior.kernel.outputscale * (-(2 * variance).log1p().sum(0) / 2).expm1()

    def embed(self, batch: Batch) -> tuple[Batch, Tensor]:
        return batch, self.prior.noise_variance + self.propagated(batch)

    def predict_batch(self, batch: Batch) -> Normal:
        propagated = self.propagated(batch)
        mean, variance = self.posterior(batch, self.prior.kernel.outputscale - propagated)
        return Normal(mean, epistemic=variance, aleatoric=self.prior.noise_variance, propagated=propagated)


trainable = make_trainable(ExpectedKernelGp, ExpectedKernelGpConfig)
