"""Deep evidential regression (Amini et al. 2020; Meinert et al. 2023; appendix, 9 to 15).

The prediction is a Student t with mean γ, aleatoric variance σ² = β/ν, epistemic variance β/ν², and 2α
degrees of freedom, where α = ν + 1.

    loss = −2 log t(y)  +  λν · (y − γ)² / σ²,    the second term moving ν alone

Equation 11 has a Gaussian of variance σ² in place of the t, and lets the second term move σ² too. At its
minimum the t's variance is (1 + λν)(1 + 1/ν) times the errors', and nothing stops ν from falling.
"""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from methods.core.backbones import Network
from methods.core.batch import Batch, Inputs
from methods.core.label_noise import label_variance
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.student_t import StudentT, student_log_density
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.held_out_rows import MOST_HELD_OUT, hold_out, last_epochs, on_all_rows
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.parts.widening import likeliest_widening
from methods.running.trainable import make_trainable
from search_spaces.der import DerConfig
from search_spaces.space import Shape

# Far from the data a network's outputs grow without bound, and the variance must stay finite.
_MAX_LOG_RATIO = 7.0


class Der(LikelihoodNetwork[DerConfig]):
    def __init__(self, config: DerConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, self.output.width + 1)
        # The held-out errors' size, over what the network expects from the rows that it has seen.
        self.widening: Tensor = nn.Buffer(torch.tensor(1.0))

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        # Models of format 1 have none.
        super().import_state({"widening": torch.ones_like(self.widening), **state})

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        if self.config.loss == "appendix":
            super().fit(data, trainer)
            return
        rest, held_out = hold_out(data, self.seed)
        self.burn_in(rest, trainer)
        stage = self.main_stage(max(1, trainer.epochs_left - last_epochs(trainer)))
        trainer.run(self, rest, stage)
        widening = self._likeliest_widening(trainer.batch(held_out).at_most(MOST_HELD_OUT))
        trainer.run(self, data, on_all_rows(stage, trainer))
        self.widening.fill_(widening)

    @torch.no_grad()
    def _likeliest_widening(self, rows: Batch) -> float:
        gamma, nu, beta = (value.double() for value in self.evidence(rows))

        def labels(widening: float) -> StudentT:
            variance = label_variance(widening**2 * beta / nu, rows)
            return StudentT(gamma, variance / nu, variance, df=2 * (nu + 1))

        return likeliest_widening(labels, self.output, rows)

    def evidence(self, x: Inputs) -> tuple[Tensor, Tensor, Tensor]:
        """γ, ν and β, each [rows]."""
        outputs = self.network(x)
        gamma, std = self.output(outputs)
        start = self.config.evidence_init
        nu = start * outputs[..., 2].clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
        return gamma, nu, start * std.square()

    def loss(self, batch: Batch, noise: Noise) -> Loss:
        gamma, nu, beta = self.evidence(batch)
        variance = label_variance(beta / nu, batch)
        error, penalty = batch.y - gamma, self.config.evidence_penalty * nu
        if self.config.loss == "appendix":
            return Loss(variance.log() + (1 + penalty) * error.square() / variance)
        # The t's squared scale, β(1 + ν)/(να), is σ². The lgammas of a large ν cancel in float32.
        fit = student_log_density(error, variance.sqrt(), 2 * (nu.double() + 1)).to(error.dtype)
        return Loss(penalty * (error.square() / variance).detach() - 2 * fit)

    def predict_batch(self, batch: Batch) -> StudentT:
        gamma, nu, beta = (value.double() for value in self.evidence(batch))
        aleatoric = self.widening.square() * beta / nu
        epistemic = aleatoric / nu if self.config.decomposition == "student_t" else 1 / nu
        return StudentT(gamma, epistemic, aleatoric, df=2 * (nu + 1))


trainable = make_trainable(Der, DerConfig)
