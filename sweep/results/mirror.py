"""--storage: keeping a copy of the sweep's folder there as it grows, and resuming from it."""

import contextlib
import filecmp
import itertools
import os
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from urllib.request import url2pathname

from pyarrow import ArrowException, fs

from sweep.common.errors import InputError, SweepError
from sweep.common.files import replace_file
from sweep.common.own_files import LEDGER
from sweep.common.storage import absolute, cause_of, displayed
from sweep.planning.plan import Plan
from sweep.results.folder import (
    check_writable,
    default_name,
    defaults_of,
    load_methods,
    locked,
    other_settings,
)
from sweep.results.ledger import Ledger
from sweep.results.snapshot import Version, parsed, snapshot, versions, whole_lines
from sweep.results.stored_copy import StoredCopy

_PAUSE_SECONDS = 1.0
_RETRY_SECONDS = 5.0
# Before each attempt at the last copy.
_LAST_PAUSES = (0.0, 2.0, 10.0)
_STALL_SECONDS = 60.0
_INTERRUPTED_SECONDS = 5.0
_SNAPSHOT_ATTEMPTS = 20
# Holds a download until it is whole.
_FETCHED = ".uqsweep-fetched"


class Mirror:
    """Copies from a thread of its own, so that a slow or failing store never holds up a trial."""

    def __init__(self, plan: Plan, folder: Path, storage: str, warn: Callable[[str], None]) -> None:
        self._plan, self._folder, self._storage, self._warn = plan, folder, storage, warn
        named = Path(os.path.normpath(folder.absolute())).name
        self._stem = default_name(plan.title) if plan.options.out is None else named
        self._thread = threading.Thread(target=self._work, name="uqsweep-storage", daemon=True)
        self._closing, self._abandoned = threading.Event(), threading.Event()
        self._last_progress = time.monotonic()
        self._sent: dict[str, Version] = {}
        self._sent_lines = b""
        self._problem: str | None = None
        self._is_complete = False
        # Why earlier names in the storage were passed over.
        self.notes: list[str] = []
        with self._refusing("read"):
            self._system, root = fs.FileSystem.from_uri(storage)
            self._root = root.rstrip("/")
            self._name = self._choose_name(whole_lines(folder))
            self.is_ahead = len(self._copy.ledger_lines()) > len(whole_lines(folder))

    @property
    def place(self) -> str:
        return self._place_of(self._name)

    @property
    def _copy(self) -> StoredCopy:
        return self._copy_at(self._name)

    def _place_of(self, name: str) -> str:
        storage = self._root if self._system.type_name == "local" else displayed(self._storage)
        return f"{storage.rstrip('/')}/sweeps/{name}"

    def _copy_at(self, name: str) -> StoredCopy:
        return StoredCopy(self._system, f"{self._root}/sweeps/{name}", self._note_progress)

    def _note_progress(self) -> None:
        self._last_progress = time.monotonic()
        if self._abandoned.is_set():
            raise SweepError("the sweep has ended")

    @contextlib.contextmanager
    def _refusing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (OSError, ArrowException, ImportError) as error:
            raise InputError(
                f"Cannot {verb} --storage {displayed(self._storage)}: {cause_of(error, self._storage)}. "
                "Give a folder or URI that you may read and write."
            ) from None

    def _names(self) -> Iterator[str]:
        # Not `-2`, which may be the name of another --out.
        return (self._stem if n == 1 else f"{self._stem}~{n}" for n in itertools.count(1))

    def _choose_name(self, ours: bytes) -> str:
        """The first place that holds this sweep, or nothing. No other history is ever overwritten."""
        for name in self._names():
            copy = self._copy_at(name)
            theirs = copy.ledger_lines()
            if not theirs:
                reason = None if copy.is_vacant() else "other files"
            elif ours.startswith(theirs):
                reason = None
            elif theirs.startswith(ours):
                reason = self._why_not_resumable(theirs)
            else:
                reason = f"a sweep with another history than {self._folder}"
            if reason is None:
                return name
            self.notes.append(f"{self._place_of(name)} is left alone: it holds {reason}.")
        raise AssertionError

    def _why_not_resumable(self, lines: bytes) -> str | None:
        with tempfile.TemporaryDirectory(prefix="uqsweep-") as scratch:
            try:
                ledger = parsed(lines, Path(scratch))
            except InputError:
                return "a ledger that is damaged, or from a newer uqsweep"
        differences = other_settings(ledger, self._plan)
        return f"a sweep with other settings ({'; '.join(differences)})" if differences else None

    def stored_defaults(self) -> dict[str, Any]:
        """Those of the sweep in the copy."""
        with self._refusing("read"), tempfile.TemporaryDirectory(prefix="uqsweep-") as scratch:
            return defaults_of(parsed(self._copy.ledger_lines(), Path(scratch)), self._plan)

    def prepare(self) -> None:
        """Refuse a store that takes no files, and bring the folder up to a copy that is ahead of it."""
        with self._refusing("write to"):
            self._copy.check_writable()
        if not (self.is_ahead or self._folder.exists()):
            return
        with locked(self._folder), self._refusing("resume from"):
            ours, theirs = whole_lines(self._folder), self._copy.ledger_lines()
            if theirs != ours and theirs.startswith(ours):
                self._restore(theirs)

    def _restore(self, lines: bytes) -> None:
        folder, fetched = self._folder, self._folder / _FETCHED
        shutil.rmtree(fetched, ignore_errors=True)
        fetched.mkdir()
        try:
            ledger = parsed(lines, fetched)
            load_methods(ledger)
            in_place = self._copy.fetch(lines, ledger, fetched)
            if self._copy.ledger_lines() != lines:
                raise InputError(
                    f"Another sweep is writing to {self.place}. Wait for it to end, or give another --out."
                )
            ours = versions(folder, Ledger.read(folder)) if (folder / LEDGER).exists() else {}
            taken = [
                name
                for name in sorted(in_place.keys() - ours.keys())
                if (folder / name).exists() and not filecmp.cmp(folder / name, fetched / name, shallow=False)
            ]
            if taken:
                raise InputError(
                    f"{folder} holds a {taken[0]} that no sweep's ledger accounts for, and resuming from "
                    f"{self.place} would overwrite it. Move it, or give another --out."
                )
            # The ledger goes last, so that it never names a model that is not here.
            for name in ours.keys() - in_place.keys():
                (folder / name).unlink()
            for name in in_place:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (fetched / name).replace(folder / name)
            replace_file(folder / LEDGER, lines)
        finally:
            shutil.rmtree(fetched, ignore_errors=True)
        self._sent = {
            name: version for name, version in versions(folder, ledger).items() if in_place.get(name)
        }

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Copy while the block runs, and once more after it."""
        self._thread.start()
        try:
            yield
        except BaseException:
            self._close(is_interrupted=True)
            if self.failure:
                self._warn(self.failure)
            raise
        self._close(is_interrupted=False)

    @property
    def failure(self) -> str | None:
        if self._is_complete:
            return None
        return (
            f"The copy in {self.place} is behind: {self._problem or 'the storage is too slow to answer'}. "
            f"The latest results are only in {self._folder.absolute()}. "
            "Run the same command again on this machine to copy them."
        )

    def _close(self, is_interrupted: bool) -> None:
        self._closing.set()
        self._last_progress = time.monotonic()
        try:
            if is_interrupted:
                self._thread.join(_INTERRUPTED_SECONDS)
                return
            while self._thread.is_alive() and time.monotonic() - self._last_progress < _STALL_SECONDS:
                self._thread.join(0.25)
        finally:
            self._abandoned.set()

    def _work(self) -> None:
        pause = _PAUSE_SECONDS
        while not self._closing.wait(pause):
            started = time.thread_time()
            succeeded = self._attempt()
            # A long ledger takes at most a tenth of the driver's processor.
            pause = max(_PAUSE_SECONDS if succeeded else _RETRY_SECONDS, 10 * (time.thread_time() - started))
        for pause in _LAST_PAUSES:
            if self._is_complete or self._abandoned.wait(pause):
                return
            self._is_complete = self._attempt()

    def _attempt(self) -> bool:
        try:
            self.copy_now()
        except Exception as error:
            cause = cause_of(error, self._storage)
            if self._problem is None and not self._closing.is_set():
                self._warn(f"Cannot copy to {self.place} for now, and the sweep goes on: {cause}.")
            self._problem = cause
            return False
        self._problem = None
        return True

    def copy_now(self) -> None:
        for _ in range(_SNAPSHOT_ATTEMPTS):
            with snapshot(self._folder, self._sent) as picture:
                if picture is None:
                    time.sleep(0.1)
                    continue
                if not picture.lines or (picture.lines, picture.files) == (self._sent_lines, self._sent):
                    return
                if not self._keep_place(picture.lines):
                    continue
                changed = [name for name, version in picture.files.items() if self._sent.get(name) != version]
                # Until the update is through, only the files that it leaves alone are known to be there.
                self._sent = {name: version for name, version in picture.files.items() if name not in changed}
                self._sent_lines = b""
                self._copy.update(picture, changed)
                self._sent, self._sent_lines = picture.files, picture.lines
                return
        raise SweepError("a model in the folder is missing, or is being replaced")

    def _keep_place(self, lines: bytes) -> bool:
        """False if the copy must begin anew. A store has no locks, so this is asked before every update."""
        theirs = self._copy.ledger_lines()
        if theirs and lines.startswith(theirs):
            return True
        if theirs:
            taken = self.place
            self._name = next(name for name in self._names() if self._copy_at(name).is_vacant())
            self._warn(f"Another sweep has written to {taken}, so this one is now kept in {self.place}.")
        self._copy.claim(lines)
        self._sent, self._sent_lines = {}, b""
        return False


def mirror_for(plan: Plan, folder: Path, warn: Callable[[str], None]) -> Mirror | None:
    """None without --storage, or when the folder lies in it already. This reads, and writes nothing."""
    if not plan.options.storage:
        return None
    storage = absolute(plan.options.storage)
    if "://" in storage and not storage.startswith("file://"):
        return Mirror(plan, folder, storage, warn)
    root = Path(url2pathname(urlsplit(storage).path) if "://" in storage else storage).resolve()
    if folder.resolve().is_relative_to(root):
        return None
    check_writable(root, "--storage")
    mirror = Mirror(plan, folder, str(root), warn)
    return None if Path(mirror.place).resolve() == folder.resolve() else mirror
