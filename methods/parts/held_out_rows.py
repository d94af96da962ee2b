"""Sizing a network's noise on training rows that it has not yet seen.

Its errors on the rows that it has seen are too small, and the validation rows may fit nothing, because they
score it. So some training rows are held out, and join the rest only for the last epochs.
"""

from dataclasses import replace

from methods.core.rows import Rows, TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer

MOST_HELD_OUT = 1024
_HELD_OUT_SHARE = 0.2
# The share of the epochs in which all rows train, and of the learning rate in them.
_LAST_EPOCHS, _LAST_PACE = 0.2, 0.3


def hold_out(data: TrialData, seed: int) -> tuple[TrialData, Rows]:
    """The data without the held-out rows, and those. Groups stay together, as do neighbours in time."""
    rows = replace(data.train, groups=data.train.dependent_sets)
    rest, held_out = rows.cut(min(_HELD_OUT_SHARE, MOST_HELD_OUT / len(rows)), seed)
    if len(held_out) > len(rest):
        # The cut took a group that holds most of the rows.
        rest, held_out = held_out, rest
    return replace(data, train=rest), held_out


def last_epochs(trainer: Trainer) -> int:
    return int(_LAST_EPOCHS * trainer.epochs)


def on_all_rows(stage: BatchStage, trainer: Trainer) -> BatchStage:
    """The stage that follows this one, and takes in the held-out rows."""
    gentle = stage.config.model_copy(update={"lr": _LAST_PACE * stage.config.lr})
    return replace(stage, name="all_rows", config=gentle, epochs=last_epochs(trainer))
