"""What every command shares: flag parsing, one message for each error, and the exit status."""

import atexit
import gc
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter
from pydantic import ValidationError

from sweep.commands.help_page import TwoColumns
from sweep.common.errors import SweepError, invalid_option
from sweep.common.uris import redact
from sweep.common.version import __version__


def fail(message: object, status: int) -> NoReturn:
    print(f"error: {redact(str(message))}", file=sys.stderr)
    sys.exit(status)


def _default_text(value: object) -> str | None:
    """A switch, a list and None have no default worth showing."""
    return str(value) if type(value) in (int, float, str) else None


def make_app(program: str, command: Callable[..., int | None] | None = None) -> App:
    """The parser of `command`, which users start by typing `program`."""
    app = App(
        name=program,
        version=__version__,
        default_command=command,
        help_format="plaintext",
        help_formatter=TwoColumns(),
        default_parameter=Parameter(
            negative=(), json_list=False, json_dict=False, show_default=_default_text
        ),
    )
    if command:
        app["--help"].show = app["--version"].show = False
    return app


def run_command(
    command: Callable[..., int | None], program: str, arguments: Sequence[str] | None = None
) -> NoReturn:
    _collect_seldom()
    app = make_app(program, command)
    try:
        function, bound, _ = app.parse_args(arguments, exit_on_error=False, print_error=False)
        status = function(*bound.args, **bound.kwargs)
    except CycloptsError as error:
        if isinstance(error.__cause__, ValidationError):
            fail(invalid_option(error.__cause__), 2)
        fail(f"{' '.join(str(error).split())} See `{program} --help`.", 2)
    except SweepError as error:
        fail(error, error.exit_status)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
    sys.exit(status or 0)


def _collect_seldom() -> None:
    """In a process of our own. Collections take a quarter of the imports' time, and a second at exit."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
