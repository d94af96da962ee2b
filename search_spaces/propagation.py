"""The rules that carry input noise through a trained model, and which models each can serve."""

from typing import TYPE_CHECKING, Literal, get_args

# --help reads the rules' names, and must not wait for NumPy.
if TYPE_CHECKING:
    from search_spaces.space import Config

Rule = Literal["monte_carlo", "taylor1", "taylor2", "moment_matching", "gauss_hermite", "unscented"]
RULES: tuple[Rule, ...] = get_args(Rule)
DEFAULT_RULE: Rule = "monte_carlo"

# With more columns, even three nodes on each are more points than a grid may have.
MOST_GRID_COLUMNS = 6
MOST_GRID_POINTS = 1024


def refusal(rule: Rule, config: "Config", noisy_columns: int) -> str | None:
    """Why the rule cannot serve a model with this config, and what can."""
    activation = getattr(config, "activation", None)
    if config.function_class == "trees":
        if rule in ("taylor1", "taylor2"):
            return (
                f"{rule} needs derivatives, and trees are flat between steps; use --propagation monte_carlo"
            )
        if rule == "moment_matching":
            return f"{rule} needs exact moments, and trees have none; use --propagation monte_carlo"
    if rule in ("taylor2", "moment_matching") and config.input_encoding in ("piecewise", "ranks"):
        return f"{rule} needs a smooth model, and this encoding has kinks; use --propagation unscented"
    if rule == "taylor2" and activation == "relu":
        has_choice = config.hyperparameters()["activation"].searched
        return (
            "taylor2 needs a Hessian, and a ReLU network bends only at its kinks; "
            f"use --propagation unscented or taylor1{', or a smooth activation' if has_choice else ''}"
        )
    if rule == "moment_matching" and (activation or config.function_class == "any"):
        model = "a network" if activation else "this model"
        return f"{rule} needs exact moments, and {model} has none; use --propagation monte_carlo or unscented"
    if rule == "gauss_hermite" and noisy_columns > MOST_GRID_COLUMNS:
        return (
            f"the grid of gauss_hermite takes at most {MOST_GRID_COLUMNS} noisy features, "
            f"not {noisy_columns}; use --propagation unscented"
        )
    return None
