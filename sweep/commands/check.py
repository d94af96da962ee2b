"""`uqsweep check`."""

import json
from typing import Any

from sweep.commands.model_input import model_and_table
from sweep.commands.shared_flags import (
    AsJson,
    GroupColumns,
    LabelledRows,
    Level,
    MethodName,
    ModelFolder,
    ModelPlugins,
    Reading,
    TimeColumns,
)

_DOES_NOT_HOLD = 3
_CLOSE_ENOUGH = 0.05


def check(
    folder: ModelFolder,
    /,
    *,
    data: LabelledRows,
    method: MethodName = None,
    level: Level = 0.9,
    as_json: AsJson = False,
    group: GroupColumns = None,
    time: TimeColumns = None,
    plugin: ModelPlugins = None,
    reading: Reading = None,
) -> int:
    """Score a saved model on newly labelled rows, and test its intervals.

    The exit status is 3 if their coverage is significantly off its level. For example:
      uqsweep check sweeps/storms-wind --data labelled.csv --json
    """
    from methods.core.metrics import METRICS
    from sweep.models.labels import read_labelled, with_roles
    from sweep.models.request import check_probability
    from sweep.views.terminal.screen import Screen
    from sweep.views.text import number

    check_probability(level, "--level")
    saved, table = model_and_table(folder, method, plugin, data, reading)
    # Finds what is wrong with the table before the wait for torch.
    read_labelled(with_roles(saved, table, group=group, time=time), table)

    from sweep.models.model import Model

    screen = Screen(keep_stdout_clean=as_json)
    with screen.passing_on(table.notes):
        found = Model(saved).check(table, level, group=group, time=time)
    if as_json:
        print(json.dumps(found, indent=2))
    else:
        screen.table(["metric", "value"], [[name, number(found[name])] for name in METRICS])
    screen.show(_in_words(found))
    return _DOES_NOT_HOLD if found["holds"] is False else 0


def _in_words(found: dict[str, Any]) -> str:
    if found["holds"] is None:
        return "This model has no intervals to check. `uqsweep recalibrate` gives it some."
    least, most = found["accepted_coverage"]
    intervals = f"The {100 * found['level']:g}% intervals"
    evidence = (
        f"they cover {found['coverage']:.1%} of {found['rows']:,} rows. Chance, in these rows and in those "
        f"that calibrated the model, allows {least:.1%} to {most:.1%}."
    )
    if found["holds"] and found["coverage"] < found["level"] - _CLOSE_ENOUGH:
        return f"{intervals} fall short, but the rows are too few or too alike to be sure: {evidence}"
    if found["holds"]:
        return f"{intervals} hold: {evidence}"
    return (
        f"{intervals} do not hold: {evidence} `uqsweep recalibrate` mends them, "
        "and `uqsweep predict --adapt` follows a series that goes on drifting."
    )
