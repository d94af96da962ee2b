"""--method auto: which methods a table gets, and how much tuning. Their models are then stacked."""

from dataclasses import dataclass, field
from typing import Any

from search_spaces.space import Choices, Range, Search, Shape
from sweep.data.folds import SplitSizes

AUTO = "auto"
# Folds are cheap enough for longer tables than in a comparison. A very long one need not score all its rows.
SPLIT_SIZES = SplitSizes(most_rows_for_folds=12_000, most_rows_for_double_folds=400, most_held_out=20_000)

# In the rows that one model trains on.
_SHORT_TABLE, _LONG_TABLE = 3000, 100_000
# In encoded columns.
_FEWEST_TO_WHITEN, _WIDE_TABLE, _MOST_FEATURES_FOR_GP = 20, 100, 2000
_DECAY_TIMES_ROWS = 6
# At twice this, a network predicts a constant.
_MOST_DECAY = 0.25


Ranges = dict[str, Search]


@dataclass(frozen=True)
class Ingredient:
    """A method's part in a recipe.

    Attributes:
        trials: Without --trials or --time-budget.
        takes_more: Whether it goes on as long as a --time-budget lasts. A small space would gain nothing.
        ranges: In place of the documented ones. The user's own still win.
        starts: Changes to the defaults, which are tried before the portfolio's.
    """

    trials: int
    takes_more: bool = True
    ranges: Ranges = field(default_factory=dict)
    starts: tuple[dict[str, Any], ...] = ()


Recipe = dict[str, Ingredient]

# All that a recipe may have.
METHODS = ("linear", "boosting", "deep_ensemble_gmm", "gp", "mve", "mc_dropout_gmm", "nigp")


def _network_ranges(rows: int, most_decay: float | None = None) -> Ranges:
    """A long burn-in or a weak penalty overfits a noisy table. More rows need less of a penalty."""
    decay = float(f"{min(_DECAY_TIMES_ROWS / rows, 1e-2):.1g}")
    return {"weight_decay": Range(decay, most_decay or 10 * decay, log=True), "burn_in": Range(0.0, 0.02)}


def recipe_for(shape: Shape, numbers: int, has_frozen_images: bool = False) -> Recipe:
    """Chosen on validation rows of many tables. The quickest comes first, for a short budget.

    `numbers` counts the features that are neither labels nor flags.
    """
    if shape.image:
        return {"mve": Ingredient(1), "mc_dropout_gmm": Ingredient(1)}
    # On a long table it would hardly ever count, and it makes float64 copies of the rows.
    linear = {"linear": Ingredient(1, takes_more=False)} if shape.rows <= _LONG_TABLE else {}
    if has_frozen_images:
        return linear | _on_frozen_features(shape)
    return linear | _trees(shape) | _networks(shape) | _processes(shape, numbers)


def _on_frozen_features(shape: Shape) -> Recipe:
    """They are many and alike, so each must count a little. Near copies of rows need a strong penalty."""
    ranges = _network_ranges(shape.rows, _MOST_DECAY)
    starts = (
        {"weight_decay": 0.05, "lr": 0.003},
        {"weight_decay": 0.2, "lr": 0.003},
        {"weight_decay": 0.15, "depth": 1, "width": 128},
    )
    trees: Ranges = {"leaves": Range(4, 8), "members": Choices(2), "feature_fraction": Range(0.1, 0.3)}
    recipe = {
        "mve": Ingredient(8, ranges=ranges, starts=starts),
        "boosting": Ingredient(1, takes_more=False, ranges=trees),
    }
    kernel: Ranges = {"ard": Choices(False), "encoding": Choices("raw"), "kernel_rows": Choices(600)}
    return recipe | {"gp": Ingredient(1, False, kernel)} if shape.rows <= _SHORT_TABLE else recipe


def _trees(shape: Shape) -> Recipe:
    if shape.rows <= _SHORT_TABLE:
        return {"boosting": Ingredient(3, ranges={"leaves": Range(4, 16, log=True)})}
    ranges: Ranges = {"leaves": Range(24, 128, log=True), "members": Choices(3)}
    if shape.rows > _LONG_TABLE:
        ranges |= {"shrinkage": Range(0.1, 0.2), "members": Choices(2)}
    return {"boosting": Ingredient(2, ranges=ranges)}


def _networks(shape: Shape) -> Recipe:
    ranges = _network_ranges(shape.rows)
    if shape.rows > _LONG_TABLE:
        return {"mve": Ingredient(2, ranges=ranges | {"batch_size": Choices(512)})}
    return {
        # The folds' models are an ensemble too, so each needs few members.
        "deep_ensemble_gmm": Ingredient(
            4, ranges=ranges | {"ensemble_size": Choices(3), "member_weights": Choices("independent")}
        ),
        # A stack takes one model of each method, and the two encodings err differently.
        "mc_dropout_gmm": Ingredient(
            1, ranges=ranges | {"encoding": Choices("piecewise"), "test_samples": Choices(20)}
        ),
    }


def _processes(shape: Shape, numbers: int) -> Recipe:
    if shape.rows > _SHORT_TABLE or shape.features > _MOST_FEATURES_FOR_GP:
        return {}
    may_be_spectra = numbers >= max(_FEWEST_TO_WHITEN, shape.features / 2)
    whitened = ({"encoding": "whitened"},) if may_be_spectra else ()
    # Otherwise fitting the kernel would be a third of a wide table's time.
    ranges: Ranges = {"kernel_rows": Choices(600)} if shape.features > _WIDE_TABLE else {}
    recipe = {"gp": Ingredient(2 + len(whitened), takes_more=False, ranges=ranges, starts=whitened)}
    return recipe | {"nigp": Ingredient(1, takes_more=False)} if shape.noisy else recipe
