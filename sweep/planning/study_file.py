"""A study's file: its data sets, labelled methods and seeds, with the flags of each."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from search_spaces.catalog import all_methods
from sweep.common.errors import InputError, quoted
from sweep.common.files import local_path
from sweep.common.plugins import is_registered_data, load_plugins
from sweep.common.uris import is_uri
from sweep.data.builtin import BUILT_IN
from sweep.planning.options import LaunchOptions, split_commas
from sweep.planning.tracking_uri import sqlite_uri
from sweep.planning.yaml_file import read_mapping

Flags = dict[str, Any]

MOST_CELLS = 100_000
_LONGEST_NAME = 40
# A sweep's folder uses these names itself.
_TAKEN = ("stack", "refit", "image-cache")
_NOT_IN_A_STUDY = {
    "method": "List the methods under `methods`.",
    "seed": "List the seeds under `seeds`.",
    "config": "Write its flags in the study's file.",
    "dry_run": "Give --dry-run on the command line.",
    "as_json": "Give --json on the command line.",
    "out": "The whole study has one, at the top of the file.",
}
# They decide what is scored, which must be the same for every method.
_OF_DATA_SETS = ("data", "target", "weight", "target_std")


def folder_name(label: str) -> str:
    """It depends on no other label, so it stays the same when a study grows."""
    name = re.sub(r"[^\w-]+", "_", label.lower())[:_LONGEST_NAME].strip("_-")
    if name == label.lower() and name not in _TAKEN:
        return name
    return f"{name or 'named'}-{zlib.crc32(label.encode(errors='replace')):08x}"


@dataclass(frozen=True)
class Study:
    """The flags are checked, by their names in `LaunchOptions`, and their paths are resolved."""

    title: str
    data: dict[str, Flags]
    # Each has its `method`.
    methods: dict[str, Flags]
    seeds: list[int]
    flags: Flags
    out: str | None

    @property
    def metric(self) -> str:
        return next(iter(split_commas(self.flags.get("metric", []))), "crps")


def _named(given: Any, key: str, example: str) -> dict[str, Any]:
    if isinstance(given, list) and all(isinstance(name, str) for name in given):
        given = dict.fromkeys(given)
    if not (isinstance(given, Mapping) and given):
        raise InputError(f"A study needs `{key}`, with a line under it for each, such as `{example}`.")
    named: dict[str, Any] = {}
    folders: dict[str, str] = {}
    for name, flags in given.items():
        label = " ".join(str(name).split())
        if name is None or not label:
            raise InputError(f"One of the study's `{key}` has no name.")
        if folder_name(label) in folders:
            raise InputError(
                f"{quoted(folders[folder_name(label)])} and {quoted(label)} under `{key}` differ only "
                "in case or spacing. Rename one."
            )
        folders[folder_name(label)], named[label] = label, flags
    return named


def _seeds(given: Any) -> list[int]:
    if not (isinstance(given, list | tuple | range) and given):
        raise InputError(f"`seeds` cannot be {quoted(given)}. List them, as `seeds: [0, 1, 2]`.")
    for seed in given:
        if type(seed) is not int or not 0 <= seed < 2**31:
            raise InputError(f"A seed cannot be {quoted(seed)}. Give whole numbers from 0 to 2³¹ − 1.")
    if len(set(given)) < len(given):
        raise InputError("`seeds` lists a seed twice, which would count one result as two. Remove one.")
    return list(given)


def _beside(home: Path, flags: Flags) -> Flags:
    """With its paths taken from the file's folder."""

    def moved(path: str | Path) -> str:
        return str(path) if is_uri(str(path)) else str(home / local_path(path))

    flags = dict(flags)
    for name in ("space", "storage", "out"):
        if isinstance(flags.get(name), str | Path):
            flags[name] = moved(flags[name])
    if "plugin" in flags:
        flags["plugin"] = [
            moved(entry) if entry.endswith(".py") or Path(f"{moved(entry)}.py").exists() else entry
            for entry in flags["plugin"]
        ]
        load_plugins(flags["plugin"])
    data = flags.get("data")
    if isinstance(data, str | Path) and not (data in BUILT_IN or is_registered_data(data)):
        flags["data"] = moved(data)
    if database := re.fullmatch(r"sqlite:///([^/~].*)", flags.get("tracking_uri", "")):
        flags["tracking_uri"] = sqlite_uri((home / database[1]).absolute())
    return flags


def _flags(given: Any, where: str, home: Path, short_for: str = "", allowed: tuple[str, ...] = ()) -> Flags:
    """Text in place of the flags is the value of `short_for`."""
    if isinstance(given, str):
        given = {short_for: given}
    if not isinstance(given, Mapping | None):
        raise InputError(f"Write flags{where} as `name: value`, not as {quoted(given)}.")
    flags = LaunchOptions.from_keywords(given or {}, where).given()
    for name in sorted(flags.keys() & _NOT_IN_A_STUDY.keys() - set(allowed)):
        raise InputError(f"`{name}` cannot stand{where}. {_NOT_IN_A_STUDY[name]}")
    return _beside(home, flags)


def _method_flags(label: str, given: Any, home: Path) -> Flags:
    where = f" under the method {quoted(label)}"
    flags = _flags(given, where, home, "method", allowed=("method",))
    for name in sorted(flags.keys() & set(_OF_DATA_SETS)):
        raise InputError(
            f"`{name}` cannot stand{where}, as all methods are scored alike. Put it under `data`."
        )
    flags["method"] = split_commas(flags.get("method", [label]))
    if label.lower() == "auto" and flags["method"] != ["auto"]:
        raise InputError("`auto` names our recipe. Give that method another label.")
    space, [method, *others] = flags.get("space"), flags["method"] or [label]
    if isinstance(space, Mapping) and not others and not any(name in all_methods() for name in space):
        flags["space"] = {method: space}
    return flags


def read_study(source: str | Path | Mapping[str, Any]) -> Study:
    """A mapping's paths are taken from the working folder."""
    if isinstance(source, Mapping):
        content, home, title = dict(source), Path(), "study"
    else:
        content, home, title = read_mapping(source, "The study"), local_path(source).parent, Path(source).stem
    content = {str(key).strip().lower(): value for key, value in content.items()}
    data = _named(content.pop("data", None), "data", "concrete: {data: concrete.csv, target: y}")
    methods = _named(content.pop("methods", None), "methods", "wide: {method: mve, set: {width: 128}}")
    seeds = _seeds(content.pop("seeds", [0]))
    if len(data) * len(methods) * len(seeds) > MOST_CELLS:
        raise InputError(f"The study has more than the limit of {MOST_CELLS:,} results. Split it.")
    if "stack" in methods:
        raise InputError("`stack` names the mixture that `stack: true` adds. Give that method another label.")
    flags = _flags(content, " at the top of the study", home, allowed=("out",))
    out = flags.pop("out", None)
    for name, given in data.items():
        own = _flags(given, f" under the data set {quoted(name)}", home, "data")
        data[name] = own if "data" in own else own | _beside(home, {"data": name})
    methods = {label: _method_flags(label, given, home) for label, given in methods.items()}
    # Its sweeps run at once, so no two of all its plug-ins may define one name.
    load_plugins(
        [entry for own in (flags, *data.values(), *methods.values()) for entry in own.get("plugin", [])]
    )
    return Study(title, data, methods, seeds, flags, out)
