"""Put the sections together, and write report.html."""

from typing import Any

import numpy as np

from sweep.common.files import replace_file
from sweep.common.own_files import REFIT, REPORT
from sweep.results.ledger import Ledger
from sweep.results.summary import ranked_methods, winner_test_scores
from sweep.views.html import breakdowns, extras
from sweep.views.html.leaderboard import leaderboard
from sweep.views.html.predictions import prediction_sections
from sweep.views.html.rendering import render
from sweep.views.html.search import search_sections
from sweep.views.text import metric_text, metric_title

_SHOWN_SETTINGS = (
    "group", "time", "split-column", "folds", "calibrate",
    "target-kind", "bounds", "target-transform", "min-target",
    "image-size", "frames", "frozen-backbone", "frozen-views", "epochs", "seed",
)  # fmt: skip


def unfinished_notice(ledger: Ledger, summary: dict[str, Any]) -> str | None:
    unscored = [name for name, method in ranked_methods(summary).items() if not method["best"]["test"]]
    unscored = [name for name in unscored if name not in ledger.errors]
    is_waiting = any(
        not record.finished or len(record.finished) < len(record.trials) for record in ledger.methods.values()
    )
    if not (unscored or is_waiting):
        return None
    missing = "There are no test scores yet."
    if len(unscored) < len(ledger.ranking()):
        missing = f"There are no test scores yet for {', '.join(unscored)}." if unscored else ""
    advice = "If it has stopped, the command that launched it resumes it."
    return " ".join(filter(None, ["This sweep is unfinished, so the ranking may change.", missing, advice]))


def _headline_scores(summary: dict[str, Any]) -> dict[str, str]:
    """Of the model that the folder predicts with. For a refit in time, the tuned model's stand in."""
    is_refit = summary["predicts_with"] == REFIT
    test, label = winner_test_scores(summary), "tuned model's test" if is_refit else "test"
    if is_refit and summary["refit"]["test"]:
        test, label = summary["refit"]["test"], "refit's test"
    keys = (summary["metric"], "rmse", "coverage", "interval_width")
    return {
        f"{label} {metric_title(key)}": metric_text(test, key) for key in keys if test.get(key) is not None
    }


def write_report(ledger: Ledger, summary: dict[str, Any]) -> None:
    # A diverged model's rows overflow, and are drawn on the frame or not at all.
    with np.errstate(all="ignore"):
        sections = [
            leaderboard(summary),
            *prediction_sections(ledger, summary),
            breakdowns.most_uncertain_images(ledger, summary),
            breakdowns.slices(summary),
            breakdowns.feature_importance(ledger, summary),
            extras.conformal(summary),
            extras.stack(summary),
            extras.repeats(summary),
            extras.refit(summary),
            *search_sections(ledger, summary),
            extras.failures(ledger),
            extras.skipped(summary),
        ]
    settings = {key: ledger.settings.get(key) for key in _SHOWN_SETTINGS}
    page = render(
        "page.html.jinja",
        kind="report",
        title=ledger.title,
        summary=summary,
        trials=sum(len(record.finished) for record in ledger.methods.values()),
        settings={key: value for key, value in settings.items() if value is not None},
        notice=unfinished_notice(ledger, summary),
        headline=_headline_scores(summary),
        sections=[section for section in sections if section],
    )
    replace_file(ledger.folder / REPORT, page)
