"""--storage: how a cache file reaches the other machines of a cluster."""

import getpass
import socket
import tempfile
import uuid
from pathlib import Path

import filelock
from pyarrow import ArrowException, fs

from sweep.common.errors import InputError, SweepError
from sweep.common.files import atomic_write
from sweep.common.storage import cause_of, displayed

NEEDS_STORAGE = "On several machines, images need --storage: a folder or URI that they share."


def _name(cached: Path) -> str:
    # The folder's name is a hash of all that decides the file.
    return f"{cached.parent.name}-{cached.name}"


def _remote(cached: Path, storage: str) -> tuple[fs.FileSystem, str]:
    system, root = fs.FileSystem.from_uri(storage)
    return system, f"{root.rstrip('/')}/uqsweep-images/{_name(cached)}"


def upload(cached: Path, storage: str) -> None:
    try:
        system, remote = _remote(cached, storage)
        if system.get_file_info(remote).size == cached.stat().st_size:
            return
        system.create_dir(remote.rpartition("/")[0])
        # An object store shows a file only when it is whole. A shared folder needs a rename for that.
        partial = f"{remote}.{uuid.uuid4().hex}" if system.type_name == "local" else remote
        fs.copy_files(
            str(cached), partial, source_filesystem=fs.LocalFileSystem(), destination_filesystem=system
        )
        if partial != remote:
            system.move(partial, remote)
    except (OSError, ArrowException) as error:
        raise InputError(
            f"Cannot copy the images to --storage {displayed(storage)}: {cause_of(error, storage)}. "
            "Give a folder or URI that you may write to."
        ) from None


def fetched(cached: Path, storage: str | None) -> Path:
    """This machine's copy. The first trial to ask downloads it, while the others wait."""
    node = socket.gethostname()
    if storage is None:
        raise SweepError(f"The node {node} cannot see {cached}. {NEEDS_STORAGE}")
    folder = Path(tempfile.gettempdir(), f"uqsweep-images-{getpass.getuser()}")
    local = folder / _name(cached)
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        # This fails if another user of the machine has made it.
        folder.chmod(0o700)
        with filelock.FileLock(f"{local}.lock"):
            if not local.exists():
                system, remote = _remote(cached, storage)
                with atomic_write(local) as partial:
                    fs.copy_files(remote, str(partial), source_filesystem=system)
    except (OSError, ArrowException) as error:
        raise SweepError(
            f"The node {node} cannot fetch the images from --storage {displayed(storage)}: "
            f"{cause_of(error, storage)}. Every node must be able to read it."
        ) from None
    return local
