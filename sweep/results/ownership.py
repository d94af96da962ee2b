"""Which files in a folder are the sweep's, by its ledger. It replaces and deletes no others."""

from pathlib import Path

from sweep.common.own_files import LEDGER, LOCK, METHOD_FILES, REFIT, REFIT_FILES, SLICES, TOP_FILES
from sweep.planning.plan import Plan
from sweep.results.ledger import STACK, Ledger

_LEDGER_START = b'{"event": "sweep"'


def owns_slices(ledger: Ledger) -> bool:
    # Ledgers that do not say are from a release that replaced this file at every launch.
    return bool(ledger.launch) and SLICES in ledger.launch.get("owns", [SLICES])


def _owns_refit(ledger: Ledger) -> bool:
    return bool(ledger.refits) or REFIT in ledger.launch.get("owns", [])


def owned_names(ledger: Ledger) -> list[str]:
    """The results that the sweep may have written so far, the ledger itself apart."""
    names = [*TOP_FILES, *(f"{method}/{name}" for method in ledger.ranking() for name in METHOD_FILES)]
    if owns_slices(ledger):
        names.append(SLICES)
    if _owns_refit(ledger):
        names += REFIT_FILES
    return names


def file_in_the_way(folder: Path, ledger: Ledger | None, plan: Plan) -> str | None:
    """What the plan would overwrite or delete, though the folder's ledger does not account for it."""
    if ledger and not ledger.events:
        # A crash may have torn the first line.
        start = (folder / LEDGER).read_bytes()[: len(_LEDGER_START)]
        if not _LEDGER_START.startswith(start):
            return LEDGER
    known = ledger or Ledger(folder)
    lock = folder / LOCK
    if lock.is_dir() or (ledger is None and lock.exists() and lock.stat().st_size):
        return lock.name
    names = list(TOP_FILES) if ledger is None else []
    for method in [*plan.spaces, *([STACK] if plan.options.stack else [])]:
        if method not in known.methods:
            names += [f"{method}/{name}" for name in METHOD_FILES]
    if plan.options.refit and not _owns_refit(known):
        names += [*REFIT_FILES, f".{REFIT}"]
    if not (plan.dataset.slices.empty or owns_slices(known)):
        names.append(SLICES)
    for name in map(Path, names):
        if (folder / name).exists():
            return str(name)
        for parent in name.parents[:-1]:
            if (folder / parent).is_file():
                return str(parent)
    return None


def claim(ledger: Ledger, plan: Plan) -> list[str]:
    """The optional results that are the sweep's from this launch on. Slices that it drops are deleted."""
    names = [REFIT] if plan.options.refit or _owns_refit(ledger) else []
    if not plan.dataset.slices.empty:
        names.append(SLICES)
    elif owns_slices(ledger):
        (ledger.folder / SLICES).unlink(missing_ok=True)
    return names
