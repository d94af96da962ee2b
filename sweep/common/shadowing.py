"""A user's file that hides a library. `python -m` and scripts put the user's folder first on the path.

This module imports only what Python has loaded already, as anything else may be hidden.
"""

# pathlib may be hidden too.
# ruff: noqa: PTH112, PTH120, PTH208
import os
import sys
from importlib.machinery import PathFinder

_OUR_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
# Some libraries install these by mistake, and nothing imports them.
_HARMLESS = {"benchmarks", "conftest", "docs", "examples", "scripts", "setup", "test", "tests", "utils"}


def _origin(name: str, folders: list[str]) -> str | None:
    spec = PathFinder.find_spec(name, folders)
    return os.path.realpath(spec.origin) if spec and spec.origin else None


def hidden_library() -> str | None:
    """A sentence that names such a file, if there is one."""
    first, *others = sys.path
    folder = os.path.realpath(first)
    if folder == _OUR_ROOT or not os.access(folder, os.R_OK) or not os.path.isdir(folder):
        return None
    others = [_OUR_ROOT, *(other for other in others if os.path.realpath(other) != folder)]
    names = {entry.removesuffix(".py") for entry in os.listdir(folder)} - _HARMLESS
    for name in sorted(name for name in names if name.isidentifier() and not name.startswith("__")):
        theirs = _origin(name, [folder])
        if theirs and _origin(name, others) not in (None, theirs):
            return f"Your {theirs} hides the library {name!r}. Rename it, or use the command `uqsweep`."
    return None


def exit_if_shadowed() -> None:
    problem = hidden_library()
    if problem:
        print(f"error: {problem}", file=sys.stderr)
        sys.exit(2)
