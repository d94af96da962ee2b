from typing import Literal

from search_spaces.catalog import register
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.shared import BurnInConfig, output_noise
from search_spaces.space import Range, tunable


@register("sgld", "Bayesian network", shardable=False)
class SgldConfig(LikelihoodConfig, BurnInConfig):
    """A Bayesian neural network, sampled by stochastic gradient Langevin dynamics."""

    in_target_units = ("noise_std",)
    batchable = True

    burn_in: float = BurnInConfig.retuned("burn_in", 0.1, Range(0.0, 0.2))
    depth: int = tunable(2, Range(1, 3), "Hidden layers. 0 is a linear model.", ge=0)
    sampling_share: float = tunable(0.6, None, "Share of the epochs in which the chains run.", gt=0, lt=1)
    step_size: float = tunable(
        1e-3, Range(3e-4, 1e-2, log=True), "The chains' rate at the start of a cycle, as RMSprop's.", gt=0
    )
    temperature: float = tunable(
        1.0, Range(0.1, 1.0, log=True), "1 samples the posterior, and less a sharper one.", ge=0
    )
    prior_std: float = tunable(
        0.3, Range(0.1, 3.0, log=True), "Standard deviation of the weights' prior.", gt=0
    )
    chains: int = tunable(4, None, "Chains, each from a start of its own.", ge=1)
    cycles: int = tunable(
        8, Range(4, 16, log=True), "Times that the rate falls to 0. Each gives a draw of every chain.", ge=1
    )
    noise: Literal["head", "constant"] = output_noise("head")
    noise_std: float | None = tunable(None, None, "Fixes the output noise, in the target's units.", gt=0)
