"""A sweep's folder in --storage, from which the sweep can resume whenever its writer dies.

An object store replaces one file atomically, and no more. So files that replace others first wait in
`.incoming/HASH`, named after the ledger that they belong to. Writing that ledger commits them, and they are
then moved into place. After a crash, `fetch` prefers those that the stored ledger has committed.
"""

import contextlib
import hashlib
import posixpath
import uuid
from collections.abc import Callable
from pathlib import Path

from pyarrow import NativeFile, fs

from sweep.common.files import atomic_write
from sweep.common.own_files import CHECKPOINTS, DESCRIPTION, LEDGER
from sweep.results.ledger import Ledger
from sweep.results.snapshot import Snapshot, owned

_INCOMING = ".incoming"
_OBJECT_STORES = ("s3", "gcs", "abfs")
_CHUNK_BYTES = 16 << 20


def _waiting_room(lines: bytes) -> str:
    return f"{_INCOMING}/{hashlib.sha256(lines).hexdigest()[:16]}"


class StoredCopy:
    """`on_progress` is called whenever the store has taken something."""

    def __init__(
        self, system: fs.FileSystem, root: str, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        self._system, self._root, self._on_progress = system, root, on_progress

    def names(self) -> set[str]:
        found = self._system.get_file_info(fs.FileSelector(self._root, allow_not_found=True, recursive=True))
        return {item.path.removeprefix(f"{self._root}/") for item in found if item.is_file}

    def ledger_lines(self) -> bytes:
        """Empty if it has no ledger."""
        try:
            with self._system.open_input_stream(f"{self._root}/{LEDGER}") as stream:
                content: bytes = stream.read()
        except (FileNotFoundError, NotADirectoryError):
            return b""
        return content[: content.rfind(b"\n") + 1]

    def is_vacant(self) -> bool:
        return not self._system.get_file_info(self._root).is_file and all(
            name.startswith(_INCOMING) for name in self.names()
        )

    def check_writable(self) -> None:
        name = f"{_INCOMING}/probe-{uuid.uuid4().hex}"
        self._write(name, b"")
        self._system.delete_file(f"{self._root}/{name}")

    def claim(self, lines: bytes) -> None:
        """The ledger's first line names no model, and shows other sweeps that the place is taken."""
        self._write(LEDGER, lines[: lines.index(b"\n") + 1])

    def update(self, snapshot: Snapshot, changed: list[str]) -> None:
        present, room = self.names(), _waiting_room(snapshot.lines)
        in_use = {name.partition("/")[0] for name in present}
        checkpoints = [name for name in changed if name.startswith(CHECKPOINTS)]
        # A description goes last, so that it never stands beside another model's weights.
        results = sorted(set(changed) - set(checkpoints), key=lambda name: (name.endswith(DESCRIPTION), name))
        replacements = [name for name in results if name.partition("/")[0] in in_use]
        for name in results:
            self._write(f"{room}/{name}" if name in replacements else name, snapshot.folder / name)
        self._write(LEDGER, snapshot.lines)

        for name in owned(present, snapshot.ledger):
            if name not in snapshot.files or (name in replacements and name.endswith(DESCRIPTION)):
                self._system.delete_file(f"{self._root}/{name}")
        for name in replacements:
            self._move(f"{room}/{name}", name)
        for name in checkpoints:
            self._write(name, snapshot.folder / name)
        # In an object store, a folder goes with its last file.
        with contextlib.suppress(FileNotFoundError):
            self._system.delete_dir(f"{self._root}/{_INCOMING}")

    def fetch(self, lines: bytes, ledger: Ledger, folder: Path) -> dict[str, bool]:
        """Download the files that go with this ledger. Returns whether each is in its place in the store."""
        present, room = self.names(), _waiting_room(lines)
        names = owned({name.removeprefix(f"{room}/") for name in present}, ledger)
        in_place = {name: f"{room}/{name}" not in present for name in names}
        for name in names:
            source = f"{self._root}/{name}" if in_place[name] else f"{self._root}/{room}/{name}"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with atomic_write(folder / name) as partial:
                fs.copy_files(
                    source,
                    str(partial.absolute()),
                    source_filesystem=self._system,
                    destination_filesystem=fs.LocalFileSystem(),
                )
        return in_place

    def _make_parent(self, name: str) -> None:
        if self._system.type_name not in _OBJECT_STORES:
            self._system.create_dir(posixpath.dirname(f"{self._root}/{name}"))

    def _move(self, source: str, name: str) -> None:
        self._make_parent(name)
        self._system.move(f"{self._root}/{source}", f"{self._root}/{name}")
        self._on_progress()

    def _write(self, name: str, content: Path | bytes) -> None:
        # An object store shows a file only when it is whole. A file system needs a rename for that.
        is_direct = self._system.type_name in _OBJECT_STORES
        partial = name if is_direct else f"{_INCOMING}/partial-{uuid.uuid4().hex}"
        self._make_parent(partial)
        with self._system.open_output_stream(f"{self._root}/{partial}", compression=None) as stream:
            if isinstance(content, bytes):
                stream.write(content)
            else:
                self._send(content, stream)
        if not is_direct:
            self._move(partial, name)

    def _send(self, source: Path, stream: NativeFile) -> None:
        with source.open("rb") as file:
            for chunk in iter(lambda: file.read(_CHUNK_BYTES), b""):
                stream.write(chunk)
                stream.flush()
                self._on_progress()
