"""The MLflow tracking URI: where it points, and how it is shown. This module does not import MLflow."""

import os
import re
import shlex
from pathlib import Path

from sweep.common.errors import InputError

_SQLITE = "sqlite:///"
_PASSWORD = re.compile(r"(://[^/:]*:)(.+)(?=@)|([?&;](?:password|passwd|pwd|token)=)([^&;]+)", re.IGNORECASE)


def hide_passwords(text: str, uri: str) -> str:
    """`text` without the passwords that `uri` holds."""
    for match in _PASSWORD.finditer(uri):
        text = text.replace(match[2] or match[4], "***")
    return text


def redact(uri: str) -> str:
    return _PASSWORD.sub(r"\1\3***", uri)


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
    return (
        redact(uri) if uri.startswith("http") else f"mlflow ui --backend-store-uri {shlex.quote(redact(uri))}"
    )
