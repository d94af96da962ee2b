"""A saved model as an MLflow pyfunc, with a signature, its code and no pickle.

Stored models call this module's `_load_pyfunc`, so both must keep their names.
"""

from pathlib import Path
from typing import Any

import pandas as pd

from methods.core.metrics import INTERVAL_LEVEL
from sweep.common.errors import InputError
from sweep.data.encode import Categorical
from sweep.models.saved_model import PREDICTION_COLUMNS, SavedModel
from sweep.results import uqsweep_loader
from sweep.results.model_code import ModelCode

# MLflow copies these from the working folder, though they describe the user's project and not the model.
_UV_FILES = ("pyproject.toml", "uv.lock", ".python-version")


def _needs_text(labels: list[str]) -> bool:
    """Whether some label, such as 007, would not survive being read as a number."""
    numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").astype(float)
    pairs = zip(labels, numbers, strict=True)
    return any(pd.notna(number) and label != str(number).removesuffix(".0") for label, number in pairs)


def _signature(model: SavedModel, predictions: Path) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

    encoder, reference = model.encoder_in_use, model.reference
    texts = [
        own.name for own in encoder.features if isinstance(own, Categorical) and _needs_text(own.categories)
    ]
    # MLflow refuses whole numbers for a `double` column, and names no bad cell. Our own reader checks them.
    inputs = {
        name: ColSpec("string" if name in texts else AnyType(), name) for name in encoder.needed_columns
    }
    for name in reference.constants if reference else ():
        inputs.setdefault(name, ColSpec(AnyType(), name, required=False))
    filled = pd.read_csv(predictions, nrows=1).dropna(axis=1)
    outputs = [
        *(ColSpec("double", name) for name in PREDICTION_COLUMNS if name in filled),
        ColSpec("boolean", "outside_training"),
        *([ColSpec("double", "novelty")] if reference else []),
    ]
    params = [
        ParamSpec("level", "double", INTERVAL_LEVEL),
        ParamSpec("quantiles", "double", [], shape=(-1,)),
        ParamSpec("exceeds", "double", [], shape=(-1,)),
        ParamSpec("explain", "boolean", False),
    ]
    return ModelSignature(Schema(list(inputs.values())), Schema(outputs), ParamSchema(params))


def save_pyfunc(model_folder: Path, predictions: Path, destination: Path) -> None:
    """The signature has the columns that `predictions`, a predictions.csv, fills.

    A copy of the model and its code is left beside `destination`.
    """
    import mlflow.pyfunc

    # MLflow takes a whole folder, and the model's may hold a user's own files.
    model, alone = SavedModel.read(model_folder), destination.with_name("alone") / model_folder.name
    model.write(alone)
    code, archive = ModelCode(model), alone.with_name(uqsweep_loader.ARCHIVE)
    code.write(archive)
    loader = Path(uqsweep_loader.__file__)
    mlflow.pyfunc.save_model(
        str(destination),
        loader_module=loader.stem,
        data_path=str(alone),
        code_paths=[str(loader), str(archive)],
        pip_requirements=code.requirements,
        signature=_signature(model, predictions),
    )
    for name in _UV_FILES:
        (destination / name).unlink(missing_ok=True)


class _Pyfunc:
    def __init__(self, folder: str) -> None:
        # Saving a model needs no torch, and this import does.
        from sweep.results.loading import load_model

        self._model = load_model(folder)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        from mlflow import MlflowException

        try:
            predictions = self._model.predict(model_input, **(params or {}))
        except InputError as error:
            # The server passes on the message of no other kind of error.
            raise MlflowException.invalid_parameter_value(str(error)) from error
        # MLflow would serve a column that the method lacks as NaN, which is not JSON.
        return predictions.dropna(axis=1, how="all")


def _load_pyfunc(folder: str) -> _Pyfunc:
    return _Pyfunc(folder)
