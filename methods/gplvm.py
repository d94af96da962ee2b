"""A Gaussian process with latent true inputs (Titsias and Lawrence 2010; Damianou et al. 2016).

    true xₙ ~ N(observed xₙ, sₙ²)        yₙ ~ N(f(true xₙ), σ²)

    bound = Σₙ ( E over q(xₙ), q(f) of log p(yₙ | f(xₙ)) − KL(q(xₙ) ‖ prior) )  −  KL(q(u) ‖ prior)

At the best q(xₙ), a row's term is log E over the prior of exp E over q(f) of log p(yₙ | f(xₙ)).
`parts.noisy_gp.sampled_inputs` estimates that by importance sampling.
"""

from torch import Tensor

from methods.core.batch import Batch
from methods.core.noise import Noise
from methods.parts.noisy_gp.sampled_inputs import SampledInputGp
from methods.running.trainable import make_trainable
from search_spaces.gplvm import GplvmConfig
from search_spaces.space import Shape


class Gplvm(SampledInputGp[GplvmConfig]):
    draws_only_stds = True

    def __init__(self, config: GplvmConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed, shape.features)

    def draw(self, batch: Batch, noise: Noise, samples: int) -> Tensor:
        return self.true_inputs(batch, noise, samples)


trainable = make_trainable(Gplvm, GplvmConfig)
