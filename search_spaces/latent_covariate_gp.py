from search_spaces.catalog import register
from search_spaces.shared_sampled_inputs import SampledInputGpConfig
from search_spaces.space import Choices, Range, tunable


@register("latent_covariate_gp", "Gaussian process")
class LatentCovariateGpConfig(SampledInputGpConfig):
    """A sparse Gaussian process with a random latent input, for noise of any shape."""

    # The latent input's own lengthscale sets how much of the noise it carries.
    ard: bool = SampledInputGpConfig.retuned("ard", True, Choices(True))
    inducing_points: int = SampledInputGpConfig.retuned("inducing_points", 128, Range(64, 192, log=True))
    latent_size: int = tunable(1, None, "Latent inputs beside the features.", ge=1)
