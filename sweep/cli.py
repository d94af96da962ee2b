"""The `uqsweep` script."""

import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from sweep.common.version import __version__

_HELP_FLAGS = {"--help", "-h"}
COMMANDS = {
    "launch": "Tune methods on a table or on images, and compare them.",
    "predict": "Add a saved model's predictions to a table.",
    "score": "Every metric for anyone's Gaussian predictions or intervals.",
    "report": "Rebuild a sweep's report.html, and print its leaderboard.",
    "spaces": "The methods, and each one's hyperparameters.",
}


def help_file(command: str) -> Path:
    """docs/write_reference.py writes it from the code. Building the parser would take most of a second."""
    return Path(__file__).with_name("commands") / f"{command}.txt"


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name == "--version":
        print(__version__)
    elif name in _HELP_FLAGS:
        print("Usage: uqsweep COMMAND [FLAGS]\n")
        print(*(f"  {command:9}{job}" for command, job in COMMANDS.items()), sep="\n")
    elif name in COMMANDS and _HELP_FLAGS.intersection(rest):
        print(help_file(name).read_text(encoding="utf-8"), end="")
        sys.exit(0)
    else:
        from sweep.commands.running import fail, run_command
        from sweep.common.errors import suggest

        if name not in COMMANDS:
            fail(f"There is no command {name!r}. {suggest(name, COMMANDS)}", 2)
        run_command(getattr(importlib.import_module(f"sweep.commands.{name}"), name), name, rest)
