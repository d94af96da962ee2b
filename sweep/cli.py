"""The `uqsweep` script."""

import sys
from collections.abc import Callable, Sequence

from sweep.commands.check import check
from sweep.commands.launch import launch
from sweep.commands.predict import predict
from sweep.commands.recalibrate import recalibrate
from sweep.commands.report import report
from sweep.commands.running import fail, make_app, run_command
from sweep.commands.score import score
from sweep.commands.spaces import spaces
from sweep.commands.study import study
from sweep.commands.suggest import suggest
from sweep.common import errors

COMMANDS: dict[str, Callable[..., int | None]] = {
    "launch": launch,
    "study": study,
    "predict": predict,
    "check": check,
    "recalibrate": recalibrate,
    "suggest": suggest,
    "score": score,
    "report": report,
    "spaces": spaces,
}
_OVERVIEW = """Tune and compare uncertainty quantification methods for regression.

To see a command's flags and examples:
  uqsweep launch --help
"""


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in COMMANDS:
        run_command(COMMANDS[name], f"uqsweep {name}", rest)
    app = make_app("uqsweep")
    if name not in (*app.help_flags, *app.version_flags):
        fail(f"There is no command {name!r}. {errors.suggest(name, COMMANDS)}", 2)
    app.help = _OVERVIEW
    for place, command in enumerate(COMMANDS.values()):
        app.command(command, sort_key=place)
    app([name])
