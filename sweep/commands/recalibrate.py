"""`uqsweep recalibrate`."""

from typing import Annotated

from sweep.commands.model_input import model_and_table
from sweep.commands.shared_flags import (
    GroupColumns,
    LabelledRows,
    MethodName,
    ModelFolder,
    ModelPlugins,
    Reading,
    TimeColumns,
)
from sweep.common.flags import MAIN, flag
from sweep.common.own_files import new_model_folder


def recalibrate(
    folder: ModelFolder,
    /,
    *,
    data: LabelledRows,
    out: Annotated[str, flag(MAIN, "DIR")],
    method: MethodName = None,
    calibrate_by: Annotated[str | None, flag(MAIN, "COL")] = None,
    group: GroupColumns = None,
    time: TimeColumns = None,
    plugin: ModelPlugins = None,
    reading: Reading = None,
) -> None:
    """Save a new model, calibrated on newly labelled rows.

    The old model is untouched. For example:
      uqsweep recalibrate sweeps/storms-wind --data labelled.csv --out wind-2

    Args:
        out: The new model's folder, outside the old one's.
        calibrate_by: Calibrate within each value of this column. Default: as before; '' for all rows alike.
    """
    from sweep.models.labels import for_recalibration, read_labelled
    from sweep.views.terminal.screen import Screen

    new_model_folder(out, folder)
    saved, table = model_and_table(folder, method, plugin, data, reading)
    # Finds what is wrong with the table before the wait for torch.
    numbers, _ = read_labelled(for_recalibration(saved, table, calibrate_by, group, time), table)

    from sweep.models.model import Model

    screen = Screen()
    with screen.passing_on(table.notes):
        Model(saved).recalibrate(table, out, calibrate_by=calibrate_by, group=group, time=time)
    screen.show(f"Saved {saved.method}, calibrated on {len(numbers):,} rows, in {out}.")
