"""Results go to standard output, and everything else to standard error. Users' text is never markup."""

import contextlib
import copy
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from sweep.common.uris import redact

# A file or a pipe has no width, so nothing is wrapped there.
_UNWRAPPED = 1000


def _console(stream: TextIO) -> Console:
    width = None if stream.isatty() else _UNWRAPPED
    return Console(file=stream, markup=False, highlight=False, emoji=False, width=width, force_jupyter=False)


def told_to_user(caught: Iterable[warnings.WarningMessage]) -> list[str]:
    """What a method wants its user told. Libraries' warnings are noise."""
    ours = (str(item.message) for item in caught if item.category.__name__ == "PredictionWarning")
    return list(dict.fromkeys(ours))


class Screen:
    """With `keep_stdout_clean`, as under --json, results go to standard error too."""

    def __init__(self, keep_stdout_clean: bool = False) -> None:
        self.notices = _console(sys.stderr)
        self.results = self.notices if keep_stdout_clean else _console(sys.stdout)
        self.subject, self._shows_results = "", True

    def about(self, name: str, shows_results: bool = False) -> "Screen":
        """For one of several sweeps that run at once. Each notice names it, and there is no live bar."""
        screen = copy.copy(self)
        screen.subject, screen._shows_results = f"{name}: ", shows_results
        return screen

    def show(self, text: str, style: str | None = None) -> None:
        if self._shows_results:
            self.results.print(redact(text), style=style, soft_wrap=True)

    def say(self, text: str) -> None:
        self.notices.print(redact(self.subject + text), soft_wrap=True)

    def warn(self, text: str) -> None:
        self.notices.print(f"warning: {redact(self.subject + text)}", style="yellow", soft_wrap=True)

    @contextlib.contextmanager
    def passing_on(self, notes: list[str]) -> Iterator[list[warnings.WarningMessage]]:
        """After the block, tell what a method warned of, and a table's `notes` as they then are."""
        with warnings.catch_warnings(record=True) as caught:
            yield caught
        for message in told_to_user(caught):
            self.warn(message)
        for note in notes:
            self.say(note)

    def table(
        self,
        header: Sequence[str],
        rows: Iterable[Sequence[object]],
        prose: Sequence[int] = (),
        optional: Sequence[str] = (),
    ) -> None:
        """The first column holds names, the `prose` columns wrap, and the others hold numbers.

        The `optional` columns are left out, in that order, until the table fits the terminal.
        """
        columns = dict(enumerate(zip(header, *([str(cell) for cell in row] for row in rows), strict=True)))
        for title in optional:
            if sum(max(map(len, cells)) + 2 for cells in columns.values()) - 2 > self.results.width:
                columns = {position: cells for position, cells in columns.items() if cells[0] != title}
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for position, cells in columns.items():
            is_number = position > 0 and position not in prose
            table.add_column(
                cells[0], justify="right" if is_number else "left", overflow="fold", no_wrap=position == 0
            )
        for row in zip(*(cells[1:] for cells in columns.values()), strict=True):
            table.add_row(*row)
        for line in self.results.render_lines(table, pad=False):
            self.show("".join(segment.text for segment in line).rstrip())
