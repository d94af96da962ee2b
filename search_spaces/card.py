from typing import Literal

from search_spaces.catalog import register
from search_spaces.shared import NetworkConfig
from search_spaces.space import Choices, Range, tunable


@register("card", "generative", has_density=False, reads_target_std=False)
class CardConfig(NetworkConfig):
    """A diffusion model around a trained mean, for noise of any shape."""

    steps: int = tunable(16, Range(8, 32, log=True), "Steps of the diffusion.", ge=1)
    schedule: Literal["cosine", "linear"] = tunable(
        "cosine", Choices("cosine", "linear"), "How the noise grows over the steps."
    )
    reverse_variance: Literal["learnt", "fixed"] = tunable(
        "learnt",
        None,
        "learnt adds the denoiser's variance of y to each reverse step. fixed does not, as in the paper, "
        "and needs 100 steps or more.",
    )
    mean_share: float = tunable(
        0.4, Range(0.2, 0.6), "Share of the epochs that train the mean, before the denoiser.", gt=0, lt=1
    )
    train_samples: int = tunable(4, Range(2, 8), "Noisy copies of each row in a gradient step.", ge=1)
    test_samples: int = tunable(
        128, Range(128, 192, log=True), "Draws that make a prediction. A 99% interval needs over 100.", ge=2
    )
