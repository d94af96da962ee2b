"""The folder of several targets: a list of them, and beside it a sweep's or a model's folder for each."""

import json
import re
import unicodedata
import zlib
from collections.abc import Sequence
from pathlib import Path

from sweep.common.errors import InputError, first_line
from sweep.common.files import replace_file
from sweep.common.own_files import DESCRIPTION, LEDGER, TARGETS

_UNSAFE = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]|^[. ]|[. ]$')
_LONGEST_NAME = 50


def folder_names(targets: Sequence[str]) -> dict[str, str]:
    """A target's own name, where that is safe on any file system. Any other is cleaned and made unique."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    taken = [folded(name) for name in (*targets, TARGETS, LEDGER, DESCRIPTION)]
    names = {}
    for target in targets:
        cleaned = _UNSAFE.sub("_", target[:_LONGEST_NAME])
        is_safe = cleaned == target and taken.count(folded(target)) == 1
        names[target] = target if is_safe else f"{cleaned}-{zlib.crc32(target.encode()):08x}"
    return names


def target_folders(folder: Path) -> dict[str, Path]:
    """By target. Empty unless `folder` is of several."""
    if not (folder / TARGETS).is_file():
        return {}
    try:
        targets = json.loads((folder / TARGETS).read_bytes())["targets"]
        return {target: folder / name for target, name in folder_names(targets).items()}
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{folder / TARGETS} is damaged ({first_line(error)}). Delete it, and run its command again."
        ) from None


def why_not_for_targets(folder: Path, targets: Sequence[str]) -> str | None:
    if folder.exists() and not folder.is_dir():
        return f"{folder} is a file, not a folder"
    if (folder / LEDGER).exists() or (folder / DESCRIPTION).exists():
        return f"{folder} holds a sweep or a model of one target"
    listed = target_folders(folder)
    if listed and listed.keys() != set(targets):
        return f"{folder} holds the targets {', '.join(map(repr, listed))}"
    return None


def list_targets(folder: Path, targets: Sequence[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    replace_file(folder / TARGETS, json.dumps({"format": 1, "targets": list(targets)}, indent=2) + "\n")
