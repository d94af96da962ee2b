"""A sweep from Python."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sweep.api.driver import run_sweep
from sweep.data.images import check_images
from sweep.planning.options import LaunchOptions
from sweep.planning.plan import draft_plan
from sweep.results.folder import cache_images, choose_folder
from sweep.results.summary import leaderboard
from sweep.views.terminal.leaderboard import show_results
from sweep.views.terminal.plan import show_plan
from sweep.views.terminal.screen import Screen


@dataclass(frozen=True)
class Result:
    """`summary` is the content of summary.json in `folder`. After a dry run it holds only `data`."""

    summary: dict[str, Any]
    folder: Path

    @property
    def leaderboard(self) -> pd.DataFrame:
        """A row for each method that has a model, the winner first."""
        return leaderboard(self.summary)


def execute(options: LaunchOptions, screen: Screen) -> Result:
    plan = draft_plan(options)
    folder = choose_folder(plan)
    if options.dry_run:
        check_images(plan.dataset)
    show_plan(plan, folder, screen)
    if options.dry_run:
        return Result({"data": plan.dataset.describe()}, folder)
    summary = run_sweep(cache_images(plan, folder, screen.say), folder, screen)
    show_results(summary, folder, screen, plan.tracking_uri)
    return Result(summary, folder)


def run(**flags: Any) -> Result:
    """Run or resume a sweep. The keywords are the flags of `launch`, and `data` may be a DataFrame.

    It raises `InputError` for wrong input, and `SweepError` if the sweep cannot go on.
    """
    return execute(LaunchOptions.from_keywords(flags).completed(), Screen(keep_stdout_clean=True))
