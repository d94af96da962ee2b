"""Hyperparameters of the methods that average their likelihood over draws of each row's inputs."""

from typing import ClassVar

from search_spaces.shared_gp import SparseGpConfig
from search_spaces.space import Choices, Config, InputStd, Range, tunable


class SampledInputConfig(Config):
    input_std: ClassVar[InputStd] = "optional"
    reads_images = False

    input_samples: int = tunable(8, Range(4, 10), "Draws of a row's unknown inputs in a gradient step.", ge=1)
    test_samples: int = tunable(
        256, None, "Draws that a prediction averages. An interval needs a few beyond each end.", ge=1
    )
    test_components: int | None = tunable(
        48, None, "Most Gaussians that those draws are merged into. None keeps them all.", ge=1
    )
    rescale_std: bool = tunable(
        True, Choices(True, False), "Learn a factor on each feature's given stds. False takes them as exact."
    )


class SampledInputGpConfig(SampledInputConfig, SparseGpConfig):
    lr: float = SparseGpConfig.retuned("lr", 0.03, Range(0.01, 0.1, log=True))
    batch_size: int = SparseGpConfig.retuned("batch_size", 256, Range(192, 512, log=True))
    inducing_points: int = SparseGpConfig.retuned("inducing_points", 64, Range(32, 128, log=True))
    max_epochs: int | None = tunable(
        None, None, "Most epochs. None: enough to see 100,000 rows, and at least 10.", ge=1
    )
