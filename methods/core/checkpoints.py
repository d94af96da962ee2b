"""Checkpoints of a long trial, taken by the clock.

A trial resumes by running `fit` again from its first line. Each stage that had ended is skipped, and leaves
the state that it left then. The stage that was running goes on from its step. So a method needs no code for
it, as long as all that a stage changes is in its `state_dict` or in `Stage.own_state`.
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
        self._interval, self._write = interval, write
        earlier: Snapshot = {"folds": [], "stages": [], "seconds": 0.0}
        # A damaged checkpoint costs only the time that it would have saved.
        with contextlib.suppress(safetensors.SafetensorError, ValueError):
            earlier = _decode(last) if last else earlier
        self.resumed = bool(earlier["folds"] or earlier["stages"])
        self.finished_folds: list[Snapshot] = earlier["folds"]
        self._to_replay: list[Snapshot] = earlier["stages"]
        self._finished_stages: list[Snapshot] = []
        self._began = time.monotonic() - earlier["seconds"]
        self._due = time.monotonic() + interval

    @property
    def seconds(self) -> float:
        """The trial's time so far, with that of earlier attempts."""
        return time.monotonic() - self._began

    def resume_stage(self) -> Snapshot | None:
        """Call this as each stage begins. It gives what was last kept of that stage, if anything."""
        return self._to_replay.pop(0) if self._to_replay else None

    def save_if_due(self, running_stage: Callable[[], Snapshot] | None = None) -> None:
        started = time.monotonic()
        if started < self._due:
            return
        stages = [*self._finished_stages, running_stage()] if running_stage else self._finished_stages
        self._write(_encode({"folds": self.finished_folds, "stages": stages, "seconds": self.seconds}))
        cost = time.monotonic() - started
        self._due = started + max(self._interval, cost / _MOST_SAVING_SHARE)

    def finish_stage(self, snapshot: Callable[[], Snapshot]) -> None:
        if self._interval < math.inf:
            self._finished_stages.append(snapshot())

    def finish_fold(self, result: Snapshot) -> None:
        self.finished_folds.append(result)
        self._finished_stages = []
