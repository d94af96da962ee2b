"""Where the sweeps of several targets go. All are checked before any begins."""

import itertools
import re
from dataclasses import replace
from pathlib import Path

from sweep.common.errors import InputError
from sweep.common.files import local_path
from sweep.common.target_folders import folder_names, list_targets, why_not_for_targets
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import Plan, draft_plan
from sweep.planning.several_targets import options_by_target
from sweep.results.folder import check_writable, choose_folder, conflict_in
from sweep.results.ray_job import lasting, link_from_job, name_in_job


def _conflict(folder: Path, plans: dict[str, Plan]) -> str | None:
    names = folder_names(list(plans))
    conflicts = (conflict_in(folder / names[target], plan) for target, plan in plans.items())
    return why_not_for_targets(folder, list(plans)) or next(filter(None, conflicts), None)


def _choose_folder(out: str | None, plans: dict[str, Plan]) -> Path:
    if out is not None:
        folder = lasting(local_path(out))
        if conflict := _conflict(folder, plans):
            raise InputError(f"{conflict}. Give another --out, or the settings that it was made with.")
        return folder
    title = "-".join([next(iter(plans.values())).dataset.name, *plans])
    stem = re.sub(r"[^\w.-]+", "_", title)[:80].strip("._")
    numbered = (lasting(Path("sweeps", stem if n == 1 else f"{stem}-{n}")) for n in itertools.count(1))
    return next(folder for folder in numbered if _conflict(folder, plans) is None)


def _with_folder(plan: Plan, folder: Path) -> Plan:
    # Made absolute only where it would pass for a home folder.
    out = {"out": str(folder.absolute() if str(folder).startswith("~") else folder)}
    plan = replace(
        plan, options=plan.options.model_copy(update=out), as_given=plan.as_given.model_copy(update=out)
    )
    choose_folder(plan)
    return plan


def plan_targets(options: LaunchOptions, targets: list[str]) -> tuple[Path, dict[str, Plan]]:
    """The folder of them all, and each one's plan. But for a dry run, the folder then lists them."""
    plans = {target: draft_plan(own) for target, own in options_by_target(options, targets).items()}
    folder, names = _choose_folder(options.out, plans), folder_names(targets)
    check_writable(folder, "--out")
    plans = {target: _with_folder(plan, folder / names[target]) for target, plan in plans.items()}
    if not options.dry_run:
        list_targets(folder, targets)
        if name := name_in_job(folder):
            link_from_job(name, folder)
    return folder, plans
