from typing import Literal

from search_spaces.catalog import register
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.space import Choices, Range, tunable


@register("boosting", "baseline", shardable=False, uses_gpu=False)
class BoostingConfig(LikelihoodConfig):
    """Boosted trees for the mean, and more for the spread of their out-of-fold errors."""

    function_class = "trees"

    shrinkage: float = tunable(
        0.05, Range(0.02, 0.2, log=True), "The share of each tree that is added.", gt=0, le=1
    )
    leaves: int = tunable(31, Range(4, 128, log=True), "Most leaves in a tree.", ge=2, le=4096)
    leaf_rows: int = tunable(5, Range(2, 50, log=True), "Fewest rows in a leaf.", ge=1)
    feature_fraction: float = tunable(
        0.7, Range(0.3, 1.0), "The share of features that a split may use.", gt=0, le=1
    )
    row_fraction: float = tunable(0.8, Range(0.5, 1.0), "The share of rows that a tree sees.", gt=0, le=1)
    random_splits: bool = tunable(
        False, Choices(False, True), "Draw split points at random, which smooths the fit."
    )
    encoding: Literal["native", "raw"] = tunable(
        "native",
        Choices("native", "raw"),
        "native: categories and empty cells as LightGBM takes them, and each label's effect. raw: 0s and 1s.",
    )
    trees: int = tunable(1500, None, "Most trees in a booster. The out-of-fold error stops it earlier.", ge=1)
    members: int = tunable(5, None, "Boosters, each with one fold of the training rows held out.", ge=2)
