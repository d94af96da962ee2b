"""An exact Gaussian process (Rasmussen and Williams 2006; appendix, equations 52 to 60).

With K = k(X, X) + σ²I and a constant prior mean m:

    mean = m + k(x, X) K⁻¹ (y − m)        epistemic variance = k(x, x) − k(x, X) K⁻¹ k(X, x)

The kernel, m and σ maximise the marginal likelihood.
"""

from dataclasses import replace

from methods.core.batch import Batch
from methods.core.kernel_posterior import KernelPosterior
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.exact import ExactGp, default_steps
from methods.parts.gp.prior import at_most
from methods.running.trainable import make_trainable
from search_spaces.gp import GpConfig
from search_spaces.shared import GradientConfig
from search_spaces.space import Shape


class Gp(ExactGp[GpConfig]):
    def __init__(self, config: GpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, config)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        rows = at_most(data.train, self.config.kernel_rows, self.seed)
        self.prior.start_at_best_evidence(rows, self.seed)
        full_batch = GradientConfig(lr=self.config.lr, batch_size=len(rows))
        epochs = min(trainer.epochs, self.config.max_epochs or default_steps(len(rows)))
        trainer.run(self, replace(data, train=rows), BatchStage("train", self.stage_loss, full_batch, epochs))
        self.keep(trainer.batch(data.train))

    def kernel_posterior(self) -> KernelPosterior:
        return self.prior.posterior(self.x, self.cholesky, self.weights)

    def predict_batch(self, batch: Batch) -> Normal:
        mean, variance = self.posterior(batch, self.prior.variance(batch.x))
        return Normal(mean, epistemic=variance, aleatoric=self.prior.noise_variance)


trainable = make_trainable(Gp, GpConfig)
