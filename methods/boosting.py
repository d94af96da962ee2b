"""Gradient-boosted trees with a predictive spread, on LightGBM.

Each member is fitted with one fold of the training rows held out, and the mean is their average. More
boosters predict the squared out-of-fold error with the gamma loss, which is the Gaussian NLL in the variance.
The members' disagreement is the epistemic part.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from lightgbm import Booster, Dataset, cv, early_stopping
from numpy.typing import NDArray
from torch import Tensor, nn

from methods.core.likelihood import MIN_STD
from methods.core.method import Method, State
from methods.core.metrics import Column
from methods.core.predictive.normal import Normal
from methods.core.rows import Rows, TrialData
from methods.core.training import Trainer
from methods.running.trainable import make_trainable
from search_spaces.boosting import BoostingConfig
from search_spaces.space import Shape

_PATIENCE = 40
# Squared errors are very noisy, so their trees are small and their leaves large.
_NOISE_TREES = {
    "objective": "gamma",
    "num_leaves": 6,
    "min_data_in_leaf": 25,
    "learning_rate": 0.03,
    "extra_trees": True,
}
_LEAST_NOISE_SHARE = 0.25


def _folds(rows: Rows, count: int, seed: int) -> list[NDArray[np.intp]]:
    """Each fold's rows, in whole groups."""
    groups = rows.groups if rows.groups is not None and np.ptp(rows.groups) else np.arange(len(rows))
    numbers = np.unique(groups, return_inverse=True)[1]
    fold = np.random.default_rng(seed).permutation(numbers.max() + 1)[numbers] % count
    return [np.flatnonzero(fold == number) for number in np.unique(fold)]


def _predictions(boosters: list[Booster], x: NDArray[Any]) -> Column:
    """[boosters, rows]."""
    return np.stack(
        [np.asarray(booster.predict(x, num_threads=torch.get_num_threads())) for booster in boosters]
    )


class Boosting(Method[BoostingConfig]):
    def __init__(self, config: BoostingConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.boosters: dict[str, list[Booster]] = {"mean": [], "noise": []}
        self.noise_share: Tensor = nn.Buffer(torch.ones(()))

    def _boost(
        self, x: NDArray[Any], y: Column, folds: list[NDArray[np.intp]], **changes: Any
    ) -> list[Booster]:
        config = self.config
        parameters = {
            "objective": "l2",
            "learning_rate": config.shrinkage,
            "num_leaves": config.leaves,
            "min_data_in_leaf": config.leaf_rows,
            "min_data_in_bin": 1,
            "feature_fraction_bynode": config.feature_fraction,
            "bagging_fraction": config.row_fraction,
            "bagging_freq": 1,
            "extra_trees": config.random_splits,
            "feature_pre_filter": False,
            "seed": self.seed % 2**31,
            "deterministic": True,
            "force_col_wise": True,
            "num_threads": torch.get_num_threads(),
            "verbosity": -1,
        } | changes
        splits = [(np.setdiff1d(np.arange(len(y)), held), held) for held in folds]
        stop = early_stopping(_PATIENCE, verbose=False)
        found: Any = cv(
            parameters, Dataset(x, y), config.trees, splits, callbacks=[stop], return_cvbooster=True
        )
        # The text of a booster ends at its best tree.
        return [Booster(model_str=booster.model_to_string()) for booster in found["cvbooster"].boosters]

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        x, y = data.train.x, data.train.y
        folds = _folds(data.train, self.config.members, self.seed)
        self.boosters["mean"] = self._boost(x, y, folds)
        out_of_fold = np.empty_like(y)
        for booster, held in zip(self.boosters["mean"], folds, strict=True):
            out_of_fold[held] = _predictions([booster], x[held])[0]
        squared_errors = (y - out_of_fold) ** 2 + MIN_STD**2
        self.boosters["noise"] = self._boost(
            np.column_stack([x, out_of_fold]), squared_errors, folds, **_NOISE_TREES
        )
        # A member's error already holds the members' disagreement, which must not count twice.
        disagreement = _predictions(self.boosters["mean"], data.val.x).var(0).mean()
        self.noise_share.fill_(max(1 - disagreement / squared_errors.mean(), _LEAST_NOISE_SHARE))

    def predict(self, x: Tensor) -> Normal:
        features = x.detach().cpu().numpy()
        means = _predictions(self.boosters["mean"], features)
        noise = _predictions(self.boosters["noise"], np.column_stack([features, means.mean(0)])).mean(0)
        return Normal(
            x.new_tensor(means.mean(0)),
            epistemic=x.new_tensor(means.var(0)),
            aleatoric=self.noise_share * x.new_tensor(noise),
        )

    def export_state(self) -> State:
        """Boosters are stored as the bytes of LightGBM's own text format."""
        return super().export_state() | {
            f"{kind}.{number:03d}": np.frombuffer(booster.model_to_string().encode(), np.uint8).copy()
            for kind, boosters in self.boosters.items()
            for number, booster in enumerate(boosters)
        }

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        super().import_state({"noise_share": state["noise_share"]})
        for kind in self.boosters:
            texts = (
                state[name].cpu().numpy().tobytes().decode()
                for name in sorted(state)
                if name.startswith(f"{kind}.")
            )
            self.boosters[kind] = [Booster(model_str=text) for text in texts]


trainable = make_trainable(Boosting, BoostingConfig)
