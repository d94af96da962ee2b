"""Ctrl-C and SIGTERM, which Slurm and Kubernetes send, both interrupt a sweep."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

_ORDERLY_STOP_SECONDS = 12


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    earlier = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, old in earlier.items():
            signal.signal(number, signal.SIG_DFL if old is None else old)


def interrupting_signals() -> contextlib.AbstractContextManager[None]:
    return _handled_by(signal.default_int_handler)


@contextlib.contextmanager
def deferred_signals(stop: Callable[[BaseException], None]) -> Iterator[None]:
    """The first signal calls `stop`, which asks for an orderly end, and a second one forces it."""
    asked = False

    def handler(number: int, frame: Any) -> None:
        nonlocal asked
        if asked:
            raise KeyboardInterrupt
        asked = True
        stop(KeyboardInterrupt())

    with _handled_by(handler):
        yield


@contextlib.contextmanager
def children_deaf_to_sigterm() -> Iterator[None]:
    """Processes that this thread starts here inherit a blocked SIGTERM, and leave the stop to the driver.

    Slurm and systemd signal every process of a job. A dying Ray would take the driver with it, at status 1.
    """
    if sys.platform == "win32":
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def hear_sigterm() -> None:
    """For a trial's thread: data loaders and process pools end their own children with SIGTERM."""
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})


@contextlib.contextmanager
def exit_if_stuck_after_signal(message: str) -> Iterator[None]:
    """For the command line: a signal always ends the process within seconds, with `message` and status 130.

    When a joined cluster gets the signal too, calls into Ray block for a minute, and Python's handlers
    cannot run. The ledger is safe at any moment, and the janitor clears up after Ray.
    """
    receiver, sender = os.pipe()
    os.set_blocking(sender, False)
    earlier, unwound = signal.set_wakeup_fd(sender, warn_on_full_buffer=False), threading.Event()

    def watch() -> None:
        with os.fdopen(receiver, "rb", buffering=0) as numbers:
            received = (byte[0] for byte in iter(lambda: numbers.read(1), b""))
            if not any(number in (signal.SIGINT, signal.SIGTERM) for number in received):
                return
            time.sleep(_ORDERLY_STOP_SECONDS)
        if not unwound.is_set():
            # Rich hides the cursor while its bar is live.
            show_cursor = "\x1b[?25h\n" if os.isatty(2) else ""
            os.write(2, f"{show_cursor}{message}\n".encode())
        os._exit(130)

    threading.Thread(target=watch, name="uqsweep-signals", daemon=True).start()
    try:
        yield
    finally:
        unwound.set()
        signal.set_wakeup_fd(earlier)
        os.close(sender)
