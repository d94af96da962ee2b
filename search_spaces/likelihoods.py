"""The hyperparameter `likelihood`, and which of its values suit a target."""

from typing import ClassVar, Literal, get_args

from search_spaces.space import Choices, Config, Shape, tunable
from search_spaces.target import Support, TargetScale

LikelihoodName = Literal[
    "gaussian", "student_t", "mixture",
    "gamma", "lognormal", "beta", "negative_binomial",
    "hurdle_gamma", "hurdle_lognormal", "hurdle_beta", "hurdle_negative_binomial",
]  # fmt: skip
# These suit any kind of target, since their predictions are censored at its bounds.
ON_THE_REAL_LINE = ("gaussian", "student_t", "mixture")
_HURDLE = "hurdle_"
_KIND_OF = {"gamma": "positive", "lognormal": "positive", "beta": "fraction", "negative_binomial": "count"}


def body_of(name: str) -> str:
    """The family that describes the values between the bounds."""
    return name.removeprefix(_HURDLE)


def _support_violation(name: str, support: Support) -> str | None:
    body, touches = body_of(name), support.touches_low or support.touches_high
    kind, has_both_bounds = _KIND_OF[body], support.low is not None and support.high is not None
    if (kind == "count") != (support.kind == "count") or (support.kind == "real" and body != "beta"):
        kind = "nonnegative" if name != body and kind == "positive" else kind
        return f"is not for a {support.kind} target; give --target-kind {kind} if that is what it is"
    if body == "beta" and not has_both_bounds:
        return "needs two bounds; give --target-kind fraction, or --bounds"
    if body != "beta" and support.touches_high:
        return f"has no upper bound, and some training rows are at {support.high:g}; change it or --bounds"
    if name != body and not touches:
        return f"is for targets that touch a bound, and no training row does; use {body}"
    if name == body and touches and body != "negative_binomial":
        return f"gives a bound no chance, and some training rows are at one; use {_HURDLE}{body}"
    return None


def likelihood_violation(name: str, target: TargetScale, has_target_std: bool = False) -> str | None:
    """Why this likelihood cannot describe the target."""
    if name in ("gaussian", "mixture"):
        return None
    reason = None
    if target.transform:
        reason = "cannot go with --target-transform; drop one"
    elif has_target_std:
        reason = "cannot take --target-std; use gaussian or mixture"
    elif name not in ON_THE_REAL_LINE:
        reason = _support_violation(name, target.support)
    return reason and f"likelihood {name} {reason}"


class LikelihoodConfig(Config):
    # Whether the method has one function, so that all else about a likelihood is the same in every row.
    gives_location_only: ClassVar[bool] = False

    # A stored config that lacks the field means this default. A sweep starts from `suitable_likelihoods`.
    likelihood: LikelihoodName = tunable(
        "gaussian",
        Choices(*ON_THE_REAL_LINE),
        "The target's distribution. Where they suit the target's kind, a sweep also tries gamma, lognormal, "
        "beta, negative_binomial and their hurdle_ forms, and may start from one.",
    )

    def likelihood_violation(self, name: str, target: TargetScale, has_target_std: bool) -> str | None:
        if name != "gaussian" and getattr(self, "noise_std", None) is not None:
            return f"noise_std is a Gaussian's, so it cannot go with likelihood {name}; drop one"
        if self.gives_location_only and (name == "mixture" or name != body_of(name)):
            return f"likelihood {name} needs several functions, and it has one; use a network or boosting"
        return likelihood_violation(name, target, has_target_std)

    def suitable_likelihoods(self, target: TargetScale, has_target_std: bool) -> list[str]:
        """What a sweep searches. The first is its first trial's."""
        names = [
            name
            for name in get_args(LikelihoodName)
            if self.likelihood_violation(name, target, has_target_std) is None
        ]
        general = [name for name in names if name in ON_THE_REAL_LINE]
        native = [name for name in names if name not in general]
        return ([name for name in native if body_of(name) == "beta"] or native) + general

    def constraint_violation(self, shape: Shape) -> str | None:
        violation = self.likelihood_violation(self.likelihood, shape.target, has_target_std=False)
        return violation or super().constraint_violation(shape)


class LocationOnlyConfig(LikelihoodConfig):
    gives_location_only = True

    likelihood: LikelihoodName = tunable(
        "gaussian",
        Choices("gaussian", "student_t"),
        "The target's distribution. Where they suit the target's kind, a sweep also tries gamma, lognormal, "
        "beta and negative_binomial.",
    )
