"""The ledger as MLflow runs: a parent for each method, a child for each trial, and a run for the refit.

Runs are found again by their tags, so delivering twice stores nothing twice.
Call `environment.prepare_for_mlflow` before importing this module.
"""

import re
import tempfile
import threading
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from sweep.common.errors import SweepError
from sweep.common.own_files import REFIT
from sweep.planning.tracking_uri import sqlite_path
from sweep.results.ledger import SCORED, Ledger, Trial, raw_scores
from sweep.results.mlflow_database import create_database
from sweep.results.pyfunc import save_pyfunc

# MLflow has no status for pruned.
_STATUS = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
# Without it, the UI opens the experiment on its pages for language models.
_OPEN_ON_RUNS = {"mlflow.experimentKind": "custom_model_development"}
_SWEEP_TAG, _KEY_TAG = "uqsweep.sweep_id", "uqsweep.key"
# On a chosen run, until the last file of its model has arrived.
_MODEL_MISSING_TAG = "uqsweep.model_missing"
# "true" on the one run whose model the sweep's folder predicts with.
_PREDICTS_TAG = "predicts"


def _flat(scores: dict[str, Any]) -> dict[str, Any]:
    scores = scores | {"test_raw": raw_scores(scores)}
    return {f"{split}_{key}": value for split in SCORED for key, value in (scores.get(split) or {}).items()}


class MlflowRuns:
    def __init__(self, ledger: Ledger, uri: str, experiment: str) -> None:
        self._ledger = ledger
        database = sqlite_path(uri)
        if database and not database.exists():
            create_database(database)
        self._client = MlflowClient(uri)
        self._experiment_id = self._find_experiment(experiment, database)
        self._run_ids: dict[str, str] = {}
        # A run is ended last, so one that has ended is whole.
        self._whole: set[str] = set()
        self._chosen: dict[str, str] = {}
        self._lacking_model: set[str] = set()
        self._predicting: set[str] = set()
        # Neither MLflow's saving nor the filter on its warnings is safe in two threads.
        self._saving = threading.Lock()
        self.find_runs()

    def _find_experiment(self, name: str, database: Path | None) -> str:
        experiment = self._client.get_experiment_by_name(name)
        if experiment is None:
            # No escapes in the folder's name: MLflow decodes a registered model's path twice.
            folder = re.sub(r"[^\w-]", "_", name)[:60]
            beside = (database.parent / "mlruns" / folder).as_uri() if database else None
            return self._client.create_experiment(name, artifact_location=beside, tags=_OPEN_ON_RUNS)
        if experiment.lifecycle_stage == "deleted":
            raise SweepError(
                f"the experiment {name!r} was deleted, which blocks its name. Give another --experiment, "
                f"or run `mlflow experiments restore -x {experiment.experiment_id}`"
            )
        return experiment.experiment_id

    def find_runs(self) -> None:
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment_id], f"tags.`{_SWEEP_TAG}` = '{self._ledger.id}'", page_token=token
            )
            for run in page:
                key = run.data.tags[_KEY_TAG]
                self._run_ids[key] = run.info.run_id
                if run.info.status != "RUNNING":
                    self._whole.add(key)
                if run.data.tags.get("chosen") == "true":
                    self._chosen[run.data.tags["method"]] = run.info.run_id
                if run.data.tags.get(_MODEL_MISSING_TAG) == "true":
                    self._lacking_model.add(run.info.run_id)
                if run.data.tags.get(_PREDICTS_TAG) == "true":
                    self._predicting.add(run.info.run_id)
            if not (token := page.token):
                return

    def _run(self, key: str, name: str, started: float, tags: dict[str, str]) -> str:
        if key not in self._run_ids:
            ours = {_SWEEP_TAG: self._ledger.id, _KEY_TAG: key, "sweep": self._ledger.folder.resolve().name}
            run = self._client.create_run(self._experiment_id, int(1000 * started), ours | tags, name)
            self._run_ids[key] = run.info.run_id
        return self._run_ids[key]

    def _parent(self, method: str) -> str:
        started = min(trial.started for trial in list(self._ledger.methods[method].trials.values()))
        return self._run(method, method, started, {"parent_of": method})

    def _log(self, run_id: str, metrics: dict[str, Any], tags: dict[str, Any], moment: float) -> None:
        points = [
            Metric(key, value, int(1000 * moment), 0) for key, value in metrics.items() if value is not None
        ]
        self._client.log_batch(run_id, points, tags=[RunTag(key, str(value)) for key, value in tags.items()])

    def deliver_trial(self, trial: Trial) -> None:
        key = f"{trial.method}/{trial.number}"
        if key not in self._whole:
            tags = {
                "method": trial.method,
                "trial": str(trial.number),
                "state": trial.state,
                "node": trial.node,
            }
            tags["mlflow.parentRunId"] = self._parent(trial.method)
            if trial.error:
                tags["error"] = tags["mlflow.note.content"] = trial.error
            ending = "" if trial.state == "complete" else f" ({trial.state})"
            run_id = self._run(key, f"{trial.method}-{trial.number:03d}{ending}", trial.started, tags)
            final = {f"val_{name}": value for name, value in trial.val.items() if value is not None}
            points = [
                Metric(
                    name, value, int(1000 * (trial.ended - trial.seconds * (1 - epoch / trial.epochs))), epoch
                )
                for name, curve in trial.curves.items()
                for epoch, value in curve
                # The last step shows the kept model's score, which is the one that MLflow's tables show.
                if name not in final or epoch < trial.epochs
            ]
            final |= {"epochs": trial.epochs, "seconds": trial.seconds}
            points += [
                Metric(name, value, int(1000 * trial.ended), trial.epochs) for name, value in final.items()
            ]
            params = [
                Param(name, str(value)) for name, value in (trial.config | {"seed": trial.seed}).items()
            ]
            self._client.log_batch(run_id, points, params)
            self._client.set_terminated(run_id, _STATUS[trial.state], int(1000 * trial.ended))
            self._whole.add(key)
        if trial.run_id != self._run_ids[key]:
            self._ledger.append("tracked", method=trial.method, trial=trial.number, run_id=self._run_ids[key])

    def deliver_choice(self, method: str, standing: dict[str, Any]) -> None:
        """The chosen trial's held-out scores, and the method's row of the leaderboard."""
        record = self._ledger.methods[method]
        best = record.best
        assert best is not None
        run_id = self._run_ids[f"{method}/{best.number}"]
        scores = _flat(record.scores)
        if self._chosen.get(method) != run_id:
            if method in self._chosen:
                self._client.set_tag(self._chosen[method], "chosen", "false")
            held_out = {key: value for key, value in scores.items() if not key.startswith("val_")}
            self._log(run_id, held_out, {"chosen": "true", _MODEL_MISSING_TAG: "true"}, best.ended)
            self._lacking_model.add(run_id)
            self._chosen[method] = run_id
        numbers = {key: value for key, value in standing.items() if type(value) in (int, float)}
        words = {key: value for key, value in standing.items() if isinstance(value, str | bool)}
        self._log(
            self._parent(method),
            {f"best_{key}": value for key, value in scores.items()} | numbers,
            words | {"best_trial": best.number, "best_run_id": run_id},
            max(trial.ended for other in self._ledger.methods.values() for trial in other.finished),
        )

    def deliver_refit(self) -> None:
        """The refit that the folder predicts with. Each has a run of its own, which outlasts it."""
        ledger, refit, key = self._ledger, self._ledger.refits[-1], self._refit_key
        winner = ledger.ranking()[0]
        best = ledger.methods[winner].best
        assert best is not None
        if key not in self._whole:
            tags = {"refit_of": winner, "refit_of_trial": str(best.number), _MODEL_MISSING_TAG: "true"}
            run_id = self._run(key, f"{REFIT}-{winner}", refit["ended"], tags)
            self._lacking_model.add(run_id)
            params = [Param(name, str(value)) for name, value in best.config.items()]
            self._client.log_batch(run_id, params=params)
            self._log(run_id, _flat(refit["scores"]), {}, refit["ended"])
            self._client.set_terminated(run_id, "FINISHED", int(1000 * refit["ended"]))
            self._whole.add(key)
        if refit.get("run_id") != self._run_ids[key]:
            ledger.append("tracked_refit", method=winner, trial=best.number, run_id=self._run_ids[key])

    @property
    def _refit_key(self) -> str:
        return f"{REFIT}/{len(self._ledger.refits) - 1}"

    def _run_of_model(self, name: str) -> str:
        return self._run_ids[self._refit_key] if name == REFIT else self._chosen[name]

    def mark_predicting(self, name: str) -> None:
        """Move the tag to the run of this method's chosen trial, or of the refit."""
        run_id = self._run_of_model(name)
        for other in self._predicting - {run_id}:
            self._client.set_tag(other, _PREDICTS_TAG, "false")
        if run_id not in self._predicting:
            self._client.set_tag(run_id, _PREDICTS_TAG, "true")
        self._predicting = {run_id}

    def deliver_model(self, name: str, before_file: Callable[[int], None]) -> None:
        """A method's after `deliver_choice`, or the refit's after `deliver_refit`.

        `before_file` is told the size of each file that is about to be sent.
        """
        ledger, run_id = self._ledger, self._run_of_model(name)
        method = ledger.ranking()[0] if name == REFIT else name
        record, model_uri = ledger.methods[method], f"runs:/{run_id}/model"
        assert record.best is not None
        if run_id in self._lacking_model:
            folder = ledger.folder / REFIT if name == REFIT else ledger.folder / method / "model"
            predictions = ledger.folder / name / "predictions.csv"
            # A refit in time has no predictions of its own, and fills the winner's columns.
            if not predictions.exists():
                predictions = ledger.folder / method / "predictions.csv"
            self._upload(run_id, folder, predictions, before_file)
        event, known = "tracked", record.model_uri
        if name == REFIT:
            event, known = "tracked_refit", ledger.refits[-1].get("model_uri")
        if known != model_uri:
            ledger.append(event, method=method, trial=record.best.number, run_id=run_id, model_uri=model_uri)

    def _upload(
        self, run_id: str, folder: Path, predictions: Path, before_file: Callable[[int], None]
    ) -> None:
        with tempfile.TemporaryDirectory(prefix="uqsweep-") as scratch:
            with self._saving, warnings.catch_warnings(action="ignore"):
                save_pyfunc(folder, predictions, Path(scratch, "model"))
            files = [path for path in Path(scratch, "model").rglob("*") if path.is_file()]
            # MLmodel goes last, because it makes the folder a model.
            for path in sorted(files, key=lambda path: path.name == "MLmodel"):
                before_file(path.stat().st_size)
                self._client.log_artifact(run_id, str(path), path.parent.relative_to(scratch).as_posix())
        self._client.set_tag(run_id, _MODEL_MISSING_TAG, "false")
        self._lacking_model.remove(run_id)

    def end_parent(self, method: str, interrupted: bool) -> None:
        if method in self._run_ids:
            status = "FINISHED" if self._ledger.methods[method].best else "FAILED"
            self._client.set_terminated(self._run_ids[method], "KILLED" if interrupted else status)

    def ping(self) -> None:
        self._client.get_experiment(self._experiment_id)
