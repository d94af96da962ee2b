from typing import Literal

from search_spaces.catalog import register
from search_spaces.shared import StochasticBlocksConfig
from search_spaces.space import APPENDIX, Choices, Range, Shape, tunable

MOST_DENSE_WEIGHTS = 2000


@register("laplace", "Bayesian network")
class LaplaceConfig(StochasticBlocksConfig):
    """The Laplace approximation: a Gaussian posterior from the curvature at the trained weights."""

    batchable = True

    hessian: Literal["kron", "diag", "full"] = tunable(
        "kron",
        Choices("kron", "diag", "full"),
        f"Kronecker-factored, diagonal, or full, which takes at most {MOST_DENSE_WEIGHTS:,} weights.",
        APPENDIX,
    )
    subnetwork: Literal["none", "variance", "magnitude", "swag_variance", "random"] = tunable(
        "none",
        Choices("none", "variance", "magnitude"),
        "Makes only the weights of largest variance or magnitude uncertain. "
        "swag_variance and random can be pinned.",
        f"{APPENDIX}: laplace-torch's selectors",
    )
    subnetwork_size: int = tunable(
        256, Range(64, 1024, log=True), "Most weights in a subnetwork.", ge=1, le=MOST_DENSE_WEIGHTS
    )
    predictive: Literal["linearised", "sampled"] = tunable(
        "linearised",
        Choices("linearised", "sampled"),
        "Predict with the network linearised in its weights, or with samples of the weights.",
        f"{APPENDIX} for sampled; linearised is our choice",
    )
    test_samples: int = tunable(30, Range(20, 50), "Weight samples that a sampled prediction averages.", ge=1)

    def stochastic_weights(self, shape: Shape) -> int:
        sizes = [self.most_inputs(shape), *[self.width] * self.depth, 1]
        return sum(
            (sizes[number] + 1) * sizes[number + 1]
            for number, name in enumerate(self.layer_names)
            if name in self.stochastic_names
        )

    def constraint_violation(self, shape: Shape) -> str | None:
        if violation := super().constraint_violation(shape):
            return violation
        if self.stochastic_blocks and (self.predictive != "linearised" or self.subnetwork != "none"):
            return "stochastic_blocks needs predictive linearised and subnetwork none"
        if self.subnetwork != "none":
            if self.hessian == "kron":
                return "a subnetwork has no Kronecker factors; use hessian full or diag, or subnetwork none"
            if self.stochastic_names != self.layer_names:
                return (
                    "a subnetwork is chosen from every layer; use stochastic_layers all, or subnetwork none"
                )
        elif self.hessian == "full" and self.has_trunk(shape) and "hidden0" in self.stochastic_names:
            return (
                "the layer above a trunk is too large for a full Hessian; "
                "use hessian kron, stochastic_layers last, or a subnetwork"
            )
        elif self.hessian == "full" and self.stochastic_weights(shape) > MOST_DENSE_WEIGHTS:
            weights = self.stochastic_weights(shape)
            return (
                f"a full Hessian takes at most {MOST_DENSE_WEIGHTS:,} weights, not {weights:,}; "
                "use hessian kron, stochastic_layers last, or a subnetwork"
            )
        return None
