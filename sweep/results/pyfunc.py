"""A saved model as an MLflow pyfunc, with a signature and no pickle.

Stored models name this module as their loader, so it must keep its name.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from sweep.common.version import __version__
from sweep.models.saved_model import PREDICTION_COLUMNS, SavedModel


def save_pyfunc(model_folder: Path, predictions: Path, destination: Path) -> None:
    """The signature has the columns that `predictions`, a predictions.csv, fills.

    A copy of the model is left beside `destination`.
    """
    import mlflow.pyfunc
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

    # MLflow takes a whole folder, and the model's may hold a user's own files.
    model, alone = SavedModel.read(model_folder), destination.with_name("alone") / model_folder.name
    model.write(alone)
    filled = pd.read_csv(predictions, nrows=1).dropna(axis=1)
    # MLflow refuses whole numbers for a `double` column. Our own reader checks the cells instead.
    inputs = [ColSpec(AnyType(), name) for name in model.encoder_in_use.needed_columns]
    outputs = [
        *(ColSpec("double", name) for name in PREDICTION_COLUMNS if name in filled),
        ColSpec("boolean", "outside_training"),
        *([ColSpec("double", "novelty")] if model.reference else []),
    ]
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module=__name__,
        data_path=str(alone),
        pip_requirements=[f"uqsweep>={__version__}"],
        signature=ModelSignature(
            Schema(inputs), Schema(outputs), ParamSchema([ParamSpec("level", "double", 0.9)])
        ),
    )


class _Pyfunc:
    def __init__(self, folder: str) -> None:
        # Saving a model needs no torch, and this import does.
        from sweep.results.loading import load_model

        self._model = load_model(folder)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        # MLflow would serve a column that the method lacks as NaN, which is not JSON.
        return self._model.predict(model_input, **(params or {})).dropna(axis=1, how="all")


def _load_pyfunc(folder: str) -> _Pyfunc:
    return _Pyfunc(folder)
