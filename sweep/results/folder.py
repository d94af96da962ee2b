"""Which folder a sweep uses, and whether it may."""

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import filelock

from sweep.common.catalog import methods_under, stored_method
from sweep.common.errors import InputError, SweepError
from sweep.common.files import local_path
from sweep.common.own_files import LEDGER, LOCK, STUDY, TARGETS
from sweep.data.images import with_images
from sweep.images.prepare import CACHE
from sweep.planning.plan import Plan
from sweep.results.ledger import STACK, Ledger
from sweep.results.ownership import claim, file_in_the_way
from sweep.results.ray_job import carry_over, lasting, link_from_job, name_in_job

# auto fills these in where they are absent, so a message shows the value that turns each off.
_OFF = {"frames": 1, "frozen-backbone": ""}


def _differences(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    def shown(side: dict[str, Any], flag: str) -> str:
        # A flag that one side lacks was not given there, so folders outlive the arrival of new flags.
        if flag in _OFF:
            return json.dumps(side.get(flag) or _OFF[flag])
        is_pin, value = flag.startswith("set "), side.get(flag)
        given = flag in side if is_pin else value not in (None, [], "") and value is not False
        return json.dumps(value, ensure_ascii=False) if given else "not given"

    changed = [flag for flag in before | now if shown(before, flag) != shown(now, flag)]
    hashes = {"data": "--data holds other rows or values", "images": "the images are not the same files"}
    return [
        hashes.get(flag) or f"--{flag} was {shown(before, flag)} and is now {shown(now, flag)}"
        for flag in changed
    ]


def _stored_settings(ledger: Ledger, plan: Plan) -> dict[str, Any]:
    """With the flags that an earlier format left out because they had their defaults."""
    flags = {name.replace("_", "-"): value for name, value in ledger.defaults.items()}
    absent = [flag for flag in flags.keys() & plan.settings().keys() if ledger.settings.get(flag) is None]
    return ledger.settings | {flag: flags[flag] for flag in absent}


def _namesakes(ledger: Ledger, plan: Plan) -> list[str]:
    """Any of a folder's methods may be trained again, so its name must mean what it did."""
    methods, changes = methods_under(plan.options.plugin), []
    for label, record in ledger.methods.items():
        entry = methods.get(ledger.method_of(label))
        if entry and record.finished and entry.is_plug_in != record.is_plug_in:
            changes.append(
                f"{entry.name} came from a --plugin and is now the built-in method"
                if record.is_plug_in
                else f"{entry.name} was the built-in method and now comes from a --plugin"
            )
    return changes


def defaults_of(ledger: Ledger, plan: Plan) -> dict[str, Any]:
    """What the plan takes over from this ledger. auto keeps its backbone, whichever could be had today."""
    backbone = ledger.settings.get("frozen-backbone")
    both_chose = plan.chose_backbone and ledger.launch.get("chose_backbone")
    if both_chose and backbone != plan.dataset.options.frozen_backbone:
        return ledger.defaults | {"frozen_backbone": backbone or ""}
    return ledger.defaults


def other_settings(ledger: Ledger, plan: Plan) -> list[str]:
    """What keeps the plan from continuing this ledger."""
    try:
        plan = plan.under(defaults_of(ledger, plan))
    except InputError as error:
        return [f"under its defaults, the command is refused: {str(error).rstrip('.')}"]
    differences = _differences(_stored_settings(ledger, plan), plan.settings()) + _namesakes(ledger, plan)
    for name, space in plan.spaces.items():
        if name in ledger.methods and ledger.methods[name].finished:
            differences += _differences(ledger.methods[name].settings, space.settings())
    return differences


def defaults_in(folder: Path, plan: Plan) -> dict[str, Any]:
    """Those of the sweep that the plan continues in this folder. A new sweep has none but today's."""
    if not (folder / LEDGER).exists():
        return {}
    ledger = Ledger.read(folder)
    defaults = defaults_of(ledger, plan)
    return defaults if defaults and not other_settings(ledger, plan) else {}


def conflict_in(folder: Path, plan: Plan) -> str | None:
    """Why the plan cannot run in this folder."""
    if folder.exists() and not folder.is_dir():
        return f"{folder} is a file, not a folder"
    if (folder / STUDY).exists():
        return f"{folder} holds a study"
    if (folder / TARGETS).exists():
        return f"{folder} holds the sweeps of several targets"
    ledger = Ledger.read(folder) if (folder / LEDGER).exists() else None
    if taken := file_in_the_way(folder, ledger, plan):
        return f"{folder} holds a {taken} that no sweep's ledger accounts for, and it would be overwritten"
    # A named folder is free until a trial has ended. A default one may be another sweep's, just starting.
    if ledger is None or not (ledger.has_results or (ledger.settings and plan.options.out is None)):
        return None
    differences = other_settings(ledger, plan)
    return f"{folder} holds a sweep with other settings: {'; '.join(differences)}" if differences else None


def default_name(title: str) -> str:
    return re.sub(r"[^\w.-]+", "_", title)[:80].strip("._")


def load_methods(ledger: Ledger) -> None:
    """A plug-in's method is ranked, stacked and retrained with the others, so its code must be loaded."""
    for name in ledger.ranking():
        if name != STACK:
            stored_method(ledger.method_of(name), ledger.methods[name].is_plug_in)


def check_writable(folder: Path, flag: str) -> None:
    parent = next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(
            f"Cannot write {folder}: {parent} is not a folder that you may write to. Give another {flag}."
        )


def usable_folder(out: str | None, title: str, conflict: Callable[[Path], str | None]) -> Path:
    """--out, or else the first of sweeps/TITLE, sweeps/TITLE-2, … in which there is no `conflict`."""
    if out is not None:
        folder = lasting(local_path(out))
        if reason := conflict(folder):
            raise InputError(f"{reason}. Give another --out, or the settings that it was made with.")
        return folder
    stem = default_name(title)
    numbered = (lasting(Path("sweeps", stem if n == 1 else f"{stem}-{n}")) for n in itertools.count(1))
    return next(folder for folder in numbered if conflict(folder) is None)


def choose_folder(plan: Plan) -> Path:
    folder = usable_folder(plan.options.out, plan.title, lambda folder: conflict_in(folder, plan))
    if (folder / LEDGER).exists():
        load_methods(Ledger.read(folder))
    check_writable(folder, "--out")
    return folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keep other drivers out. The system drops the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another sweep is running in {folder}. Wait for it to end, or give another --out."
        ) from None
    with lock:
        yield


def take_over_from_job(plan: Plan, folder: Path) -> None:
    """In a Ray job, let the lasting folder stand in for the one that the command named."""
    name = name_in_job(folder)
    if name is None:
        return
    with locked(folder):
        if (name / LEDGER).exists() and not (folder / LEDGER).exists() and conflict_in(name, plan) is None:
            carry_over(name, folder)
    link_from_job(name, folder)


def cache_images(plan: Plan, folder: Path, say: Callable[[str], None]) -> Plan:
    """The plan with its images decoded into the folder. A bad image leaves no new folder behind."""
    if plan.dataset.image_set is None:
        return plan
    is_new = not folder.exists()
    with locked(folder):
        try:
            return replace(plan, dataset=with_images(plan.dataset, folder / CACHE, plan.options.storage, say))
        except InputError:
            if is_new and not (folder / LEDGER).exists():
                shutil.rmtree(folder, ignore_errors=True)
            raise
        except OSError as error:
            raise SweepError(
                f"Cannot write the decoded images to {folder / CACHE}: {error.strerror}. "
                "Free some disk space or mend the cause, then run the same command."
            ) from None


@contextlib.contextmanager
def open_ledger(folder: Path, plan: Plan) -> Iterator[Ledger]:
    """Lock the folder, and enter the plan in its ledger."""
    with locked(folder):
        # Another driver may have written here since the folder was chosen.
        if conflict := conflict_in(folder, plan):
            raise InputError(f"{conflict}. Give another --out.")
        ledger = Ledger.open(folder)
        differences = _differences(_stored_settings(ledger, plan), plan.settings())
        if not ledger.has_results and (differences or ledger.defaults != plan.defaults):
            ledger.begin(plan.title, plan.settings(), plan.dataset.describe())
        if ledger.defaults != plan.defaults:
            raise InputError(f"{folder} changed while this sweep was starting. Run the same command again.")
        ledger.migrate()
        for name, space in plan.spaces.items():
            record, is_plug_in = ledger.methods.get(name), space.entry.is_plug_in
            if (
                not record
                or record.is_plug_in != is_plug_in
                or _differences(record.settings, space.settings())
            ):
                searched = {key: search.to_json() for key, search in space.searches.items()}
                ledger.append(
                    "method", method=name, settings=space.settings(), space=searched, is_plug_in=is_plug_in
                )
        launch = {
            "methods": list(plan.spaces),
            "skipped": plan.skipped,
            "auto": plan.recipe is not None,
            "abstain_above": plan.abstain_above,
            "suspicions": plan.dataset.leakage_warnings(),
            "test_groups": len(set(plan.dataset.held_out["test"].resampling_groups)),
            "owns": claim(ledger, plan),
        }
        if plan.chose_backbone or (ledger.has_results and ledger.launch.get("chose_backbone")):
            launch["chose_backbone"] = True
        if launch != ledger.launch:
            ledger.append("launch", **launch)
        with contextlib.closing(ledger):
            yield ledger
