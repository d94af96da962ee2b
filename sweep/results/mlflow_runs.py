"""The ledger as MLflow runs: a parent for each method, a child for each trial, and a run for the refit.

Runs are found again by their tags, so delivering twice stores nothing twice.
Call `environment.prepare_for_mlflow` before importing this module.
"""

import json
import re
import tempfile
import threading
import time
import warnings
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, Run, RunTag

from sweep.common.errors import SweepError
from sweep.common.own_files import PREDICTIONS, REFIT
from sweep.planning.tracking_uri import sqlite_path, view_key
from sweep.results import mlflow_database, mlflow_notes
from sweep.results.ledger import STACK, STATES, Ledger, Trial, flat_scores, raw_scores, stack_weights
from sweep.results.mlflow_models import WINNER_TAG, LoggedModels
from sweep.results.mlflow_updates import (
    NOTE_TAG,
    STATUS,
    Live,
    OpenRun,
    RunUpdate,
    Source,
    fingerprint,
    milliseconds,
    run_name,
    trial_update,
)
from sweep.results.pyfunc import save_pyfunc
from sweep.results.summary import standings

# Without it, the UI takes the experiment for one about language models.
_OPEN_ON_RUNS = {"mlflow.experimentKind": "custom_model_development"}
_SWEEP_TAG, _KEY_TAG, _FINGERPRINT_TAG = "uqsweep.sweep_id", "uqsweep.key", "uqsweep.fingerprint"
# On a chosen run, until the last file of its model has arrived.
_MODEL_MISSING_TAG = "uqsweep.model_missing"
# "true" on the one run whose model the sweep's folder predicts with.
_PREDICTS_TAG = "predicts"
# Of the description that we last gave the experiment. Any other is the user's own.
_NOTE_CHECKSUM_TAG = "uqsweep.note_checksum"


def _flat(scores: dict[str, Any]) -> dict[str, Any]:
    return flat_scores(scores | {"test_raw": raw_scores(scores)})


def _held_out(scores: dict[str, Any]) -> dict[str, Any]:
    return _flat(scores | {"val": None})


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _key(trial: Trial) -> str:
    return f"{trial.method}/{trial.number}"


class MlflowRuns:
    def __init__(self, ledger: Ledger, uri: str, experiment: str, source: Source) -> None:
        self._ledger, self._uri, self._source = ledger, uri, source
        database = sqlite_path(uri)
        if database and not database.exists():
            mlflow_database.create_database(database)
        self._client = MlflowClient(uri)
        self._experiment = self._find_experiment(experiment, database)
        self.experiment_id: str = self._experiment.experiment_id
        self._database = database if database and mlflow_database.has_known_tables(database) else None
        self._ours = {_SWEEP_TAG: ledger.id, "sweep": ledger.folder.resolve().name}
        self._models = LoggedModels(self._client, self.experiment_id, {_SWEEP_TAG: ledger.id})
        # These are by key. A run is ended last, so one that has ended is whole.
        self._run_ids: dict[str, str] = {}
        self._starts: dict[str, int] = {}
        self._whole: set[str] = set()
        self._open: dict[str, OpenRun] = {}
        self._running_parents: set[str] = set()
        # For each tag that moves from run to run, the ids of those on which it is "true".
        self._marked: dict[str, set[str]] = {_PREDICTS_TAG: set(), WINNER_TAG: set()}
        self._chosen: dict[str, str] = {}
        self._lacking_model: set[str] = set()
        self._winners_note = ""
        # Neither MLflow's saving nor the filter on its warnings is safe in two threads.
        self._saving = threading.Lock()
        self.find_runs()
        view = f"mlflow.sharedViewState.{view_key(ledger.metric)}"
        if view not in self._experiment.tags:
            self._client.set_experiment_tag(
                self.experiment_id, view, mlflow_notes.leaderboard_view(ledger.metric)
            )

    def _find_experiment(self, name: str, database: Path | None) -> Any:
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            # No escapes in the folder's name: MLflow decodes a registered model's path twice.
            folder = re.sub(r"[^\w-]", "_", name)[:60]
            beside = (database.parent / "mlruns" / folder).as_uri() if database else None
            made = self._client.create_experiment(name, artifact_location=beside, tags=_OPEN_ON_RUNS)
            return self._client.get_experiment(made)
        if experiment.lifecycle_stage == "deleted":
            raise SweepError(
                f"the experiment {name!r} was deleted, which blocks its name. Give another --experiment, "
                f"or run `mlflow experiments restore -x {experiment.experiment_id}`"
            )
        return experiment

    def find_runs(self) -> None:
        token = None
        while True:
            page = self._client.search_runs(
                [self.experiment_id], f"tags.`{_SWEEP_TAG}` = '{self._ledger.id}'", page_token=token
            )
            for run in page:
                self._note_run(run)
            if not (token := page.token):
                return

    def _note_run(self, run: Run) -> None:
        tags, run_id, status = run.data.tags, run.info.run_id, run.info.status
        key, state = tags[_KEY_TAG], tags.get("state", "complete")
        self._run_ids[key], self._starts[key] = run_id, run.info.start_time
        if state in STATES and status == STATUS[state]:
            self._whole.add(key)
        elif "trial" in tags:
            opened = self._open[key] = OpenRun(run.info.start_time, tags.get(_FINGERPRINT_TAG), state)
            # The final points have their own times, so sending them again stores nothing twice.
            for name in run.data.metrics if state not in STATES else ():
                opened.steps[name] = max(
                    point.step for point in self._client.get_metric_history(run_id, name)
                )
        if tags.get("chosen") == "true":
            self._chosen[tags["method"]] = run_id
        if tags.get(_MODEL_MISSING_TAG) == "true":
            self._lacking_model.add(run_id)
        for tag, run_ids in self._marked.items():
            if tags.get(tag) == "true":
                run_ids.add(run_id)

    def _page(self, key: str) -> str:
        return f"#/experiments/{self.experiment_id}/runs/{self._run_ids[key]}?workflowType=machine_learning"

    def _link(self, trial: Trial) -> str:
        return mlflow_notes.link(run_name(trial, trial.state), self._page(_key(trial)))

    def _run(self, key: str, name: str, started: float, tags: dict[str, str]) -> str:
        if key not in self._run_ids:
            self._starts[key] = milliseconds(started)
            tags = self._ours | {_KEY_TAG: key} | tags
            run = self._client.create_run(self.experiment_id, self._starts[key], tags, name)
            self._run_ids[key] = run.info.run_id
        return self._run_ids[key]

    def _parent(self, method: str) -> str:
        started = min(trial.started for trial in list(self._ledger.methods[method].trials.values()))
        return self._run(method, method, started, {"parent_of": method})

    def _running_parent(self, method: str) -> str:
        if method not in self._running_parents:
            if method in self._run_ids:
                self._client.update_run(self._run_ids[method], status="RUNNING")
            self._log_input(self._parent(method))
            self._running_parents.add(method)
        return self._run_ids[method]

    def _log_input(self, run_id: str) -> None:
        source, data = self._source, self._ledger.data
        profile = {"num_rows": data["rows"], "target": data["target"], "splits": data["splits"]}
        kinds = {name: "double" if kind == "numeric" else "string" for name, kind in data["features"].items()}
        columns = [{"type": kind, "name": name, "required": True} for name, kind in kinds.items()]
        schema = json.dumps({"mlflow_colspec": columns[:200]})
        place = json.dumps({"uri": source.place})
        dataset = Dataset(source.name, source.digest, "local", place, schema, json.dumps(profile))
        self._client.log_inputs(
            run_id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])]
        )

    def _log(self, run_id: str, metrics: dict[str, Any], tags: dict[str, Any], moment: float) -> None:
        points = [
            Metric(key, value, int(1000 * moment), 0) for key, value in metrics.items() if value is not None
        ]
        self._client.log_batch(run_id, points, tags=[RunTag(key, str(value)) for key, value in tags.items()])

    def deliver_trials(self, trials: list[tuple[Trial, Live | None]]) -> None:
        """Those that have ended, and those that are training, with their progress."""
        updates = {
            _key(trial): self._update(trial, live) for trial, live in trials if _key(trial) not in self._whole
        }
        if self._database:
            mlflow_database.write_runs(self._database, self._experiment, list(updates.values()))
        for key, update in updates.items():
            if not self._database:
                self._send(key, update)
            assert update.run_id is not None
            self._run_ids[key] = update.run_id
            if update.end is None:
                self._open[key].steps |= {point.key: point.step for point in update.points}
                self._open[key].state = "running"
            else:
                self._whole.add(key)
                del self._open[key]
        lines = [
            {
                "event": "tracked",
                "method": trial.method,
                "trial": trial.number,
                "run_id": self._run_ids[_key(trial)],
            }
            for trial, live in trials
            if not live and trial.run_id != self._run_ids[_key(trial)]
        ]
        self._ledger.append_all(lines)

    @property
    def trials_at_once(self) -> int:
        """A server takes one run at a time, and its answers show that it is alive."""
        return 200 if self._database else 1

    def _update(self, trial: Trial, live: Live | None) -> RunUpdate:
        key, identity = _key(trial), fingerprint(trial, self._ledger.settings)
        if key in self._run_ids and self._open[key].fingerprint not in (None, identity):
            self._client.delete_run(self._run_ids.pop(key))
        tags = {}
        if key not in self._run_ids:
            began = time.time() - live.seconds if live else trial.ended - trial.seconds
            self._open[key] = OpenRun(milliseconds(began), identity)
            tags = self._ours | {_KEY_TAG: key, _FINGERPRINT_TAG: identity}
        tags["mlflow.parentRunId"] = self._running_parent(trial.method)
        update = trial_update(trial, self._run_ids.get(key), self._open[key], live)
        update.tags |= tags
        return update

    def _send(self, key: str, update: RunUpdate) -> None:
        tags = []
        if update.run_id is None:
            run = self._client.create_run(self.experiment_id, update.start, update.tags, update.name)
            update.run_id = self._run_ids[key] = run.info.run_id
        else:
            tags = [RunTag(*tag) for tag in (update.tags | {"mlflow.runName": update.name}).items()]
            if self._open[key].state == "interrupted":
                self._client.update_run(update.run_id, status="RUNNING")
        points, params = (
            [Metric(*point) for point in update.points],
            [Param(*item) for item in update.params.items()],
        )
        self._client.log_batch(update.run_id, points, params, tags)
        if update.end is not None:
            self._client.set_terminated(update.run_id, update.status, update.end)

    def end_open_trials(self) -> None:
        """Those that the sweep leaves unfinished. A resume carries their runs on."""
        for key, opened in self._open.items():
            method, _, number = key.rpartition("/")
            trial = (
                self._ledger.methods[method].trials.get(int(number))
                if method in self._ledger.methods
                else None
            )
            if key in self._run_ids and opened.state == "running" and not (trial and trial.ended):
                name = {"mlflow.runName": run_name(trial, "interrupted")} if trial else {}
                self._log(self._run_ids[key], {}, name | {"state": "interrupted"}, 0)
                self._client.set_terminated(self._run_ids[key], "KILLED")
                opened.state = "interrupted"

    def deliver_choice(self, method: str, summary: dict[str, Any]) -> None:
        """The chosen trial's held-out scores, and the method's row of the leaderboard."""
        record, standing = self._ledger.methods[method], standings(summary)[method]
        best = self._ledger.best_of(method)
        run_id = self._run_ids[_key(best)]
        scores = _flat(record.scores)
        if self._chosen.get(method) != run_id:
            if method in self._chosen:
                beaten = f"{self._link(best)} has beaten this trial."
                self._log(self._chosen[method], {}, {"chosen": "false", NOTE_TAG: beaten}, 0)
            self._log_input(run_id)
            held_out = _held_out(record.scores)
            self._log(run_id, held_out, {"chosen": "true", _MODEL_MISSING_TAG: "true"}, best.ended)
            self._lacking_model.add(run_id)
            self._chosen[method] = run_id
        numbers = {key: value for key, value in standing.items() if type(value) in (int, float)}
        words = {key: value for key, value in standing.items() if isinstance(value, str | bool)}
        shared = {NOTE_TAG: self._description(method, standing["rank"], summary)}
        shared |= {f"member.{name}": self._run_ids[key] for name, _, key in self._members(method)}
        self._log(run_id, {}, shared, 0)
        self._log(
            self._parent(method),
            {f"best_{key}": value for key, value in scores.items()} | numbers,
            words | shared | {"best_trial": best.number, "best_run_id": run_id},
            max(trial.ended for other in self._ledger.methods.values() for trial in other.finished),
        )

    def _members(self, method: str) -> list[tuple[str, str, str]]:
        """Of the stack: each one's method, its weight, and its trial's key."""
        best = self._ledger.methods[method].best
        if method != STACK or best is None:
            return []
        numbers = dict(item.split(" trial ") for item in best.config["candidates"].split(", "))
        weights = stack_weights(best.config)
        keys = {name: f"{name}/{numbers[name]}" for name in weights}
        return [(name, weights[name], key) for name, key in keys.items() if key in self._run_ids]

    def _description(self, method: str, rank: int, summary: dict[str, Any]) -> str:
        best, link = self._ledger.best_of(method), mlflow_notes.link
        chosen = f"Its model is in {self._link(best)}."
        members = [f"{link(name, self._page(key))} {weight}" for name, weight, key in self._members(method)]
        return mlflow_notes.joined(
            f"{mlflow_notes.standing(summary, method, rank)} {chosen}",
            f"It mixes {', '.join(members)}." if members else "",
            self._how_to_load(method),
            mlflow_notes.verdict(summary) if rank == 1 else "",
        )

    def _how_to_load(self, name: str) -> str:
        model_uri = f"runs:/{self._run_of_model(name)}/model"
        return mlflow_notes.how_to_load(self._uri, model_uri, self._ledger.folder, name)

    def deliver_refit(self) -> None:
        """The refit that the folder predicts with. Each has a run of its own, which outlasts it."""
        ledger, refit, key = self._ledger, self._ledger.refits[-1], self._refit_key
        winner = ledger.ranking()[0]
        best = ledger.best_of(winner)
        if key not in self._whole:
            tags = {"refit_of": winner, "refit_of_trial": str(best.number), _MODEL_MISSING_TAG: "true"}
            run_id = self._run(key, f"{REFIT}-{winner}", refit["ended"] - refit.get("seconds", 0), tags)
            self._lacking_model.add(run_id)
            params = [Param(name, str(value)) for name, value in best.config.items()]
            self._client.log_batch(run_id, params=params)
            self._log_input(run_id)
            note = mlflow_notes.joined(
                f"{self._link(best)}, trained again on more rows.", self._how_to_load(REFIT)
            )
            self._log(run_id, _flat(refit["scores"]), {NOTE_TAG: note}, refit["ended"])
            self._client.set_terminated(run_id, "FINISHED", milliseconds(refit["ended"]))
            self._whole.add(key)
        if refit.get("run_id") != self._run_ids[key]:
            ledger.append("tracked_refit", method=winner, trial=best.number, run_id=self._run_ids[key])

    @property
    def _refit_key(self) -> str:
        return f"{REFIT}/{len(self._ledger.refits) - 1}"

    def _run_of_model(self, name: str) -> str:
        return self._run_ids[self._refit_key] if name == REFIT else self._chosen[name]

    def _move_tag(self, tag: str, run_ids: set[str]) -> None:
        for run_id in self._marked[tag] ^ run_ids:
            self._client.set_tag(run_id, tag, str(run_id in run_ids).lower())
        self._marked[tag] = run_ids

    def mark_winner(self, name: str, summary: dict[str, Any]) -> None:
        """`name` is what the folder predicts with: the winning method, or its refit."""
        winner = summary["best_method"]
        self._move_tag(_PREDICTS_TAG, {self._run_of_model(name)})
        self._move_tag(WINNER_TAG, {self._run_ids[winner], self._chosen[winner]})
        pages = [mlflow_notes.link("Its runs", self._page(winner))]
        pages += [mlflow_notes.link("its refit", self._page(self._refit_key))] if name == REFIT else []
        sweep = mlflow_notes.as_text(self._ours["sweep"])
        self._winners_note = mlflow_notes.joined(
            f"{mlflow_notes.standing(summary, winner, 1)} {', and '.join(pages)}. From the sweep {sweep}.",
            self._how_to_load(name),
            mlflow_notes.verdict(summary),
        )
        tags = self._client.get_experiment(self.experiment_id).tags
        if not tags.get(NOTE_TAG) or _checksum(tags[NOTE_TAG]) == tags.get(_NOTE_CHECKSUM_TAG):
            self._client.set_experiment_tag(self.experiment_id, NOTE_TAG, self._winners_note)
            self._client.set_experiment_tag(
                self.experiment_id, _NOTE_CHECKSUM_TAG, _checksum(self._winners_note)
            )

    def unmark_winner(self) -> None:
        """The winner has no scores, or could not be delivered. An earlier one must not pass for it."""
        for tag in self._marked:
            self._move_tag(tag, set())

    def deliver_files(self, name: str, files: dict[str, bytes], after_file: Callable[[], None]) -> None:
        """To the winner's parent run, and to the run that holds the folder's model."""
        run_ids = (self._run_ids[self._ledger.ranking()[0]], self._run_of_model(name))
        with tempfile.TemporaryDirectory(prefix="uqsweep-") as scratch:
            for file, content in files.items():
                Path(scratch, file).write_bytes(content)
                for run_id in run_ids:
                    self._client.log_artifact(run_id, str(Path(scratch, file)))
                    after_file()

    def deliver_model(self, name: str, before_file: Callable[[int], None]) -> None:
        """A method's after `deliver_choice`, or the refit's after `deliver_refit`.

        `before_file` is told the size of each file that is about to be sent.
        """
        ledger, run_id = self._ledger, self._run_of_model(name)
        method = ledger.ranking()[0] if name == REFIT else name
        record, model_uri = ledger.methods[method], f"runs:/{run_id}/model"
        assert record.best is not None
        with tempfile.TemporaryDirectory(prefix="uqsweep-") as scratch:
            saved = Path(scratch, "model")

            def send_files(send: Callable[[str, str | None], None]) -> None:
                if not saved.exists():
                    self._save(name, method, saved)
                files = [path for path in saved.rglob("*") if path.is_file()]
                # MLmodel goes last, because it makes the folder a model.
                for path in sorted(files, key=lambda path: path.name == "MLmodel"):
                    before_file(path.stat().st_size)
                    send(str(path), "/".join(path.parent.relative_to(saved).parts) or None)

            def to_run(file: str, folder: str | None) -> None:
                self._client.log_artifact(run_id, file, f"model/{folder}" if folder else "model")

            if run_id in self._lacking_model:
                send_files(to_run)
                self._client.set_tag(run_id, _MODEL_MISSING_TAG, "false")
                self._lacking_model.remove(run_id)
            event, known = "tracked", record.model_uri
            if name == REFIT:
                event, known = "tracked_refit", ledger.refits[-1].get("model_uri")
            if known != model_uri:
                ledger.append(
                    event, method=method, trial=record.best.number, run_id=run_id, model_uri=model_uri
                )
            if self._winners_note and name == ledger.predicts_with():
                refit = ledger.refits[-1] if name == REFIT else None
                scores, moment = (
                    (refit["scores"], refit["ended"]) if refit else (record.scores, record.best.ended)
                )
                held_out = _held_out(scores)
                dataset = self._source.name, self._source.digest
                self._models.hand_over(run_id, held_out, moment, dataset, self._winners_note, send_files)

    def _save(self, name: str, method: str, destination: Path) -> None:
        root = self._ledger.folder
        folder = root / REFIT if name == REFIT else root / method / "model"
        predictions = root / name / PREDICTIONS
        # A refit in time has no predictions of its own, and fills the winner's columns.
        if not predictions.exists():
            predictions = root / method / PREDICTIONS
        with self._saving, warnings.catch_warnings(action="ignore"):
            save_pyfunc(folder, predictions, destination)

    def end_parent(self, method: str, interrupted: bool) -> None:
        """It lasts as long as its trials together, and not as long as the sweep in which they took turns."""
        if method in self._run_ids and (method in self._running_parents or not interrupted):
            record = self._ledger.methods[method]
            status = "FINISHED" if record.best else "FAILED"
            end = self._starts[method] + milliseconds(record.seconds)
            self._client.set_terminated(self._run_ids[method], "KILLED" if interrupted else status, end)

    def ping(self) -> None:
        self._client.get_experiment(self.experiment_id)
