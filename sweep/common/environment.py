"""The variables that MLflow and Tune are set by.

Change them on the sweep's own thread: a process that starts while another thread sets one can fail to start.
"""

import contextlib
import os
from collections.abc import Iterator

_MLFLOW_ALWAYS = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_DISABLE_AGENT_HINT": "1"}
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_MLFLOW_DEFAULTS = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    _TIMEOUT: "45",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def prepare_for_mlflow() -> None:
    """Call this before MLflow is imported. Otherwise it reports usage, and retries for minutes."""
    os.environ.update(_MLFLOW_ALWAYS)
    for name, value in _MLFLOW_DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextlib.contextmanager
def temporarily(settings: dict[str, str]) -> Iterator[None]:
    """Unlike `mock.patch.dict`, this never empties the environment under the MLflow thread."""
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


def patient_mlflow() -> contextlib.AbstractContextManager[None]:
    """For a caller that keeps the time itself. A timeout that the user has set stands."""
    is_ours = os.environ.get(_TIMEOUT) == _MLFLOW_DEFAULTS[_TIMEOUT]
    return temporarily({_TIMEOUT: "86400"} if is_ours else {})
