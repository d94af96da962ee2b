"""--plugin: a user's Python file or module, which registers methods, backbones or data sets."""

import contextlib
import importlib
import importlib.util
import sys
import traceback
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from search_spaces.catalog import FILE_MODULE, Entry, enter_plug_in, plug_in_entries
from sweep.common.errors import InputError
from sweep.common.files import local_path

Loader = TypeVar("Loader", bound=Callable[[], Any])
# Name → a function that gives the data, and the flags that it brings.
_DATA_SETS: dict[str, tuple[Callable[[], Any], dict[str, Any]]] = {}


def register_data(name: str, **flags: Any) -> Callable[[Loader], Loader]:
    """Make `--data NAME` call the decorated function, which returns a DataFrame or a path.

    `flags`, such as `target` and `group`, hold unless the launch gives others.
    """

    def enter(load: Loader) -> Loader:
        _DATA_SETS[name] = load, flags
        return load

    return enter


def is_registered_data(name: object) -> bool:
    return isinstance(name, str) and name in _DATA_SETS


def with_registered_data(data: Any) -> tuple[Any, dict[str, Any]]:
    """The data that a registered name stands for, and the flags that it brings. Anything else brings none."""
    if not is_registered_data(data):
        return data, {}
    load, flags = _DATA_SETS[data]
    with _as_one_message(f"Loading the data set {data}"):
        loaded = load()
    if hasattr(loaded, "attrs"):
        loaded.attrs.setdefault("name", data)
    return loaded, flags


@dataclass(frozen=True)
class Plugin:
    """A module by its source, so that it reaches workers that do not have the file."""

    module: str
    path: str
    # None for a package, or a module inside one, which every node must have installed.
    source: str | None

    def load(self) -> None:
        """Afterwards its methods' names mean its own, even if another plug-in had taken them since."""
        for entry in _METHODS.get(self, ()):
            enter_plug_in(entry)
        before = [entry.trainable for entry in plug_in_entries()]
        loaded_source = getattr(sys.modules.get(self.module), "__uqsweep_source__", None)
        if self.source is None:
            importlib.import_module(self.module)
        elif loaded_source != self.source or self not in _METHODS:
            module = sys.modules[self.module] = types.ModuleType(self.module)
            module.__file__ = self.path
            exec(compile(self.source, self.path, "exec"), vars(module))
            vars(module)["__uqsweep_source__"] = self.source
        new = [entry for entry in plug_in_entries() if entry.trainable not in before]
        _METHODS[self] = new or _METHODS.get(self, [])


# By --plugin entry. Workers get this source, even if the file is edited during the sweep.
LOADED: dict[str, Plugin] = {}
# Those that loading each one registered.
_METHODS: dict[Plugin, list[Entry]] = {}


def methods_from(entries: Iterable[str]) -> list[Entry]:
    """The methods of these --plugin entries, once they are loaded."""
    return [method for entry in entries if entry in LOADED for method in _METHODS.get(LOADED[entry], ())]


def _find(entry: str) -> Plugin:
    path = local_path(entry)
    if path.suffix != ".py" and not path.is_file():
        beside = Path(f"{entry}.py")
        spec = None if beside.is_file() or "/" in entry else importlib.util.find_spec(entry)
        if spec and (spec.parent or not str(spec.origin).endswith(".py")):
            return Plugin(entry, str(spec.origin), None)
        path = Path(str(spec.origin)) if spec else beside
    if not path.is_file():
        raise InputError(f"--plugin {entry} is neither a file nor a module that Python can import.")
    # A name of its own, so that a user's methods.py or random.py hides nothing.
    name = FILE_MODULE + path.stem.replace(".", "_")
    return Plugin(name, str(path.absolute()), importlib.util.decode_source(path.read_bytes()))


@contextlib.contextmanager
def _as_one_message(what: str, path: str | None = None) -> Iterator[None]:
    """Any error in a user's code becomes "`what` failed", with its last line in the file `path`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == path]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(f"{what} failed{where}: {type(error).__name__}: {error}") from error


def load_plugins(entries: Iterable[str]) -> None:
    first_of: dict[str, tuple[str, Path]] = {}
    for entry in entries:
        with _as_one_message(f"--plugin {entry}"):
            plugin = LOADED[entry] = _find(entry)
        with _as_one_message(f"--plugin {entry}", plugin.path):
            plugin.load()
        for method in _METHODS[plugin]:
            file = Path(method.file or plugin.path).resolve()
            other, other_file = first_of.setdefault(method.name, (entry, file))
            if other_file != file:
                raise InputError(
                    f"The plug-ins {other} and {entry} both define the method {method.name}. "
                    "Rename one, or leave one out."
                )
