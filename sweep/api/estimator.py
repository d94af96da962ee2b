"""Any method as a scikit-learn regressor."""

from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_consistent_length, check_is_fitted, column_or_1d, validate_data

from sweep.api.fitting import fit
from sweep.models.several_targets import TargetModels
from sweep.tables.limits import check_size

# Features are named by their position where X does not name them, so these names are free.
_TARGET, _GROUP, _WEIGHT = "uqsweep target", "uqsweep group", "uqsweep sample_weight"


class UQRegressor(RegressorMixin, BaseEstimator):
    """A scikit-learn regressor with error bars. It runs in this process, with no Ray or MLflow.

    `hyperparameters` pins values by name. A named method keeps its defaults for the rest, unless `trials`
    or a `time_budget` tune them. `calibrate`, `conformal`, `folds` and `time` are the flags of `launch`.
    After `fit`, `model_` is a `sweep.Model`, or for a `y` of several columns a `sweep.TargetModels`.
    """

    # Pickles name the public class, so that they outlive any move of this file.
    __module__ = "sweep"

    def __init__(
        self,
        method: str = "auto",
        *,
        hyperparameters: dict[str, Any] | None = None,
        trials: int | None = None,
        time_budget: str | None = None,
        epochs: int | None = None,
        calibrate: str = "auto",
        conformal: bool = False,
        folds: int | None = None,
        time: str | None = None,
        val_fraction: float = 0.15,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        device: str = "cpu",
    ) -> None:
        self.method = method
        self.hyperparameters = hyperparameters
        self.trials = trials
        self.time_budget = time_budget
        self.epochs = epochs
        self.calibrate = calibrate
        self.conformal = conformal
        self.folds = folds
        self.time = time
        self.val_fraction = val_fraction
        self.random_state = random_state
        self.device = device

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.target_tags.multi_output = True
        return tags

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """A DataFrame keeps its categories and dates. Sparse columns are filled in."""
        checked = validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=isinstance(X, pd.DataFrame),
            accept_sparse=True,
            dtype=None,
            ensure_all_finite=False,
        )
        if sparse.issparse(checked):
            check_size("X", *checked.shape)
            checked = checked.toarray()
        names = getattr(self, "feature_names_in_", [f"x{at}" for at in range(self.n_features_in_)])
        frame = pd.DataFrame(checked).set_axis(names, axis=1).reset_index(drop=True)
        sparse_names = [name for name, kind in frame.dtypes.items() if isinstance(kind, pd.SparseDtype)]
        for name in sparse_names:
            frame[name] = frame[name].sparse.to_dense()
        return frame

    def _seed(self) -> Any:
        """A generator gives a new seed at each fit, and None stands for NumPy's global one."""
        state = self.random_state
        if isinstance(state, np.random.Generator):
            return int(state.integers(2**31))
        if state is None or isinstance(state, np.random.RandomState):
            return int(check_random_state(state).randint(2**31))
        return state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Rows of one of `groups` stay together when validation rows are cut. `sample_weight` is --weight."""
        check_consistent_length(X, y, groups, sample_weight)
        frame, y = self._frame(X, reset=True), np.asarray(y)
        if y.ndim == 2 and y.shape[1] > 1:
            targets = {f"{_TARGET} {at}": column for at, column in enumerate(y.T)}
        else:
            targets = {_TARGET: column_or_1d(y, warn=True)}
        extra = dict(targets)
        if groups is not None:
            extra[_GROUP] = np.asarray(groups)
        if sample_weight is not None:
            extra[_WEIGHT] = column_or_1d(sample_weight, input_name="sample_weight")
        self.model_ = fit(
            self.method,
            frame.assign(**extra),
            device=self.device,
            target=list(targets),
            weight=None if sample_weight is None else _WEIGHT,
            features=list(frame.columns),
            group=None if groups is None else _GROUP,
            set=self.hyperparameters,
            trials=self.trials,
            time_budget=self.time_budget,
            epochs=self.epochs,
            calibrate=self.calibrate,
            conformal=self.conformal,
            folds=self.folds,
            time=self.time,
            val_fraction=self.val_fraction,
            seed=self._seed(),
        )
        return self

    def _predictions(self, X: ArrayLike, level: float) -> dict[str, NDArray[np.float64]]:
        """`mean` and `std` [rows, (targets)], and `interval` [rows, (targets,) 2]."""
        check_is_fitted(self)
        frame, model = self._frame(X, reset=False), self.model_
        models = list(model.values()) if isinstance(model, TargetModels) else [model]
        columns = [own.predict(frame, level)[["mean", "std", "lower", "upper"]] for own in models]
        values = np.stack(columns, 1) if len(models) > 1 else columns[0].to_numpy()
        return {
            "mean": values[..., 0].copy(),
            "std": values[..., 1].copy(),
            "interval": values[..., 2:].copy(),
        }

    def predict(
        self, X: ArrayLike, return_std: bool = False, return_interval: float | None = None
    ) -> NDArray[np.float64] | tuple[NDArray[np.float64], ...]:
        """The mean. `return_std` adds the std, and a level as `return_interval` adds its [rows, 2] bounds.

        Several targets add an axis after the rows. A Pipeline passes both keywords on.
        """
        columns = self._predictions(X, 0.9 if return_interval is None else return_interval)
        results = [columns["mean"]]
        if return_std:
            results.append(columns["std"])
        if return_interval is not None:
            results.append(columns["interval"])
        return tuple(results) if len(results) > 1 else results[0]

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> NDArray[np.float64]:
        """The central interval of `level`, [rows, 2]."""
        return self._predictions(X, level)["interval"]
