"""Where the sweeps of several targets go. All are checked before any begins."""

from dataclasses import replace
from pathlib import Path

from sweep.common.files import path_text
from sweep.common.target_folders import folder_names, list_targets, why_not_for_targets
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import Plan, draft_plan
from sweep.planning.several_targets import options_by_target
from sweep.results.folder import check_writable, choose_folder, conflict_in, usable_folder
from sweep.results.ray_job import link_from_job, name_in_job


def _conflict(folder: Path, plans: dict[str, Plan]) -> str | None:
    names = folder_names(list(plans))
    conflicts = (conflict_in(folder / names[target], plan) for target, plan in plans.items())
    return why_not_for_targets(folder, list(plans)) or next(filter(None, conflicts), None)


def _with_folder(plan: Plan, folder: Path) -> Plan:
    out = {"out": path_text(folder)}
    plan = replace(
        plan, options=plan.options.model_copy(update=out), as_given=plan.as_given.model_copy(update=out)
    )
    choose_folder(plan)
    return plan


def plan_targets(options: LaunchOptions, targets: list[str]) -> tuple[Path, dict[str, Plan]]:
    """The folder of them all, and each one's plan. But for a dry run, the folder then lists them."""
    plans = {target: draft_plan(own) for target, own in options_by_target(options, targets).items()}
    title, names = "-".join([plans[targets[0]].dataset.name, *targets]), folder_names(targets)
    folder = usable_folder(options.out, title, lambda folder: _conflict(folder, plans))
    check_writable(folder, "--out")
    plans = {target: _with_folder(plan, folder / names[target]) for target, plan in plans.items()}
    if not options.dry_run:
        list_targets(folder, targets)
        if name := name_in_job(folder):
            link_from_job(name, folder)
    return folder, plans
