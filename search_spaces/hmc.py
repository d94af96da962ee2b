from typing import Literal

from search_spaces.backbones import PERCEPTRONS
from search_spaces.catalog import register
from search_spaces.shared import BurnInConfig
from search_spaces.space import Choices, Range, Shape, tunable

# Default epochs fall as rows grow. Beyond this, too few trajectories are left to adapt and to sample.
MOST_ROWS = 20_000


@register("hmc", "Bayesian network", shardable=False)
class HmcConfig(BurnInConfig):
    """A Bayesian neural network, sampled by full-batch Hamiltonian Monte Carlo."""

    in_target_units = ("noise_std",)
    reads_images = False

    # These only find the chains' starting points, so a search over them would be wasted.
    lr: float = BurnInConfig.retuned("lr", 1e-2, Choices(1e-2))
    batch_size: int = BurnInConfig.retuned("batch_size", 128, Choices(128))
    optimizer: Literal["adam", "sgd"] = BurnInConfig.retuned("optimizer", "adam", Choices("adam"))
    weight_decay: float = BurnInConfig.retuned("weight_decay", 1e-4, Choices(1e-4))
    burn_in: float = tunable(
        0.05, None, "Share of the epochs in which gradient descent finds each chain's start.", ge=0, lt=1
    )
    width: int = BurnInConfig.retuned("width", 24, Range(16, 32, log=True))
    depth: int = tunable(1, Range(1, 2), "Hidden layers. 0 is a linear model.", ge=0)
    # A kink makes leapfrog's error far larger, and so its steps far shorter.
    activation: Literal["relu", "gelu", "silu", "tanh"] = BurnInConfig.retuned(
        "activation", "silu", Choices("silu", "gelu", "tanh")
    )
    linear_path: bool = tunable(
        True, None, "Add a linear function of the inputs to the outputs. The chains then mix much faster."
    )
    backbone: str = tunable("mlp", None, "mlp or residual_mlp.")
    prior_std: float = tunable(
        0.5, Range(0.1, 1.0, log=True), "Standard deviation of the weights' prior.", gt=0
    )
    chains: int = tunable(4, None, "Chains, each from a start of its own.", ge=1)
    leapfrog_steps: int = tunable(
        200, None, "Full-batch gradients in a trajectory. An epoch is one trajectory.", ge=1
    )
    warm_up: float = tunable(
        0.2,
        None,
        "Share of the trajectories that adapt, and are discarded. A short run spends up to half.",
        ge=0,
        lt=1,
    )
    target_acceptance: float = tunable(0.75, None, "The acceptance rate that adaptation aims at.", gt=0, lt=1)
    test_samples: int = tunable(
        100, None, "Most draws that a prediction averages, rounded up to a multiple of chains.", ge=1
    )
    noise: Literal["head", "constant"] = tunable(
        "constant",
        Choices("head", "constant"),
        "The output noise: a head predicts it, or it is one sampled value.",
    )
    noise_std: float | None = tunable(None, None, "Fixes the output noise, in the target's units.", gt=0)

    def backbone_violation(self, shape: Shape) -> str | None:
        if self.backbone not in PERCEPTRONS:
            return (
                f"hmc cannot sample the backbone {self.backbone!r}; use mlp or residual_mlp, or use subspace"
            )
        return super().backbone_violation(shape)

    def constraint_violation(self, shape: Shape) -> str | None:
        if shape.rows > MOST_ROWS:
            return (
                f"full-batch HMC takes at most {MOST_ROWS:,} training rows, not {shape.rows:,}; "
                "use subspace or deep_ensemble_gmm"
            )
        return super().constraint_violation(shape)
