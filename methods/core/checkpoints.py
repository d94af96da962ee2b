"""Checkpoints of a long trial, taken by the clock.

A trial resumes by running each unfinished fold's `fit` again from its first line. A stage that had ended is
skipped, and leaves the state that it left then. The one that was running goes on from its step. So a method
needs no code for it, as long as all that a stage changes is in its `state_dict` or in `Stage.own_state`.
"""

import contextlib
import json
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

# JSON values, tensors and NumPy arrays, in dictionaries and lists.
Snapshot = dict[str, Any]

# A large model waits longer than it was told to, so that it spends at most this share of its time on saving.
_MOST_SAVING_SHARE = 0.05


def _encode(snapshot: Snapshot) -> bytes:
    """A safetensors file, in which one tensor holds the JSON of all that is no tensor."""
    tensors: dict[str, Tensor] = {}

    def set_aside(value: Tensor | np.ndarray) -> dict[str, str]:
        name = str(len(tensors))
        if isinstance(value, Tensor):
            tensors[name] = value.detach().cpu().clone(memory_format=torch.contiguous_format)
            return {"__tensor__": name}
        tensors[name] = torch.from_numpy(np.array(value, order="C"))
        return {"__array__": name}

    text = json.dumps(snapshot, default=set_aside).encode()
    return safetensors.torch.save(tensors | {"json": torch.frombuffer(bytearray(text), dtype=torch.uint8)})


def _decode(stored: bytes) -> Snapshot:
    tensors = safetensors.torch.load(stored)

    def put_back(item: dict[str, Any]) -> Any:
        if "__array__" in item:
            return tensors[item["__array__"]].numpy()
        return tensors[item["__tensor__"]] if "__tensor__" in item else item

    return json.loads(tensors["json"].numpy().tobytes(), object_hook=put_back)


def restore_generator(generator: torch.Generator, state: Tensor) -> None:
    """A trial that moves between a CPU and a GPU keeps its weights, and draws other numbers."""
    if generator.get_state().shape == state.shape:
        generator.set_state(state)


def global_generator(device: torch.device) -> torch.Generator:
    """Where dropout, augmentation and other libraries draw from on `device`."""
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index or 0]
    return torch.default_generator


class Checkpoints:
    """One trial's progress.

    Args:
        interval: Seconds between checkpoints. By default there are none.
        write: Takes each checkpoint away, to where it outlives this process.
        last: What `write` was last given in an earlier attempt at this trial.
    """

    def __init__(
        self,
        interval: float = math.inf,
        write: Callable[[bytes], None] = lambda _: None,
        last: bytes | None = None,
    ) -> None:
        self.interval, self._write = interval, write
        earlier: Snapshot = {"finished": {}, "running": {}, "seconds": 0.0}
        # A damaged checkpoint costs only the time that it would have saved.
        with contextlib.suppress(safetensors.SafetensorError, ValueError):
            earlier |= _decode(last) if last else {}
        self.resumed = bool(earlier["finished"] or earlier["running"])
        self.finished_folds = {int(fold): result for fold, result in earlier["finished"].items()}
        self._folds = {
            int(fold): FoldCheckpoints(self, stages) for fold, stages in earlier["running"].items()
        }
        self._seconds, self._share, self._since = earlier["seconds"], 1.0, time.monotonic()
        self._due = self._since + interval

    @property
    def seconds(self) -> float:
        """The trial's share of the time so far, with that of earlier attempts."""
        return self._seconds + (time.monotonic() - self._since) * self._share

    def take_share(self, share: float) -> None:
        """From now on, this much of the time is this trial's, and the rest its cohort's other trials'."""
        if share != self._share:
            self._seconds, self._share, self._since = self.seconds, share, time.monotonic()

    def begin_fold(self, fold: int) -> "FoldCheckpoints":
        """For a `fit` that starts now, and replays what any earlier one had done."""
        self._folds[fold] = FoldCheckpoints(self, self._folds[fold].ended() if fold in self._folds else [])
        return self._folds[fold]

    def save_if_due(self) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        running = {fold: checkpoints.stages() for fold, checkpoints in self._folds.items()}
        saved = {"finished": self.finished_folds, "running": running, "seconds": self.seconds}
        self._write(_encode(saved))
        cost = time.monotonic() - started
        self._due = started + max(self.interval, cost / _MOST_SAVING_SHARE)

    def finish_fold(self, fold: int, result: Snapshot) -> None:
        self.finished_folds[fold] = result
        del self._folds[fold]


class FoldCheckpoints:
    """The stages of one `fit`."""

    def __init__(self, trial: Checkpoints, to_replay: list[Snapshot]) -> None:
        self._trial, self._to_replay = trial, to_replay
        self._finished: list[Snapshot] = []
        self._running: Callable[[], Snapshot] | None = None

    def ended(self) -> list[Snapshot]:
        """What is kept without asking a running stage."""
        return self._finished + self._to_replay

    def stages(self) -> list[Snapshot]:
        return [*self._finished, self._running()] if self._running else self.ended()

    def resume_stage(self) -> Snapshot | None:
        """What was last kept of the stage that begins now, if anything."""
        return self._to_replay[0] if self._to_replay else None

    def save_if_due(self, running_stage: Callable[[], Snapshot]) -> None:
        self._running = running_stage
        self._trial.save_if_due()

    def finish_stage(self, snapshot: Callable[[], Snapshot]) -> None:
        self._running, self._to_replay = None, self._to_replay[1:]
        if self._trial.interval < math.inf:
            self._finished.append(snapshot())
