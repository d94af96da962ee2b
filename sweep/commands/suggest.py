"""`uqsweep suggest`."""

from typing import Annotated, Literal

from sweep.commands.model_input import model_and_table
from sweep.commands.shared_flags import MethodName, ModelFolder, ModelPlugins, OutputFile, Reading
from sweep.common.files import is_standard_output
from sweep.common.flags import MAIN, flag
from sweep.common.own_files import output_file


def suggest(
    folder: ModelFolder,
    /,
    *,
    candidates: Annotated[str, flag(MAIN, "FILE")],
    goal: Annotated[Literal["max", "min", "learn"], flag(MAIN, "GOAL")],
    output: OutputFile = "/dev/stdout",
    count: Annotated[int, flag(MAIN, "N")] = 1,
    method: MethodName = None,
    plugin: ModelPlugins = None,
    reading: Reading = None,
) -> None:
    """Write the candidate rows to measure next, best first.

    For example:
      uqsweep suggest lab --candidates all.csv --goal max --output next.csv

    Args:
        candidates: The rows that you could measure. Features are matched by name.
        goal: max or min to find the target's best value, or learn to improve the model.
        count: How many rows to measure together.
    """
    from sweep.models.suggesting import check_request
    from sweep.tables.write import check_format, write_table
    from sweep.views.terminal.screen import Screen

    destination = output_file(output, plugin or [])
    check_format(destination)
    saved, table = model_and_table(folder, method, plugin, candidates, reading)
    images = saved.encoder.image.bank(table).frames.files if saved.encoder.image else []
    output_file(output, [path for path in (table.path, *(file.path for file in images)) if path])
    # Finds what is wrong before the wait for torch.
    check_request(goal, count, table)
    saved.encoder_in_use.transform(table)

    from sweep.models.model import Model

    screen = Screen(keep_stdout_clean=is_standard_output(destination))
    with screen.passing_on(table.notes):
        write_table(Model(saved).suggest(table, goal, count), destination, like=table)
    screen.show(f"Wrote {count:,} of {len(table):,} candidates to {output}, best first.")
