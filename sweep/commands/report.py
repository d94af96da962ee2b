"""`uqsweep report`."""

from pathlib import Path
from typing import Annotated

from sweep.common.errors import InputError, SweepError
from sweep.common.files import local_path
from sweep.common.flags import MAIN, flag
from sweep.common.own_files import REPORT
from sweep.common.target_folders import target_folders


def report(folder: Annotated[str, flag(MAIN)], /) -> None:
    """Rebuild a sweep's report.html, and print its leaderboard.

    The sweep may be unfinished or running. For example:
      uqsweep report sweeps/storms-wind

    Args:
        folder: The sweep's folder, or that of several targets.
    """
    path = local_path(folder)
    for own in target_folders(path).values() or [path]:
        _report_sweep(own)


def _report_sweep(folder: Path) -> None:
    from sweep.results.ledger import Ledger

    ledger = Ledger.read(folder)
    if not ledger.settings:
        raise InputError(f"The sweep in {folder} has recorded nothing yet. Launch it, then try again.")

    from sweep.results.damage import has_damaged_summary, mend_tables
    from sweep.results.summary import build_summary, write_summary
    from sweep.views.html.page import unfinished_notice, write_report
    from sweep.views.terminal.leaderboard import show_results
    from sweep.views.terminal.screen import Screen

    screen = Screen()
    try:
        mend_tables(ledger)
        summary = build_summary(ledger)
        if has_damaged_summary(ledger):
            write_summary(ledger, summary)
        write_report(ledger, summary)
    except OSError as error:
        raise SweepError(
            f"Cannot write {ledger.folder / REPORT}: {error.strerror}. "
            "Mend the cause, or copy the folder to a place that you may write to."
        ) from None
    notice = unfinished_notice(ledger, summary)
    if notice:
        screen.show(notice, "yellow")
    show_results(summary, ledger.folder, screen)
