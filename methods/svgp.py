"""A sparse variational Gaussian process (Hensman et al. 2013; appendix, equations 64 to 68).

It maximises Σ E[log N(y | f, σ²)] − β · KL(q(u) ‖ prior), u being the function at the inducing points.
The algebra is in `methods.parts.gp.sparse`, and here it acts on the table's own features.
"""

from torch import nn

from methods.core.kernel_posterior import KernelPosterior
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.gp.any_likelihood import AnyLikelihoodGp
from methods.running.trainable import make_trainable
from search_spaces.space import Shape
from search_spaces.svgp import SvgpConfig


class Svgp(AnyLikelihoodGp[SvgpConfig]):
    def __init__(self, config: SvgpConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, nn.Identity(), shape.features)

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        self.place_inducing_points(data.train)
        self.prior.start_at_best_evidence(data.train, self.seed)
        self.maximise_elbo(data, trainer, self.config.lr, min(trainer.epochs, self.config.max_epochs))

    def kernel_posterior(self) -> KernelPosterior | None:
        if self.output is not None:
            return None
        return self.prior.posterior(
            self.inducing_points, self.prior.cholesky(self.inducing_points), self.q_mean, self.q_root
        )


trainable = make_trainable(Svgp, SvgpConfig)
