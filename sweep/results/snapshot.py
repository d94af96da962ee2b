"""The files that a sweep owns in its folder, and a picture of them that agrees with the ledger."""

import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from sweep.common.own_files import CHECKPOINTS, DESCRIPTION, LEDGER, TRIALS
from sweep.results.best_models import staging_folder
from sweep.results.ledger import Ledger
from sweep.results.ownership import owned_names

_SNAPSHOT = ".uqsweep-snapshot"

# Files are replaced, never edited, so a new content shows in the inode, the size or the time.
Version = tuple[int, int, int]


def _patterns(ledger: Ledger) -> list[str]:
    return [*owned_names(ledger), f"{CHECKPOINTS}/*-{'[0-9a-f]' * 16}.safetensors"]


def owned(names: Iterable[str], ledger: Ledger) -> list[str]:
    """Of these paths within a folder, those that this ledger's sweep wrote, the ledger itself apart."""
    patterns = _patterns(ledger)
    paths = {name: PurePosixPath("/", name) for name in names}
    return [
        name
        for name, path in paths.items()
        if not path.name.startswith(".") and any(path.match(f"/{pattern}") for pattern in patterns)
    ]


def versions(folder: Path, ledger: Ledger) -> dict[str, Version]:
    """The version of each file in `folder` that this ledger's sweep wrote."""
    found = {}
    for path in (path for pattern in _patterns(ledger) for path in folder.glob(pattern)):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and not path.name.startswith("."):
                status = path.stat()
                found[path.relative_to(folder).as_posix()] = status.st_ino, status.st_size, status.st_mtime_ns
    return found


def whole_lines(folder: Path) -> bytes:
    """The folder's ledger without a torn last line; empty if it has none."""
    content = (folder / LEDGER).read_bytes() if (folder / LEDGER).is_file() else b""
    return content[: content.rfind(b"\n") + 1]


def parsed(lines: bytes, scratch: Path) -> Ledger:
    (scratch / LEDGER).write_bytes(lines)
    return Ledger.read(scratch)


@dataclass(frozen=True)
class Snapshot:
    """`folder` holds the ledger, and each of `files` whose version was not known already."""

    folder: Path
    lines: bytes
    ledger: Ledger
    files: dict[str, Version]


def _hold(source: Path, held: Path) -> None:
    held.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), held)
    except OSError:
        shutil.copyfile(source, held)


def _results(files: dict[str, Version]) -> dict[str, Version]:
    """Without the files that change all the time, and need agree with no line of the ledger."""
    return {
        name: version
        for name, version in files.items()
        if name != TRIALS and not name.startswith(CHECKPOINTS)
    }


def _capture(folder: Path, scratch: Path, known: dict[str, Version]) -> Snapshot | None:
    """The driver is never made to wait. If it changes a result meanwhile, the picture is thrown away."""
    earlier = whole_lines(folder)
    ledger = parsed(earlier, scratch)
    files = versions(folder, ledger)
    # Read again after the files, so that none of them is ahead of the ledger.
    lines = whole_lines(folder)
    if lines != earlier:
        ledger = parsed(lines, scratch)
    for method, record in ledger.methods.items():
        if record.best and staging_folder(Ledger(folder), method, record.best.number).exists():
            return None
    if any(f"{method}/model/{DESCRIPTION}" not in files for method in ledger.ranking()):
        return None
    for name, version in files.items():
        if known.get(name) != version:
            _hold(folder / name, scratch / name)
    is_steady = _results(versions(folder, ledger)) == _results(files)
    return Snapshot(scratch, lines, ledger, files) if is_steady else None


@contextlib.contextmanager
def snapshot(folder: Path, known: dict[str, Version]) -> Iterator[Snapshot | None]:
    """The folder at one moment, held by hard links; None if the driver was replacing a model just then."""
    scratch = folder / _SNAPSHOT
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        picture = None
        with contextlib.suppress(FileNotFoundError):
            picture = _capture(folder, scratch, known)
        yield picture
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
