"""The errors that users see as one message, without a traceback."""

import difflib
import warnings
from collections.abc import Iterable, Sequence

from pydantic import ValidationError

from sweep.common.uris import redact

_LONGEST_QUOTE = 200


class SweepError(Exception):
    """Something outside the user's input went wrong. The message gives the cause and the cure."""

    exit_status = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class InputError(SweepError, ValueError):
    """The user's input is wrong. The message gives the cause and the cure."""

    exit_status = 2


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(". ") or type(error).__name__


def one_line_cause(error: BaseException) -> str:
    """Of any error. Ours need no type's name before them."""
    kind = "" if isinstance(error, SweepError) else f"{type(error).__name__}: "
    return redact(kind + first_line(error))


def listed(names: Sequence[str], most: int = 8) -> str:
    """As "a, b and 3 more"."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def warn_of(notes: Iterable[str]) -> None:
    """What a command would print reaches a caller of the Python API as warnings."""
    for note in notes:
        warnings.warn(redact(note), stacklevel=3)


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or lists them when none is near."""
    by_lower_case = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {listed(list(by_lower_case.values()), 25)}."


def quoted(value: object) -> str:
    """A value that the user gave, cut to a length that a message can hold."""
    text = redact(repr(value))
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}…"


def first_complaint(error: ValidationError) -> str:
    return error.errors()[0]["msg"].removeprefix("Value error, ").rstrip(".")


def invalid_option(error: ValidationError, known: Iterable[str] = (), source: str = "") -> InputError:
    """The first of pydantic's complaints, in the user's terms.

    Args:
        error: From validating a model of flags.
        known: The flags' names, from which to suggest one for a misspelt name.
        source: Where the flag came from, such as " in sweep.yaml". Empty for the command line.
    """
    problem = error.errors()[0]
    name = str(problem["loc"][0])
    if problem["type"] == "extra_forbidden":
        return InputError(f"There is no option {name!r}{source}. {suggest(name, known)}")
    return InputError(
        f"--{name.replace('_', '-')}{source} cannot be {quoted(problem['input'])}. {first_complaint(error)}."
    )
