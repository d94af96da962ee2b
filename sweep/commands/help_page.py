"""The look of --help: two plain columns, the same in a terminal and in a pipe."""

import textwrap
from typing import TYPE_CHECKING

from cyclopts.help import HelpEntry, HelpPanel, PlainFormatter

if TYPE_CHECKING:
    from rich.console import Console, ConsoleOptions

_WIDEST_PAGE, _NARROWEST_PAGE = 100, 50


def label(entry: HelpEntry) -> str:
    """The argument as it is typed, such as `--target COL`."""
    return ", ".join(entry.display_labels_with_metavar)


def meaning(entry: HelpEntry) -> str:
    text = " ".join(entry.description.primary_renderable.plain.split())
    if entry.choices and not all(choice in text for choice in entry.choices):
        text += f" One of {', '.join(entry.choices)}."
    if entry.default:
        text += f" Default: {entry.default}."
    return text


class TwoColumns(PlainFormatter):
    """cyclopts' own formatters either draw boxes and pad every line, or align nothing."""

    def __call__(self, console: "Console", options: "ConsoleOptions", panel: HelpPanel) -> None:
        if not panel.entries:
            return
        width = max(_NARROWEST_PAGE, min(options.max_width, _WIDEST_PAGE))
        longest = max(len(label(entry)) for entry in panel.entries)
        console.out(f"{panel.title}:", style="bold", highlight=False)
        for entry in panel.entries:
            start = f"  {label(entry):{longest}}  "
            wrapper = textwrap.TextWrapper(
                width, start, " " * len(start), break_long_words=False, break_on_hyphens=False
            )
            console.out(wrapper.fill(meaning(entry)), highlight=False)
        console.line()
