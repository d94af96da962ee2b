"""The MLflow tracking URI: where it points, and how to browse it. This module does not import MLflow."""

import os
import shlex
from pathlib import Path

from sweep.common.errors import InputError
from sweep.common.uris import redact

_SQLITE = "sqlite:///"


def sqlite_path(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)) if uri.startswith(_SQLITE) and "?" not in uri else None


def resolve_tracking_uri(flag: str | None) -> str:
    uri = flag or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    if uri.startswith("file:") or not ("://" in uri or uri.startswith("databricks")):
        place = redact(uri) if "://" in uri else uri.rpartition("@")[2]
        raise InputError(
            f"MLflow cannot store runs in {place!r}. Give --tracking-uri a database, "
            "such as sqlite:///mlflow.db, or a server, such as http://127.0.0.1:5000."
        )
    path = sqlite_path(uri)
    return f"{_SQLITE}{path.expanduser().absolute()}" if path else uri


def how_to_browse(uri: str) -> str:
    """The page to open, or the command that serves it."""
    if uri.startswith("http"):
        return redact(uri)
    return f"mlflow ui --backend-store-uri {shlex.quote(redact(uri))}"
