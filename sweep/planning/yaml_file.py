"""Reading the YAML files of --config and --space."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events

from sweep.common.errors import InputError
from sweep.tables.text import existing_file, read_blocks

MOST_CHARACTERS = 1_000_000
MOST_DEPTH = 20
_SPACING = re.compile("^[- \u00a0]+|:[ \u00a0]+", re.MULTILINE)


@dataclass
class _Node:
    anchor: str | None
    characters: int = 1
    depth: int = 0


def _check_expanded_size(text: str) -> None:
    """From the parser's events, because building the values is what takes the time and the stack."""
    unclosed = [_Node(None)]
    anchored: dict[str, _Node] = {}
    for event in YAML(typ="safe").parse(text):
        node = _Node(None, 0)
        if isinstance(event, events.CollectionStartEvent):
            unclosed.append(_Node(event.anchor))
        elif isinstance(event, events.CollectionEndEvent):
            node = unclosed.pop()
        elif isinstance(event, events.ScalarEvent):
            node = _Node(event.anchor, 1 + len(event.value))
        elif isinstance(event, events.AliasEvent):
            if any(outer.anchor == event.anchor for outer in unclosed):
                raise ValueError(f"*{event.anchor} stands inside itself")
            node = anchored.get(event.anchor, node)
        if node.anchor:
            anchored[node.anchor] = node
        parent = unclosed[-1]
        parent.characters += node.characters
        parent.depth = max(parent.depth, node.depth + 1)
        if len(unclosed) + node.depth > MOST_DEPTH + 1:
            raise ValueError(f"it is nested deeper than the limit of {MOST_DEPTH} levels")
        if parent.characters > MOST_CHARACTERS:
            raise ValueError(f"its aliases expand past the limit of {MOST_CHARACTERS:,} characters")


def read_mapping(path: str | Path, flag: str) -> dict[Any, Any]:
    text = ""
    for block in read_blocks(existing_file(path)):
        text += block
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"{flag} {path} is longer than the limit of {MOST_CHARACTERS:,} characters.")
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = _SPACING.sub(lambda found: found[0].replace("\u00a0", " "), text)
    try:
        _check_expanded_size(text)
        content = YAML(typ="safe").load(text)
    # The loader lets Python's own errors through, as for `!!bool maybe` or a mapping as a key.
    except (YAMLError, ValueError, TypeError, LookupError, AssertionError, AttributeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 1}" if mark else ""
        problem = " ".join((getattr(error, "problem", None) or str(error)).split())
        raise InputError(f"{flag} {path} is not valid YAML{where}: {problem}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{flag} {path} must hold lines of the form `name: value`.")
    return content
