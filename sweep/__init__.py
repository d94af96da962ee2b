"""Tune and compare uncertainty quantification methods. The public API is in `__all__`."""

import importlib
from typing import TYPE_CHECKING, Any

from sweep.common.version import __version__ as __version__

if TYPE_CHECKING:
    from sweep.api.estimator import UQRegressor
    from sweep.api.fitting import fit
    from sweep.api.running import Result, run
    from sweep.api.study import run_study
    from sweep.common.errors import InputError, SweepError
    from sweep.common.plugins import register_data
    from sweep.data.build import load_data
    from sweep.models.model import Model
    from sweep.models.several_targets import TargetModels
    from sweep.results.loading import load_model

__all__ = [
    "InputError",
    "Model",
    "Result",
    "SweepError",
    "TargetModels",
    "UQRegressor",
    "fit",
    "load_data",
    "load_model",
    "register_data",
    "run",
    "run_study",
]

_HOMES = {
    "InputError": "common.errors",
    "Model": "models.model",
    "Result": "api.running",
    "SweepError": "common.errors",
    "TargetModels": "models.several_targets",
    "UQRegressor": "api.estimator",
    "fit": "api.fitting",
    "load_data": "data.build",
    "load_model": "results.loading",
    "register_data": "common.plugins",
    "run": "api.running",
    "run_study": "api.study",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` waits for neither pandas nor torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'sweep' has no attribute {name!r}")
    return getattr(importlib.import_module(f"sweep.{_HOMES[name]}"), name)
