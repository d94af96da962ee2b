"""A model for each of several targets, which predict together. Importing it needs no torch."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pandas as pd

from sweep.common.errors import InputError
from sweep.common.own_files import model_folder
from sweep.common.target_folders import folder_names, list_targets, why_not_for_targets

if TYPE_CHECKING:
    from sweep.models.model import Model

# These speak of a row's features, so one column serves all targets.
_OF_THE_ROW = ("outside_training", "novelty")
_OF_ONE_TARGET = ("sample", "score", "check", "recalibrate", "suggest")


def by_target(predictions: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Several targets' prediction columns, as `<target>_mean` and so on. One target's keep their names."""
    frames = list(predictions.values())
    if len(frames) == 1:
        return frames[0]
    shared = [name for name in _OF_THE_ROW if name in frames[0]]
    parts = [frame.drop(columns=shared).add_prefix(f"{target}_") for target, frame in predictions.items()]
    joined = pd.concat(parts, axis=1)
    if joined.columns.has_duplicates:
        raise InputError(
            f"Two targets would both write the column {joined.columns[joined.columns.duplicated()][0]!r}. "
            "Predict with each one's own folder."
        )
    for name in shared:
        joined[name] = pd.concat([frame[name] for frame in frames], axis=1).max(axis=1).to_numpy()
    return joined


class TargetModels(Mapping[str, "Model"]):
    """What `load_model` and `fit` return for several targets. `models[target]` is that one's `Model`."""

    # Pickles name the public class, so that they outlive any move of this file.
    __module__ = "sweep"

    def __init__(self, models: dict[str, "Model"]) -> None:
        self._models = models
        self.targets = list(models)
        self.features = list(dict.fromkeys(name for model in models.values() for name in model.features))

    def __getitem__(self, target: str) -> "Model":
        return self._models[target]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __repr__(self) -> str:
        return f"TargetModels({self._models})"

    def __getattr__(self, name: str) -> NoReturn:
        hint = f" It takes one target: call models[target].{name}(...)." if name in _OF_ONE_TARGET else ""
        raise AttributeError(f"TargetModels has no {name!r}.{hint}")

    def predict(self, data: pd.DataFrame | str | Path, *arguments: Any, **keywords: Any) -> pd.DataFrame:
        """As `Model.predict`, with the columns `<target>_mean`, `<target>_lower` and so on."""
        return by_target({name: model.predict(data, *arguments, **keywords) for name, model in self.items()})

    def save(self, path: str | Path) -> None:
        """Write the models to a folder, which `load_model` and `uqsweep predict` take."""
        folder = model_folder(path)
        if reason := why_not_for_targets(folder, self.targets):
            raise InputError(f"{reason}. Save the models elsewhere.")
        folders = {target: model_folder(folder / name) for target, name in folder_names(self.targets).items()}
        for target, model in self.items():
            model.save(folders[target])
        list_targets(folder, self.targets)
