"""The largest hyperparameters that a sweep takes. Past these, a clear refusal beats running out of memory.

They bind new trials alone: a saved model loads whatever its size.
"""

import math
from typing import Any

from search_spaces.space import Config, Shape

_NAMES_BY_LIMIT = {
    1_000: "depth hidden_layers ensemble_size members chains rounds power_iterations bins latent_size",
    5_000: "train_samples test_samples test_components latent_samples input_samples snapshots rank cycles",
    100_000: "width feature_size hidden_size steps leapfrog_steps",
    10_000_000: "trees max_epochs max_steps",
    50_000_000: "batch_size leaf_rows",
}
LIMITS = {name: limit for limit, names in _NAMES_BY_LIMIT.items() for name in names.split()}
# Training runs in float32, which ends at 3e38.
MOST_MAGNITUDE = 1e30
MOST_QUANTILES = 1_000
# 8 GB in float32.
MOST_NUMBERS = 2_000_000_000
_PREDICTED_ROWS_AT_ONCE = 512


def _is_built_in(config: type[Config], name: str) -> bool:
    """A plug-in's own hyperparameter may have one of our names and another meaning."""
    return any(
        base.__module__.startswith("search_spaces.") and name in getattr(base, "model_fields", ())
        for base in config.__mro__
    )


def past_limit(config: type[Config], name: str, value: Any) -> str | None:
    """The limit that one hyperparameter's value exceeds."""
    if not _is_built_in(config, name):
        return None
    if name == "quantiles" and value.count(",") >= MOST_QUANTILES:
        return f"The limit is {MOST_QUANTILES:,} levels"
    if type(value) is int and value > LIMITS.get(name, math.inf):
        return f"The limit is {LIMITS[name]:,}"
    if type(value) is float and abs(value) > MOST_MAGNITUDE:
        return f"The limit is ±{MOST_MAGNITUDE:g}"
    return None


def too_large(config: Config, shape: Shape) -> str | None:
    """Why values that are legal one by one are too large together. The counts are rough, and err low."""
    sizes = {name: value for name, value in config if type(value) is int and _is_built_in(type(config), name)}

    def product(*names: str) -> int:
        return math.prod(sizes.get(name, 1) for name in names)

    width, depth = sizes.get("width", 0), sizes.get("depth", 0)
    inputs = shape.features + sizes.get("latent_size", 0)
    outputs = product("feature_size") + 3 * sizes.get("bins", 0)
    processes = 1 + sizes.get("hidden_layers", 0) * min(product("hidden_size"), shape.features)
    inducing = min(sizes.get("inducing_points", 0), shape.rows)

    weights = width * (inputs + max(depth - 1, 0) * width + outputs) if depth else 0
    weights += processes * inducing**2 + product("trees") * min(sizes.get("leaves", 0), shape.rows)
    copies = product("ensemble_size", "members", "chains", "cycles")
    if hasattr(config, "stochastic_layers") or "chains" in sizes:
        copies = max(copies, product("train_samples"), product("test_samples"), product("snapshots"))

    units = width * depth + outputs + processes * inducing
    if getattr(config, "covariance", None) == "full":
        units *= width
    batch = shape.rows if "leapfrog_steps" in sizes else min(product("batch_size"), shape.rows)
    passes = product("ensemble_size", "chains", "train_samples", "latent_samples", "input_samples")
    draws = product("chains", "cycles") if "cycles" in sizes else product("ensemble_size", "test_samples")
    predicted = min(_PREDICTED_ROWS_AT_ONCE, shape.rows) * draws

    counts = {
        "weights": weights * copies,
        "activations in a step": batch * passes * units,
        "activations in a prediction": predicted * max(width, inducing),
    }
    for what, count in counts.items():
        if count > MOST_NUMBERS:
            defaults = type(config)()
            raised = [f"{name}={size}" for name, size in sizes.items() if size != getattr(defaults, name)]
            return (
                f"it would hold {count:.2g} {what}, and the limit is {MOST_NUMBERS:.0e}; "
                f"lower {' or '.join(raised) or 'its sizes with --set'}"
            )
    return None
