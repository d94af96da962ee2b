from typing import Literal

from search_spaces.catalog import register
from search_spaces.shared import BurnInConfig, output_noise
from search_spaces.space import Choices, Range, Shape, tunable

_PAPER = "Wu et al. 2019"


@register("dvi", "Bayesian network", reads_target_std=False)
class DviConfig(BurnInConfig):
    """Deterministic variational inference: a Bayesian neural network that needs no sampling."""

    reads_images = False

    # A step costs the square of the width for each row, so the costliest shared values are left out.
    batch_size: int = BurnInConfig.retuned("batch_size", 128, Range(64, 256, log=True))
    width: int = BurnInConfig.retuned("width", 64, Range(32, 64, log=True))
    depth: int = BurnInConfig.retuned("depth", 2, Range(1, 2))
    weight_decay: float = tunable(0.0, None, "L2 penalty on the weights' means, beside the prior.", ge=0)
    activation: Literal["relu"] = tunable("relu", None, "Only relu, whose moments are known.", _PAPER)
    backbone: str = tunable("mlp", None, "Only mlp.")
    covariance: Literal["full", "diagonal"] = tunable(
        "diagonal",
        Choices("full", "diagonal"),
        "Whether the correlations between a hidden layer's units are carried.",
        _PAPER,
    )
    beta: float = tunable(
        100.0,
        Range(20.0, 1000.0, log=True),
        "Weight of the KL term, in thousandths: 1000 is the true ELBO.",
        ge=0,
    )
    prior: Literal["empirical_bayes", "fixed"] = tunable(
        "empirical_bayes",
        Choices("empirical_bayes", "fixed"),
        "Each layer's prior variance is fitted, or it is prior_std squared.",
        _PAPER,
    )
    prior_std: float = tunable(1.0, None, "Standard deviation of a fixed prior.", gt=0)
    rho_init: float = tunable(-5.0, Range(-6.0, -3.0), "The weights' first std is softplus(rho).")
    noise: Literal["head", "constant"] = output_noise("head", _PAPER)

    def backbone_violation(self, shape: Shape) -> str | None:
        if self.backbone != "mlp":
            return f"dvi cannot carry moments through the backbone {self.backbone!r}; use mlp, or use bnn_vi"
        return super().backbone_violation(shape)
