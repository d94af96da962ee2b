"""Reading the YAML files of --config and --space."""

import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from sweep.common.errors import InputError
from sweep.tables.text import read_text

_SPACING = re.compile("^[- \u00a0]+|:[ \u00a0]+", re.MULTILINE)


def read_mapping(path: str | Path, flag: str) -> dict[Any, Any]:
    # Text copied from a web page has no-break spaces where YAML needs plain ones.
    text = _SPACING.sub(lambda found: found[0].replace("\u00a0", " "), read_text(path))
    try:
        content = YAML(typ="safe").load(text)
    except (YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error)
        problem = " ".join(problem.split())
        raise InputError(f"{flag} {path} is not valid YAML{where}: {problem}.") from None
    if not isinstance(content, dict):
        raise InputError(f"{flag} {path} must hold lines of the form `name: value`.")
    return content
