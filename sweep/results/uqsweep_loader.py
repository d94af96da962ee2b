"""Loads a logged model with the code that was logged beside it. It is copied into each model's `code/`.

The code travels as one archive, because an artifact store takes a request for each file.
"""

import atexit
import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

PACKAGES = ("sweep", "methods", "search_spaces")
ARCHIVE, OURS, THEIRS, PLUGINS = "code.zip", "uqsweep", "plugins", "plugins.json"


def _load_pyfunc(folder: str) -> Any:
    # Not beside this file: MLflow imports it once, and may then load other models.
    archive, code = Path(folder).parents[1] / "code" / ARCHIVE, Path(tempfile.mkdtemp(prefix="uqsweep-"))
    atexit.register(shutil.rmtree, code, ignore_errors=True)
    shutil.unpack_archive(archive, code)
    # A process that already runs uqsweep keeps it, as the modules of two releases must not mix.
    if not any(name in sys.modules for name in PACKAGES):
        sys.path.insert(0, str(code / OURS))
    sys.path.append(str(code / THEIRS))

    from sweep.common.plugins import Plugin

    for plugin in json.loads((code / PLUGINS).read_bytes()):
        Plugin(**plugin).load()
    # By name, because that module imports this one to log it.
    return importlib.import_module("sweep.results.pyfunc")._load_pyfunc(folder)
