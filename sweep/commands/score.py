"""`uqsweep score`."""

import json
from typing import Annotated

from sweep.commands.shared_flags import AsJson, Level, Reading
from sweep.common.flags import MAIN, flag
from sweep.tables.options import ReadOptions


def score(
    file: Annotated[str, flag(MAIN)],
    /,
    *,
    target: Annotated[str, flag(MAIN, "COL")] = "y",
    weight: Annotated[str | None, flag(MAIN, "COL")] = None,
    target_std: Annotated[str | None, flag(MAIN, "STD", allow_leading_hyphen=True)] = None,
    level: Level = 0.9,
    as_json: AsJson = False,
    reading: Reading = None,
) -> None:
    """Score the output of `predict`, or any tool's Gaussian predictions or intervals.

    Intervals alone get only the interval metrics. For example:
      uqsweep score predictions.csv --target wind
      uqsweep score intervals.csv --level 0.95 --json

    Args:
        file: True values beside mean and std, or lower and upper, or all four. A split column is optional.
        target: The column of true values.
        weight: How much each row counts. Default: equally, or in a sweep's predictions.csv as in the sweep.
        target_std: Each label's known error, as a column or one number. It is added to the predictions.
    """
    from sweep.data.sources import read_source
    from sweep.models.request import check_probability
    from sweep.results.outside_predictions import expected_columns, score_table
    from sweep.views.terminal.screen import Screen
    from sweep.views.text import number

    check_probability(level, "--level")
    table = read_source(file, reading or ReadOptions(), expected_columns(target))
    scores = score_table(table, target, level, weight, target_std)
    screen = Screen(keep_stdout_clean=as_json)
    for note in table.notes:
        screen.say(note)
    if as_json:
        print(json.dumps(scores if table.has("split") else scores["value"], indent=2))
        return
    names = next(iter(scores.values()))
    rows = [[name, *(number(found[name]) for found in scores.values())] for name in names]
    screen.table(["metric", *scores], rows)
