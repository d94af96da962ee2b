"""--storage, the folder or URI that a cluster's nodes share: how it is named to workers and to people."""

import os
from pathlib import Path

from sweep.common.uris import redact


def absolute(storage: str) -> str:
    """A worker has another working folder."""
    return storage if "://" in storage else str(Path(os.path.expanduser(storage)).absolute())  # noqa: PTH111


def displayed(storage: str) -> str:
    """Without its password, and without its query, which may hold a token."""
    return redact(storage).partition("?")[0] if "://" in storage else storage


def cause_of(error: Exception, storage: str) -> str:
    text = redact(str(error).replace(storage, displayed(storage)), storage)
    return " ".join(text.split()).rstrip(".")
