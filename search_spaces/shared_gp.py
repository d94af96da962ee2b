"""Hyperparameters that the Gaussian processes share."""

from typing import Literal

from search_spaces.likelihoods import LocationOnlyConfig
from search_spaces.shared import GradientConfig, NetworkConfig
from search_spaces.space import APPENDIX, Choices, Config, Range, tunable


class KernelConfig(Config):
    function_class = "kernel"

    kernel: Literal["rbf", "matern32", "matern52", "linear"] = tunable(
        "matern52",
        Choices("rbf", "matern32", "matern52"),
        "From smooth to rough: rbf, matern52, matern32. linear can be pinned.",
        f"{APPENDIX} for rbf; the others are our choice",
    )
    ard: bool = tunable(True, Choices(True, False), "A lengthscale for each of the kernel's inputs.")


class SparseGpConfig(KernelConfig, GradientConfig):
    optimizer: Literal["adam", "sgd"] = GradientConfig.retuned("optimizer", "adam", Choices("adam"))
    inducing_points: int = tunable(
        128,
        Range(16, 512, log=True),
        "Points that summarise the data. No more are used than there are distinct rows.",
        ge=1,
        le=2048,
    )
    kl_weight: float = tunable(
        1.0,
        Range(0.1, 1.0, log=True),
        "Weight of the KL term: 1 is the true ELBO.",
        f"{APPENDIX}, β of equation 67; the range is our choice",
        gt=0,
    )


class DeepKernelConfig(LocationOnlyConfig, SparseGpConfig, NetworkConfig):
    lr: float = NetworkConfig.retuned("lr", 1e-2, Range(1e-3, 3e-2, log=True))
    batch_size: int = NetworkConfig.retuned("batch_size", 256, Range(128, 512, log=True))
    burn_in: float = tunable(
        0.5,
        Range(0.3, 0.7),
        "Share of the epochs that train the network alone, on the squared error.",
        ge=0,
        lt=1,
    )
    kernel: Literal["rbf", "matern32", "matern52", "linear"] = KernelConfig.retuned("kernel", "rbf")
    ard: bool = KernelConfig.retuned("ard", False, Choices(False))
    inducing_points: int = SparseGpConfig.retuned("inducing_points", 32, Range(16, 128, log=True))
    feature_size: int = tunable(
        8, Range(2, 32, log=True), "Features that the network gives the kernel.", ge=1
    )
