"""The model that a sweep's folder predicts with, on the experiment's Models page.

Call `environment.prepare_for_mlflow` before importing this module.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus, Metric

from sweep.results.mlflow_updates import NOTE_TAG

WINNER_TAG = "winner"


class LoggedModels:
    """Those of one sweep, which has these `tags`. A former winner stays, since it may be in use."""

    def __init__(self, client: MlflowClient, experiment_id: str, tags: dict[str, str]) -> None:
        self._client, self._experiment_id, self._tags = client, experiment_id, tags

    def hand_over(
        self,
        run_id: str,
        scores: dict[str, Any],
        scored_at: float,
        dataset: tuple[str, str],
        note: str,
        send_files: Callable[[Callable[[str, str | None], None]], None],
    ) -> None:
        """Make this run's model the winner.

        Args:
            scored_at: The time of the run's own points for `scores`, so that it gains none.
            dataset: A name and a digest.
        """
        client, model = self._client, None
        ours = " AND ".join(f"tags.`{name}` = '{value}'" for name, value in self._tags.items())
        for found in client.search_logged_models([self._experiment_id], ours):
            if found.source_run_id == run_id:
                model = found
            elif found.tags.get(WINNER_TAG) == "true":
                former = "The sweep was extended, and now predicts with another model."
                client.set_logged_model_tags(found.model_id, {WINNER_TAG: "false", NOTE_TAG: former})
        run = client.get_run(run_id)
        if model is None:
            name = re.sub(r"[^\w-]", "_", run.info.run_name)
            tags = self._tags | {"sweep": run.data.tags["sweep"]}
            model = client.create_logged_model(self._experiment_id, name, run_id, tags, run.data.params)
        # It is made ready last, so one that is ready is whole.
        if model.status != LoggedModelStatus.READY:
            send_files(partial(client.log_model_artifact, model.model_id))
            if not (run.outputs and run.outputs.model_outputs):
                client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
            points = [
                Metric(key, value, int(1000 * scored_at), 0, model.model_id, *dataset)
                for key, value in scores.items()
                if value is not None
            ]
            client.log_batch(run_id, points)
            client.finalize_logged_model(model.model_id, "READY")
        client.set_logged_model_tags(model.model_id, {WINNER_TAG: "true", NOTE_TAG: note})
