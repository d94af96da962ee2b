from typing import Literal

from search_spaces.catalog import register
from search_spaces.shared import BurnInConfig, NetworkConfig
from search_spaces.shared_sampled_inputs import SampledInputConfig
from search_spaces.space import Choices, Range, tunable


@register("ncp", "Bayesian network")
class NcpConfig(SampledInputConfig, BurnInConfig):
    """A network with an uncertain last layer, trained to be uncertain beside the data."""

    reads_images = False

    batch_size: int = NetworkConfig.retuned("batch_size", 128, Range(64, 256, log=True))
    encoding: Literal["raw", "piecewise"] = NetworkConfig.retuned("encoding", "raw", Choices("raw"))
    weight_decay: float = NetworkConfig.retuned("weight_decay", 5e-3)
    contrast_std: float = tunable(
        0.5, Range(0.3, 2.0, log=True), "Noise that moves rows away from the data. Features have 1.", gt=0
    )
    contrast_weight: float = tunable(
        3e-4, Range(1e-4, 1e-2, log=True), "Weight of the prior's KL term at the moved rows.", ge=0
    )
    output_prior_std: float = tunable(
        1.0, Range(0.5, 2.0, log=True), "Epistemic std that the prior asks for there. The target has 1.", gt=0
    )
