"""--method auto: which methods a table gets, and how much tuning. Their models are then stacked."""

from dataclasses import dataclass, field

from search_spaces.space import Choices, Range, Search, Shape
from sweep.data.folds import SplitSizes

AUTO = "auto"
# Folds are cheap enough for longer tables than in a comparison. A very long one need not score all its rows.
SPLIT_SIZES = SplitSizes(most_rows_for_folds=12_000, most_held_out=20_000)

# In the rows that one model trains on.
_SHORT_TABLE, _LONG_TABLE = 3000, 100_000
_MOST_FEATURES_FOR_GP = 1000
_DECAY_TIMES_ROWS = 6


@dataclass(frozen=True)
class Ingredient:
    """A method's part in a recipe.

    Attributes:
        trials: Without --trials or --time-budget.
        takes_more: Whether it goes on as long as a --time-budget lasts. A small space would gain nothing.
        ranges: In place of the documented ones. The user's own still win.
    """

    trials: int
    takes_more: bool = True
    ranges: dict[str, Search] = field(default_factory=dict)


Recipe = dict[str, Ingredient]

# All that a recipe may have.
METHODS = ("linear", "boosting", "deep_ensemble_gmm", "gp", "mve", "mc_dropout_gmm", "nigp")


def _network_ranges(rows: int) -> dict[str, Search]:
    """A long burn-in or a weak penalty overfits a noisy table. More rows need less of a penalty."""
    decay = float(f"{min(_DECAY_TIMES_ROWS / rows, 1e-2):.1g}")
    return {"weight_decay": Range(decay, 10 * decay, log=True), "burn_in": Range(0.0, 0.02)}


def recipe_for(shape: Shape) -> Recipe:
    """Chosen on the tables of benchmarks/tuning_tables.py. The quickest comes first, for a short budget."""
    if shape.image:
        return {"mve": Ingredient(1), "mc_dropout_gmm": Ingredient(1)}
    recipe, network = {"linear": Ingredient(1, takes_more=False)}, _network_ranges(shape.rows)
    if shape.rows > _LONG_TABLE:
        trees: dict[str, Search] = {
            "shrinkage": Range(0.1, 0.2),
            "leaves": Range(32, 128, log=True),
            "members": Choices(2),
        }
        network["batch_size"] = Choices(512)
        return recipe | {"boosting": Ingredient(2, ranges=trees), "mve": Ingredient(2, ranges=network)}
    is_short = shape.rows <= _SHORT_TABLE
    # The folds' models are an ensemble too, so each needs few members.
    recipe["deep_ensemble_gmm"] = Ingredient(4, ranges=network | {"ensemble_size": Choices(3)})
    if is_short:
        recipe["boosting"] = Ingredient(3, ranges={"leaves": Range(4, 16, log=True)})
    else:
        recipe["boosting"] = Ingredient(2, ranges={"leaves": Range(24, 128, log=True), "members": Choices(3)})
    if is_short and shape.features <= _MOST_FEATURES_FOR_GP:
        recipe["gp"] = Ingredient(2, takes_more=False)
        if shape.noisy:
            recipe["nigp"] = Ingredient(1, takes_more=False)
    return recipe
