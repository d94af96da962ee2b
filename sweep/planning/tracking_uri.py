"""The MLflow tracking URI: where it points, and how to browse it. This module does not import MLflow."""

import os
import shlex
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sweep.common.errors import InputError
from sweep.common.files import local_path
from sweep.common.uris import redact

_SQLITE = "sqlite:///"


def sqlite_uri(path: Path) -> str:
    """SQLAlchemy decodes %41 in it, and ends the path at a question mark."""
    return _SQLITE + str(path).replace("%", "%25").replace("?", "%3F")


def sqlite_path(uri: str) -> Path | None:
    is_plain_file = uri.startswith(_SQLITE) and "?" not in uri
    return Path(unquote(uri.removeprefix(_SQLITE))) if is_plain_file else None


def resolve_tracking_uri(flag: str | None) -> str:
    uri = flag or os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}mlflow.db"
    if uri.startswith("file:") or not ("://" in uri or uri.startswith("databricks")):
        place = redact(uri) if "://" in uri else uri.rpartition("@")[2]
        raise InputError(
            f"MLflow cannot store runs in {place!r}. Give --tracking-uri a database, "
            "such as sqlite:///mlflow.db, or a server, such as http://127.0.0.1:5000."
        )
    path = sqlite_path(uri)
    if path is None:
        return uri
    decoded, as_typed = local_path(path), local_path(uri.removeprefix(_SQLITE))
    # As in sqlite:///$PWD/mlflow.db, in a folder with % in its name.
    is_unescaped = decoded.parent != as_typed.parent and as_typed.parent.is_dir()
    return sqlite_uri((as_typed if is_unescaped else decoded).absolute())


def how_to_serve(uri: str) -> str | None:
    """The command that serves MLflow's pages, unless a server does."""
    if uri.startswith(("http", "databricks")):
        return None
    return f"mlflow ui --backend-store-uri {shlex.quote(redact(uri))}"


def view_key(metric: str) -> str:
    """Of the saved view that shows an experiment's runs as a leaderboard."""
    return f"uqsweep-{metric}"


def runs_page(uri: str, experiment_id: str, metric: str) -> str | None:
    """The experiment's runs, best method first. Its own page opens on traces, of which it has none."""
    if uri.startswith("databricks"):
        return None
    server = "http://127.0.0.1:5000"
    if uri.startswith("http"):
        parts = urlsplit(uri)
        server = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
    query = f"viewStateShareKey={view_key(metric)}&workflowType=machine_learning"
    return f"{server}/#/experiments/{experiment_id}/runs?{query}"
