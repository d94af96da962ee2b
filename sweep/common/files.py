"""Local paths, and writing so that a crash leaves the old file or the new one, never a part."""

import contextlib
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from sweep.common.errors import InputError
from sweep.common.uris import is_uri

# Most file systems take 255 bytes in a name.
_LONGEST_NAME = 255
_KEPT_LETTERS = 56


def local_path(given: str | os.PathLike[str]) -> Path:
    """The path that a user gave, with `~` expanded. Every such path enters here."""
    text = os.fspath(given)
    if is_uri(text):
        raise InputError(f"{text} is a URI. Give a path on this machine, and copy the files yourself.")
    path = Path(os.path.expanduser(text))  # noqa: PTH111  Path's own raises for an unknown user.
    if "\0" in text or any(len(os.fsencode(name)) > _LONGEST_NAME for name in path.parts):
        raise InputError(f"{text!r} cannot be a path: a name in it is too long, or is not text.")
    return path


def path_text(path: Path) -> str:
    """The text from which `local_path` gives it back. It is absolute only if it would pass for a home."""
    return str(path.absolute() if str(path).startswith("~") else path)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_standard_output(path: Path) -> bool:
    try:
        return os.path.samestat(path.stat(), os.fstat(1))
    except OSError:
        return False


def _is_stream(path: Path) -> bool:
    """A pipe, a device, or a file that the shell has opened for us."""
    if not path.exists() or path.is_dir():
        return False
    is_descriptor = path.parent in (Path("/dev"), Path("/dev/fd"), Path("/proc/self/fd"))
    return not path.is_file() or is_descriptor or is_standard_output(path)


def _withdrawn(target: Path) -> Path:
    return target.with_name(f".withdrawn-{target.name[-_KEPT_LETTERS:]}")


def withdraw(path: Path) -> None:
    """Hide a file that is out of date. The one that is next written in its place still gets its mode."""
    target = Path(os.path.realpath(path))
    if target.is_file():
        target.replace(_withdrawn(target))


def _take_place_of(new: Path, target: Path) -> None:
    earlier = _withdrawn(target) if _withdrawn(target).exists() else target
    with contextlib.suppress(FileNotFoundError):
        old = earlier.stat()
        # Only its members may give a file to a group, and some file systems have no modes.
        with contextlib.suppress(OSError):
            shutil.chown(new, group=old.st_gid)
        with contextlib.suppress(OSError):
            new.chmod(stat.S_IMODE(old.st_mode))
    new.replace(target)
    _withdrawn(target).unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A file to write, with the same suffix, which takes the place of `path` only once it is whole.

    A replaced file keeps its mode. A link, a pipe or a device is written through.
    """
    name = f".partial-{os.getpid()}-{path.name[-_KEPT_LETTERS:]}"
    if _is_stream(path):
        with tempfile.TemporaryDirectory(prefix="uqsweep-") as scratch:
            yield Path(scratch, name)
            with Path(scratch, name).open("rb") as whole, path.open("ab") as stream:
                shutil.copyfileobj(whole, stream)
        return
    target = Path(os.path.realpath(path))
    partial = target.with_name(name)
    try:
        partial.unlink(missing_ok=True)
        # The old file may be private.
        partial.touch(0o600 if target.exists() or _withdrawn(target).exists() else 0o666, exist_ok=False)
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        _take_place_of(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def replace_file(path: Path, content: str | bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with atomic_write(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def move_files(staged: Path, folder: Path) -> None:
    """Empty `staged` into `folder`, whose other files stay. After a crash, calling it again finishes it."""
    folder.mkdir(exist_ok=True)
    for file in sorted(staged.iterdir()):
        target = folder / file.name
        if folder.is_symlink() or target.is_symlink():
            replace_file(target, file.read_bytes())
        else:
            _take_place_of(file, target)
        # Renaming a hard link onto its twin does nothing.
        file.unlink(missing_ok=True)
    staged.rmdir()
