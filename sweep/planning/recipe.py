"""--method auto: which methods a table gets, and how much tuning. Their models are then stacked."""

from dataclasses import dataclass, field

from search_spaces.space import Choices, Range, Search, Shape
from sweep.data.folds import SplitSizes

AUTO = "auto"
# Folds are cheap enough for longer tables than in a comparison. A very long one need not score all its rows.
SPLIT_SIZES = SplitSizes(most_rows_for_folds=12_000, most_held_out=20_000)

_MOST_ROWS_FOR_GP = 3000
_MOST_FEATURES_FOR_GP = 1000
_LONG_TABLE = 100_000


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

# All that a recipe may have. The cheapest comes first, so that any budget ends with a model.
METHODS = ("linear", "boosting", "deep_ensemble_gmm", "gp", "mve", "mc_dropout_gmm", "nigp")


def recipe_for(shape: Shape) -> Recipe:
    """It was chosen on the tables of benchmarks/tuning_tables.py."""
    if shape.image:
        return {"mve": Ingredient(1), "mc_dropout_gmm": Ingredient(1)}
    linear = {"linear": Ingredient(1, takes_more=False)}
    if shape.rows > _LONG_TABLE:
        trees: dict[str, Search] = {"shrinkage": Range(0.1, 0.2), "members": Choices(2)}
        network: dict[str, Search] = {"batch_size": Choices(512), "weight_decay": Range(1e-6, 1e-5, log=True)}
        return linear | {"boosting": Ingredient(2, ranges=trees), "mve": Ingredient(2, ranges=network)}
    recipe = linear | {"boosting": Ingredient(4), "deep_ensemble_gmm": Ingredient(4)}
    if shape.rows <= _MOST_ROWS_FOR_GP and shape.features <= _MOST_FEATURES_FOR_GP:
        recipe["gp"] = Ingredient(2, takes_more=False)
        if shape.noisy:
            recipe["nigp"] = Ingredient(1, takes_more=False)
    return recipe
