"""The ledger: one JSON line for each event of a sweep. Every other result is derived from it."""

import json
import os
import threading
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from methods.core.metrics import as_loss
from search_spaces.catalog import entry_of
from sweep.common.catalog import config_of_format_1, was_plug_in_of_format_1
from sweep.common.errors import InputError
from sweep.common.own_files import LEDGER, REFIT
from sweep.common.uris import redact
from sweep.results.migration import FORMAT_1_DEFAULTS

FORMAT = 2
STACK = "stack"
STATES = ("complete", "pruned", "failed")
# The sets of scores that a model may have. `test_raw` is of the test rows, before any calibration.
SCORED = ("val", "test", "test_raw", "ood")

Metrics = dict[str, float | None]


def raw_scores(scores: dict[str, Any]) -> Metrics | None:
    """Format 1 stored none, and calibrated only under --conformal."""
    return scores.get("test_raw") or scores.get("before_conformal", scores).get("test")


def flat_scores(scores: dict[str, Any]) -> Metrics:
    """Metrics by split, as `test_crps` and so on."""
    return {f"{split}_{key}": value for split in SCORED for key, value in (scores.get(split) or {}).items()}


def stack_weights(config: dict[str, Any]) -> dict[str, str]:
    """From a stack trial's config: each member's weight, as it is written there."""
    return dict(part.rsplit(" ", 1) for part in config["weights"].split(", "))


@dataclass
class Trial:
    method: str
    number: int
    seed: int
    config: dict[str, Any]
    started: float
    state: str = "running"
    ended: float = 0.0
    val: Metrics = field(default_factory=dict)
    error: str | None = None
    epochs: int = 0
    seconds: float = 0.0
    node: str = ""
    process: int = 0
    device: str = ""
    curves: dict[str, list[tuple[int, float]]] = field(default_factory=dict)
    checkpoints: dict[str, float] = field(default_factory=dict)
    run_id: str | None = None
    # The ledger's, when the trial began.
    format: int = FORMAT

    def loss(self, metric: str) -> float:
        value = self.val[metric]
        assert value is not None
        return as_loss(metric, value)


@dataclass
class MethodRecord:
    settings: dict[str, Any]
    space: dict[str, dict[str, Any]]
    is_plug_in: bool = False
    trials: dict[int, Trial] = field(default_factory=dict)
    # In the order in which they ended.
    finished: list[Trial] = field(default_factory=list)
    best: Trial | None = None
    # The last trial that was scored on held-out rows, and its metrics by split.
    scored_trial: int | None = None
    scores: dict[str, Any] = field(default_factory=dict)
    abstain_above: float | None = None
    # These describe the best trial, and are dropped when another takes its place.
    model_uri: str | None = None
    # By permutation: how far each feature moves the mean and the std.
    importance: dict[str, dict[str, float]] | None = None
    # Ledgers that do not say hold permutation importances.
    importance_by: str = "permutation"
    retrained: list[dict[str, Any]] = field(default_factory=list)

    @property
    def is_scored(self) -> bool:
        return self.best is not None and self.scored_trial == self.best.number

    @property
    def spans_releases(self) -> bool:
        return len({trial.format for trial in self.finished}) > 1

    @property
    def seconds(self) -> float:
        return sum(trial.seconds for trial in self.finished)


class Ledger:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.id = self.title = ""
        self.settings: dict[str, Any] = {}
        self.format = FORMAT
        # The defaults that the sweep began under, where they are not today's.
        self.defaults: dict[str, Any] = {}
        self.data: dict[str, Any] = {}
        self.methods: dict[str, MethodRecord] = {}
        # What the last launch added to the settings: it shapes the report, not the trials.
        self.launch: dict[str, Any] = {}
        # The default number of trials, if a large cluster has raised it.
        self.grown_budget = 0
        # Of a --time-budget that is for the whole command.
        self.spent_seconds = 0.0
        # What went wrong after the last launch's search, by method.
        self.errors: dict[str, str] = {}
        # In order. refit/ holds the last that has scores.
        self.refits: list[dict[str, Any]] = []
        self.events = 0
        self.closed = False
        self._whole_bytes = 0
        self._writing = threading.Lock()

    @property
    def metric(self) -> str:
        return self.settings["metric"][0]

    @property
    def has_results(self) -> bool:
        return any(record.finished for record in self.methods.values())

    @classmethod
    def read(cls, folder: Path) -> Self:
        ledger, path = cls(folder), folder / LEDGER
        if not path.is_file():
            raise InputError(f"{folder} is not a sweep's folder: it has no {LEDGER}.")
        # What follows the last newline was torn by a crash, and never took effect.
        *lines, _ = path.read_bytes().split(b"\n")
        for number, line in enumerate(lines, start=1):
            try:
                ledger._apply(json.loads(line))
            except InputError:
                raise
            except (ValueError, KeyError, TypeError, AttributeError):
                raise InputError(
                    f"Line {number} of {path} is damaged. Restore the file, or start a new folder."
                ) from None
            ledger._whole_bytes += len(line) + 1
        return ledger

    @classmethod
    def open(cls, folder: Path) -> Self:
        """For writing, by the holder of the folder's lock."""
        (folder / LEDGER).touch()
        return cls.read(folder)

    def close(self) -> None:
        """Before the folder's lock is released: a thread that outlives the sweep must write no more."""
        with self._writing:
            self.closed = True

    def begin(self, title: str, settings: dict[str, Any], data: dict[str, Any]) -> None:
        self.append(
            "sweep", format=FORMAT, id=self.id or uuid.uuid4().hex, title=title, settings=settings, data=data
        )

    def migrate(self) -> None:
        """Write down an earlier format's defaults. Its own release then knows to leave the folder alone."""
        if self.format < FORMAT:
            self.append("sweep", format=FORMAT, migrated_from=self.format, defaults=self.defaults)

    def append(self, event: str, **fields: Any) -> None:
        self.append_all([{"event": event, **fields}])

    def append_all(self, events: list[dict[str, Any]]) -> None:
        """With one wait for the disk."""
        lines = []
        for fields in events:
            hidden = {"error": redact(fields["error"])} if fields.get("error") else {}
            stamped = {"event": fields["event"], "time": round(time.time(), 3)} | fields | hidden
            lines.append(json.dumps(stamped, allow_nan=False).encode() + b"\n")
        if not lines:
            return
        with self._writing, (self.folder / LEDGER).open("r+b") as file:
            if self.closed:
                raise RuntimeError("the ledger is closed")
            # Overwrites a line that a crash or a full disk tore.
            file.seek(self._whole_bytes)
            file.truncate()
            file.writelines(lines)
            file.flush()
            os.fsync(file.fileno())
            for line in lines:
                self._whole_bytes += len(line)
                self._apply(json.loads(line))

    def method_of(self, name: str) -> str:
        """The method behind a study's label. Any other name is the method's own."""
        return self.methods[name].settings.get(f"method {name}", name)

    def hides_built_in(self, name: str) -> bool:
        """Whether a plug-in made this method's results, under a built-in's name."""
        return self.methods[name].is_plug_in and entry_of(self.method_of(name), is_plug_in=False) is not None

    def best_of(self, method: str) -> Trial:
        """Of a method that has a model."""
        best = self.methods[method].best
        assert best is not None
        return best

    def ranking(self) -> list[str]:
        """The methods that have a model, best first by their validation score."""
        losses = {name: record.best.loss(self.metric) for name, record in self.methods.items() if record.best}
        return sorted(losses, key=lambda name: (losses[name], name == STACK, name))

    def current_refit(self) -> dict[str, Any] | None:
        """The last refit, if it is of today's winner."""
        retrained = [item for name in self.ranking()[:1] for item in self.methods[name].retrained]
        return next((item for item in retrained if self.refits and item is self.refits[-1]), None)

    def predicts_with(self) -> str | None:
        """The model that the folder gives: "refit", or else the winner. Format 1 handed no refit over."""
        if (self.current_refit() or {}).get("handed_over"):
            return REFIT
        return next(iter(self.ranking()), None)

    def beats_best(self, method: str, number: int, val: Metrics) -> bool:
        """Ties go to the earlier trial, so the order in which trials end does not matter."""
        best, value = self.methods[method].best, val.get(self.metric)
        if value is None:
            return False
        return best is None or (as_loss(self.metric, value), number) < (best.loss(self.metric), best.number)

    def _apply_sweep(self, fields: dict[str, Any]) -> None:
        self.format = fields["format"]
        if self.format > FORMAT:
            raise InputError(f"{self.folder} was written by a newer uqsweep. Upgrade uqsweep to open it.")
        if "migrated_from" in fields:
            self.defaults = self.defaults | fields["defaults"]
            return
        self.id, self.title, self.settings, self.data = (
            fields[key] for key in ("id", "title", "settings", "data")
        )
        self.methods, self.grown_budget, self.spent_seconds = {}, 0, 0.0
        self.defaults = dict(FORMAT_1_DEFAULTS) if self.format == 1 else {}

    def _apply(self, fields: dict[str, Any]) -> None:
        event, moment = fields.pop("event"), fields.pop("time")
        self.events += 1
        if event == "sweep":
            self._apply_sweep(fields)
            return
        if event == "launch":
            self.launch = fields
            return
        if event == "errors":
            self.errors = fields["errors"]
            return
        if event == "budget":
            self.grown_budget = fields["trials"]
            return
        if event == "spent":
            self.spent_seconds = fields["seconds"]
            return
        name = fields.pop("method")
        if event == "method":
            is_plug_in = fields.get("is_plug_in", self.format == 1 and was_plug_in_of_format_1(name))
            self.methods[name] = MethodRecord(fields["settings"], fields["space"], is_plug_in)
            return
        record, number = self.methods[name], fields.pop("trial")
        if event == "start":
            config = config_of_format_1(name, fields["config"]) if self.format == 1 else fields["config"]
            record.trials[number] = Trial(name, number, fields["seed"], config, moment, format=self.format)
        elif event == "finish":
            trial = record.trials[number]
            vars(trial).update(fields, ended=moment)
            record.finished.append(trial)
            # A new stack replaces the old, whose members are gone.
            if trial.state == "complete" and (name == STACK or self.beats_best(name, number, trial.val)):
                record.best, record.model_uri, record.importance, record.retrained = trial, None, None, []
        elif event == "scored":
            record.scored_trial, record.scores, record.abstain_above = (
                number,
                fields["scores"],
                fields["abstain_above"],
            )
        elif event == "rebuilt":
            record.scored_trial, record.importance = None, None
            record.trials[number].val = fields.get("val", record.trials[number].val)
        elif event == "drivers":
            record.importance, record.importance_by = fields["drivers"], fields.get("by", "permutation")
        elif event == "retrained":
            record.retrained.append(fields)
            if fields["kind"] == REFIT:
                fields["ended"] = moment
                self.refits.append(fields)
        elif event == "tracked_refit":
            self.refits[-1] |= fields
        elif event == "tracked":
            record.trials[number].run_id = fields["run_id"]
            if "model_uri" in fields:
                record.model_uri = fields["model_uri"]


class DraftLedger(Ledger):
    """A worker's view of the ledger. What it appends waits in `lines` for the driver, who alone writes."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.lines: list[dict[str, Any]] = []

    def append(self, event: str, **fields: Any) -> None:
        self.lines.append({"event": event, "time": round(time.time(), 3), **fields})
        self._apply(json.loads(json.dumps(self.lines[-1], allow_nan=False)))


class MemoryLedger(Ledger):
    """For a search that has no folder, and is never resumed."""

    def __init__(self) -> None:
        super().__init__(Path())

    def append(self, event: str, **fields: Any) -> None:
        self._apply({"event": event, "time": time.time(), **fields})
