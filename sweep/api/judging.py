"""What follows the search for each chosen model: its scores, and the winner's importances."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

from sweep.api.isolation import noting_error
from sweep.data.dataset import Dataset
from sweep.planning.plan import Plan
from sweep.results.ledger import STACK, Ledger
from sweep.results.row_scores import is_scored
from sweep.tuning.side_work import for_each_method
from sweep.views.terminal.screen import told_to_user

# The steps import torch themselves, so that a driver which hands them to workers never does.


@dataclass
class _Notes:
    errors: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def _needs_scores(ledger: Ledger, method: str) -> bool:
    is_stale = ledger.methods[method].abstain_above != ledger.launch["abstain_above"]
    return is_stale or not is_scored(ledger, method)


def _score(ledger: Ledger, dataset: Dataset, method: str) -> _Notes:
    from sweep.results.scoring import score_chosen_model

    notes = _Notes()
    with (
        warnings.catch_warnings(record=True) as caught,
        noting_error(notes.errors, method, "scoring the held-out rows"),
    ):
        score_chosen_model(ledger, method, dataset, ledger.launch["abstain_above"])
    notes.warnings = [f"{method}: {message}" for message in told_to_user(caught)]
    return notes


def _mix_or_score(ledger: Ledger, dataset: Dataset, method: str) -> _Notes:
    if method != STACK:
        return _score(ledger, dataset, method)
    from sweep.results.stack import update_stack

    notes = _Notes()
    with warnings.catch_warnings(action="ignore"), noting_error(notes.errors, STACK, "mixing"):
        update_stack(ledger, dataset)
    return notes


def _score_stack_or_explain(ledger: Ledger, dataset: Dataset, method: str) -> _Notes:
    from sweep.results.scoring import measure_importance

    notes = _score(ledger, dataset, method) if method == STACK and _needs_scores(ledger, STACK) else _Notes()
    if method == ledger.ranking()[0] and ledger.methods[method].importance is None:
        with (
            warnings.catch_warnings(record=True) as caught,
            noting_error(notes.errors, method, "measuring the features' importance"),
        ):
            measure_importance(ledger, method, dataset)
        notes.warnings += [f"{method}: {message}" for message in told_to_user(caught)]
    return notes


def judge_models(ledger: Ledger, plan: Plan, warn: Callable[[str], None]) -> dict[str, str]:
    """Do what the ledger lacks. It gives each method's first error."""
    first = [STACK] if plan.options.stack or STACK in ledger.methods else []
    first += [name for name in ledger.ranking() if name != STACK and _needs_scores(ledger, name)]
    notes = list(for_each_method(_mix_or_score, first, ledger, plan))
    # Only now are the stack and the winner known.
    second = [
        name
        for rank, name in enumerate(ledger.ranking())
        if (name == STACK and _needs_scores(ledger, name))
        or (rank == 0 and ledger.methods[name].importance is None)
    ]
    notes += for_each_method(_score_stack_or_explain, second, ledger, plan)

    for message in dict.fromkeys(message for note in notes for message in note.warnings):
        warn(message)
    errors: dict[str, str] = {}
    for note in notes:
        errors = note.errors | errors
    for name, record in ledger.methods.items():
        if record.is_scored and record.scores["test"]["rmse"] is None:
            errors.setdefault(name, "its prediction for some test row is not finite")
    return dict(sorted(errors.items()))
