"""`uqsweep recalibrate`."""

from typing import Annotated

from cyclopts import Parameter

from sweep.commands.model_input import model_and_table
from sweep.common.flags import MAIN, OTHER, SPLIT, flag
from sweep.common.own_files import new_model_folder
from sweep.tables.options import ReadOptions


def recalibrate(
    folder: Annotated[str, flag(MAIN)],
    /,
    *,
    data: Annotated[str, flag(MAIN, "FILE")],
    out: Annotated[str, flag(MAIN, "DIR")],
    method: Annotated[str | None, flag(MAIN, "NAME")] = None,
    calibrate_by: Annotated[str | None, flag(MAIN, "COL")] = None,
    group: Annotated[str | None, flag(SPLIT, "COL,...")] = None,
    time: Annotated[str | None, flag(SPLIT, "COL,...")] = None,
    plugin: Annotated[list[str] | None, flag(OTHER, "FILE")] = None,
    reading: Annotated[ReadOptions | None, Parameter(name="*")] = None,
) -> None:
    """Save a new model, calibrated on newly labelled rows.

    The old model is untouched. For example:
      uqsweep recalibrate sweeps/storms-wind --data labelled.csv --out wind-2

    Args:
        folder: A sweep's folder, or a model's.
        data: Rows with the target, which the model has not seen.
        out: The new model's folder, outside the old one's.
        method: Use this method's tuned model. Default: the refit, or else the winner.
        calibrate_by: Calibrate within each value of this column. Default: as before; '' for all rows alike.
        group: Rows that agree in these columns are not independent. Default: as launched.
        time: The columns that order the rows in time. Default: as launched.
        plugin: The file or module that defines the model's method or backbone. Repeatable.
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
