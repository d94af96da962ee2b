"""Deep evidential regression (Amini et al. 2020), with the loss of Meinert et al. 2023 (appendix, 9 to 15).

    loss = log σ² + (1 + λν) · (y − γ)² / σ²,    σ² = β/ν

This loss never trains α, so α = ν + 1. The prediction is a Student t with 2α degrees of freedom, mean γ,
aleatoric variance β/ν and epistemic variance β/ν².
"""

from torch import Tensor

from methods.core.backbones import Network
from methods.core.batch import Batch, Inputs
from methods.core.label_noise import label_variance
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.predictive.student_t import StudentT
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.running.trainable import make_trainable
from search_spaces.der import DerConfig
from search_spaces.space import Shape

# Far from the data a network's outputs grow without bound, and the variance must stay finite.
_MAX_LOG_RATIO = 7.0


class Der(LikelihoodNetwork[DerConfig]):
    def __init__(self, config: DerConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, self.output.width + 1)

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
        weight = 1 + self.config.evidence_penalty * nu
        return Loss(variance.log() + weight * (batch.y - gamma).square() / variance)

    def predict_batch(self, batch: Batch) -> StudentT:
        gamma, nu, beta = (value.double() for value in self.evidence(batch))
        aleatoric = beta / nu
        epistemic = aleatoric / nu if self.config.decomposition == "student_t" else 1 / nu
        return StudentT(gamma, epistemic, aleatoric, df=2 * (nu + 1))


trainable = make_trainable(Der, DerConfig)
