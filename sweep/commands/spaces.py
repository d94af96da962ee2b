"""`uqsweep spaces`."""

import json
from typing import Annotated

from sweep.commands.shared_flags import AsJson
from sweep.common.flags import MAIN, flag


def spaces(
    method: Annotated[str | None, flag(MAIN)] = None,
    /,
    *,
    as_json: AsJson = False,
    plugin: Annotated[list[str] | None, flag(MAIN, "FILE")] = None,
) -> None:
    """List the methods, or one method's hyperparameters.

    Each hyperparameter has its range, default, meaning and source. For example:
      uqsweep spaces
      uqsweep spaces bnn_vi

    Args:
        method: The method to show. Default: list them all.
        plugin: A Python file or module with your own methods. Repeatable.
    """
    from sweep.common.catalog import find_method, hiding_notices, methods_under
    from sweep.common.plugins import load_plugins
    from sweep.views.terminal.screen import Screen

    plugins = plugin or []
    load_plugins(plugins)
    entries = [find_method(method, plugins)] if method else list(methods_under(plugins).values())
    screen = Screen()
    for notice in hiding_notices(entries):
        screen.say(notice)
    if as_json:
        described = {
            entry.name: {name: item.to_json() for name, item in entry.config.hyperparameters().items()}
            for entry in entries
        }
        print(json.dumps(described, indent=2))
    elif method:
        screen.show(f"{entries[0].name}: {entries[0].summary}\n")
        rows = [
            [name, item.search if item.searched else "no", item.default, item.meaning, item.source]
            for name, item in entries[0].config.hyperparameters().items()
        ]
        screen.table(["name", "searched", "default", "meaning", "source"], rows, prose=(1, 3, 4))
    else:
        rows = [[entry.name, entry.family, entry.summary] for entry in entries]
        screen.table(["method", "family", "what it is"], rows, prose=(1, 2))
        screen.show("\n`uqsweep spaces METHOD` shows a method's hyperparameters.")
