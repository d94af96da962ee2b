"""The code that a logged model carries, and the packages that it requires.

Both are read from import statements. MLflow's own inference would load the model in a new process.
"""

import ast
import functools
import importlib.metadata
import importlib.util
import json
import sys
import zipfile
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from search_spaces import backbones
from sweep.common.plugins import LOADED, Plugin
from sweep.models.saved_model import SavedModel
from sweep.results.uqsweep_loader import OURS, PACKAGES, PLUGINS, THEIRS

_ROOT = Path(__file__).parents[2]
_PREDICTING = ("sweep.results.pyfunc", "sweep.results.loading", "sweep.models.model", "sweep.common.plugins")
_distributions = functools.cache(importlib.metadata.packages_distributions)


def _top(module: str) -> str:
    return module.partition(".")[0]


def _backbones(model: SavedModel) -> set[str]:
    image = model.encoder.image
    frozen = {image.frozen.backbone} if image and image.frozen else set()
    return frozen | {part.config["backbone"] for part in model.parts if "backbone" in part.config}


def _plugins(model: SavedModel) -> list[Plugin]:
    """Those that define its methods or backbones. One that only fetches data may hold a password."""
    modules = {part.entry.trainable.method_class.__module__ for part in model.parts if part.is_plug_in}
    if names := _backbones(model) & backbones.plug_in_names:
        from methods.core.embedding import plug_ins

        modules |= {getattr(plug_ins[name], "__module__", "") for name in names}
    tops = set(map(_top, modules))
    defining = [plugin for plugin in LOADED.values() if _top(plugin.module) in tops]
    # Otherwise one of them imports the definition, and nothing says which.
    return defining if tops <= {_top(plugin.module) for plugin in defining} else list(LOADED.values())


def _imports(node: ast.AST, package: str) -> Iterator[str]:
    """The names that may be modules: `from a import b` gives a and a.b."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom) and (package or not node.level):
        module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
    elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return
    elif not isinstance(node, ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child, package)


@functools.cache
def _our_imports(path: Path) -> list[str]:
    """Those at its head, which two empty lines end. Our functions import only for training and for files."""
    head = path.read_text(encoding="utf-8").partition("\n\n\n")[0]
    return list(_imports(ast.parse(head), ""))


def _location(top: str) -> Path | None:
    """A top-level package's folder, or a module's file."""
    try:
        spec = importlib.util.find_spec(top)
    except ValueError:
        # A module that was made in memory, such as __main__.
        return None
    places = [*(spec.submodule_search_locations or []), spec.origin] if spec else [None]
    return Path(places[0]) if places[0] else None


class ModelCode:
    def __init__(self, model: SavedModel) -> None:
        self._plugins = _plugins(model)
        # The user's own modules and packages that plug-ins import, by their top-level names.
        self._theirs: dict[str, Path] = {}
        self._libraries: set[str] = set()
        self._seen: set[str] = set()
        modules = [*_PREDICTING, *(part.entry.module for part in model.parts)]
        # These two are imported where an image or a backbone turns out to need them.
        modules += ["tifffile"] if model.encoder.image else []
        modules += ["timm", "torchvision"] if any(map(backbones.is_timm, _backbones(model))) else []
        for plugin in self._plugins:
            is_package = plugin.source is None
            modules += [plugin.module] if is_package else _imports(ast.parse(plugin.source or ""), "")
        while modules:
            modules += self._follow(modules.pop())

    def _is_library(self, top: str, location: Path) -> bool:
        """Whether pip installed it. A plug-in's package is carried even then: no index may have it."""
        if top in {_top(plugin.module) for plugin in self._plugins}:
            return False
        return top in _distributions() and not {"site-packages", "dist-packages"}.isdisjoint(location.parts)

    def _follow(self, module: str) -> list[str]:
        """Enter a module, and give those that importing it imports."""
        top, *rest = module.split(".")
        if module in self._seen or top in sys.stdlib_module_names or top in self._libraries:
            return []
        self._seen.add(module)
        location = _ROOT / top if top in PACKAGES else _location(top)
        if location is None:
            return []
        if top not in PACKAGES:
            if self._is_library(top, location):
                self._libraries.add(top)
                return []
            self._theirs[top] = location
        parent, stem = module.rpartition(".")[0], location.joinpath(*rest)
        found = [parent] if parent else []
        for path, package in ((stem / "__init__.py", module), (stem.with_suffix(".py"), parent)):
            if path.is_file() and top in PACKAGES:
                found += _our_imports(path)
            elif path.is_file():
                found += _imports(ast.parse(path.read_bytes()), package)
        return found

    @property
    def requirements(self) -> list[str]:
        """Without a label such as +cpu, which only torch's own index has."""
        names = {name for top in self._libraries for name in _distributions()[top]}
        return sorted(f"{name}=={importlib.metadata.version(name).partition('+')[0]}" for name in names)

    def write(self, path: Path) -> None:
        """All of uqsweep's files, and of the user's only the Python source."""
        ours = [file for name in PACKAGES for file in (_ROOT / name).rglob("*") if file.suffix != ".pyc"]
        files = {Path(OURS, file.relative_to(_ROOT)): file for file in ours if file.is_file()}
        for location in self._theirs.values():
            sources = location.rglob("*.py") if location.is_dir() else [location]
            files |= {Path(THEIRS, file.relative_to(location.parent)): file for file in sources}
        plugins = [asdict(replace(plugin, path=Path(plugin.path).name)) for plugin in self._plugins]
        with zipfile.ZipFile(
            path, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            archive.writestr(PLUGINS, json.dumps(plugins))
            for name, file in sorted(files.items()):
                archive.write(file, name)
