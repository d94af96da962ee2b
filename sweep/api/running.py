"""A sweep from Python."""

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sweep.api.driver import NewExecutor, run_sweep
from sweep.api.several_targets import plan_targets
from sweep.api.together import Sweeps
from sweep.common.errors import InputError, SweepError
from sweep.common.own_files import LEDGER
from sweep.data.images import check_images
from sweep.data.roles import SeveralTargets
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import Plan, draft_plan
from sweep.results.folder import cache_images, choose_folder, defaults_in, take_over_from_job
from sweep.results.ledger import Ledger
from sweep.results.migration import FORMAT_1_DEFAULTS
from sweep.results.mirror import Mirror, mirror_for
from sweep.results.ray_job import lasting, lasting_root, name_in_job, with_lasting_stores
from sweep.results.summary import leaderboard
from sweep.views.terminal.leaderboard import show_results
from sweep.views.terminal.plan import show_plan
from sweep.views.terminal.screen import Screen


@dataclass(frozen=True)
class Result:
    """`summary` is the content of summary.json in `folder`. After a dry run it holds only `data`.

    With several targets it holds only `targets`, which has each one's.
    """

    summary: dict[str, Any]
    folder: Path

    @property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each method that has a model, the winner first. Several targets follow in turn."""
        if "targets" in self.summary:
            boards = {target: leaderboard(own) for target, own in self.summary["targets"].items()}
            return pd.concat(boards, names=["target"]).reset_index("target").reset_index(drop=True)
        return leaderboard(self.summary)


def _show_places(folder: Path, mirror: Mirror | None, write: Callable[[str], None]) -> None:
    if name_in_job(folder):
        write(f"Ray deletes a job's working folder, so results go to {lasting_root()} on this node.")
    if mirror:
        for note in mirror.notes:
            write(note)
        write(f"{'Resuming from the copy in' if mirror.is_ahead else 'Keeping a copy in'} {mirror.place}")


def _may_resume_format_1(options: LaunchOptions) -> bool:
    if options.out is None:
        ledgers = lasting(Path("sweeps")).glob(f"*/{LEDGER}")
    else:
        ledgers = lasting(Path(os.path.expanduser(options.out))).glob(LEDGER)  # noqa: PTH111
    return bool(options.storage) or any(Ledger.read(path.parent).defaults for path in ledgers)


def _first_plan(options: LaunchOptions) -> Plan:
    """A plan to look for the folder with. A command that today's defaults refuse may still have one."""
    try:
        return draft_plan(options)
    except InputError:
        with contextlib.suppress(InputError):
            if _may_resume_format_1(options):
                return draft_plan(options, FORMAT_1_DEFAULTS)
        raise


def execute(options: LaunchOptions, screen: Screen) -> Result:
    try:
        plan = _first_plan(options)
    except SeveralTargets as several:
        targets = several.names
    else:
        return execute_plan(plan, screen)
    folder, plans = plan_targets(options, targets)
    summaries = _execute_together(plans, screen)
    screen.show(f"All {len(targets)} targets: {folder}")
    return Result({"targets": summaries}, folder)


def _execute_together(plans: dict[str, Plan], screen: Screen) -> dict[str, dict[str, Any]]:
    """Each one's summary. The first error is raised once the others have ended."""
    sweeps, summaries = Sweeps[Result](), {}
    for name, plan in plans.items():
        sweeps.add(plan, functools.partial(execute_plan, plan, screen.about(name, shows_results=True)))
    for name, answer in zip(plans, sweeps.run(screen.say), strict=True):
        if isinstance(answer, Exception):
            raise answer
        summaries[name] = answer.summary
    return summaries


def execute_plan(plan: Plan, screen: Screen, new_executor: NewExecutor | None = None) -> Result:
    plan, options = with_lasting_stores(plan), plan.options
    folder = choose_folder(plan)
    if not options.dry_run:
        take_over_from_job(plan, folder)
    mirror = mirror_for(plan, folder, screen.warn)
    defaults = mirror.stored_defaults() if mirror and mirror.is_ahead else defaults_in(folder, plan)
    plan = with_lasting_stores(plan.under(defaults))
    if options.dry_run:
        check_images(plan.dataset)
    elif mirror:
        mirror.prepare()
    _show_places(folder, mirror, screen.show if options.dry_run else screen.say)
    show_plan(plan, folder, screen)
    if options.dry_run:
        return Result({"data": plan.dataset.describe()}, folder)
    plan = cache_images(plan, folder, screen.say)
    with mirror.running() if mirror else contextlib.nullcontext():
        summary = run_sweep(plan, folder, screen, new_executor)
    if screen.subject:
        screen.show(f"\n{screen.subject}".rstrip(), "bold")
    show_results(summary, folder, screen, plan.tracking_uri)
    if mirror:
        # An error, because a cluster that is deleted when its job succeeds would take the results with it.
        if mirror.failure:
            raise SweepError(mirror.failure)
        screen.show(f"Copy:    {mirror.place}")
    return Result(summary, folder)


def run(**flags: Any) -> Result:
    """Run or resume a sweep. The keywords are the flags of `launch`, and `data` may be a DataFrame.

    It raises `InputError` for wrong input, and `SweepError` if the sweep cannot go on.
    """
    return execute(LaunchOptions.from_keywords(flags).completed(), Screen(keep_stdout_clean=True))
