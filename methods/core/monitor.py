"""Validation during a stage: the curve, the best weights, patience and pruning."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot
from methods.core.columns import ROWS_AT_ONCE
from methods.core.metrics import INTERVAL_LEVEL, POINT_METRICS
from methods.core.plan import History, TrialPlan
from methods.core.predictive.base import Predictive
from methods.core.predictive.labels import roughly_with_label_error
from methods.core.predictive.units import in_units, uncensored
from methods.core.rows import Rows, TrialData
from methods.core.stage import BaseStage
from methods.core.thinning import evenly_spaced

_MOST_ROWS = 2048
_MOST_CHECKS = 60
# In place of `test_samples`. All checks share their draws, so a few are enough to rank epochs.
_SAMPLES = 16
_PATIENCE = 0.3
# The shares of a stage after which a trial may be pruned.
_RUNGS = {"1/3": 1 / 3, "2/3": 2 / 3}


def _row_losses(metric: str, predictive: Predictive, y: Tensor) -> tuple[str, Tensor]:
    """The metric that picks epochs, and its per-row terms.

    That is the objective, if it rewards a good fit and the predictive has it. An untrained network can
    be calibrated, so the calibration metrics give way to CRPS.
    """
    if metric in ("rmse", "r2") or (metric not in POINT_METRICS and not predictive.has_spread):
        return "rmse", (y - predictive.mean).square()
    if metric == "mae":
        return metric, (y - predictive.mean).abs()
    if metric == "nll" and predictive.has_density:
        return metric, -predictive.log_density(y)
    if metric == "interval_score":
        lower, upper = predictive.interval(INTERVAL_LEVEL)
        return metric, upper - lower + 2 / (1 - INTERVAL_LEVEL) * torch.maximum(lower - y, y - upper).relu()
    return "crps", predictive.rough_crps(y)


class Monitor:
    """`trial_epochs` are those of all stages. `kept_scores` has each member's best score, or just one."""

    def __init__(
        self,
        method: nn.Module,
        stage: BaseStage,
        data: TrialData,
        plan: TrialPlan,
        history: History,
        device: torch.device,
        pruning_thresholds: Callable[[], dict[str, float]],
        trial_epochs: int,
    ) -> None:
        self._pruning_thresholds, self.metric = pruning_thresholds, plan.metric
        self._method, self._stage, self._val, self._device = method, stage, data.val, device
        self._plan, self._history, self._scale = plan, history, data.target_scale
        self.row_count = len(data.val.y[evenly_spaced(len(data.val), _MOST_ROWS)])
        self._batchable = stage.config.batches_on(data.shape)
        # The models of a cohort are checked together, though their stages differ in length.
        shared_interval = math.ceil(trial_epochs / _MOST_CHECKS)
        self._interval = shared_interval if self._batchable else max(1, stage.epochs // _MOST_CHECKS)
        self._best_score, self._best_epoch = math.inf, 0
        members = stage.members.count if stage.members else 1
        self.kept_scores = torch.full((members,), math.inf, device=device, dtype=torch.float64)
        self._kept = {name: value.clone() for name, value in method.state_dict().items()}

    def snapshot(self) -> Snapshot:
        best = {"score": self._best_score, "epoch": self._best_epoch}
        return {"best": best, "kept_scores": self.kept_scores, "kept": self._kept}

    def resume(self, snapshot: Snapshot) -> None:
        self._best_score, self._best_epoch = snapshot["best"]["score"], snapshot["best"]["epoch"]
        self.kept_scores = snapshot["kept_scores"].to(self.kept_scores)
        self._kept = {name: snapshot["kept"][name].to(value) for name, value in self._kept.items()}

    def is_due(self, epoch: int, last: int) -> bool:
        return epoch % self._interval == 0 or epoch == last

    def rows_from(self, val: Rows) -> Batch:
        """Those that are scored, with `y` in the target's units."""
        rows = val.take(evenly_spaced(len(val), _MOST_ROWS))
        y = torch.tensor(self._scale.to_units(rows.y), device=self._device)
        return replace(Batch.of(rows, self._device), y=y)

    @functools.cached_property
    def _rows(self) -> Batch:
        return self.rows_from(self._val)

    @contextlib.contextmanager
    def validating(self) -> Iterator[None]:
        """In eval mode. Models that may be one cohort all predict with the same few draws."""
        own = vars(self._method.eval())
        earlier: dict[str, Any] = {
            name: own[name] for name in ("seed", "config") if self._batchable and name in own
        }
        if "seed" in earlier:
            own["seed"] = 0
        if hasattr(earlier.get("config"), "test_samples"):
            own["config"] = own["config"].model_copy(update={"test_samples": _SAMPLES})
        try:
            yield
        finally:
            own.update(earlier)
            self._method.train()

    def row_losses(self, batch: Batch) -> tuple[str, Tensor]:
        """The metric's name, and its terms [1 + members, rows]: the whole model's, and then each member's."""
        stage = self._stage
        assert stage.predict is not None

        def losses(predictive: Predictive) -> tuple[str, Tensor]:
            label = roughly_with_label_error(predictive, batch.y_std)
            # Censoring is slow. Only the NLL needs it, so that no density is pruned against a mass.
            convert = in_units if self.metric == "nll" else uncensored
            return _row_losses(self.metric, convert(label, self._scale), batch.y)

        metric, terms = losses(stage.predict(stage.predict_input(batch)))
        if stage.members:
            return metric, torch.cat([terms[None], losses(stage.members.predict(batch))[1]])
        return metric, terms.expand(2, -1)

    @staticmethod
    def as_scores(metric: str, mean_losses: Tensor) -> Tensor:
        return mean_losses.sqrt() if metric == "rmse" else mean_losses

    @torch.no_grad()
    def score(self) -> tuple[str, Tensor]:
        """The metric's name, and its values [1 + members]."""
        with self.validating():
            chunks = [self.row_losses(batch) for batch in self._rows.split(ROWS_AT_ONCE)]
        metric, terms, weight = chunks[0][0], torch.cat([terms for _, terms in chunks], -1), self._rows.weight
        mean = terms.mean(-1) if weight is None else (terms * weight).sum(-1) / weight.sum()
        return metric, self.as_scores(metric, mean)

    def keep_best(self, scores: Tensor) -> None:
        """`scores` is [members]."""
        better = scores < self.kept_scores
        self.kept_scores = torch.where(better, scores, self.kept_scores)
        for name, value in self._method.state_dict().items():
            mask = better.reshape(-1, *[1] * (value.dim() - 1)) if self._stage.members else better[0]
            self._kept[name] = torch.where(mask, value, self._kept[name])

    def kept_of(self, parameters: Sequence[Tensor]) -> list[Tensor]:
        """The best values so far of these, for a cohort to read and to write."""
        names = {id(value): name for name, value in self._method.named_parameters(remove_duplicate=False)}
        return [self._kept[names[id(parameter)]] for parameter in parameters]

    def note(self, epoch: int, metric: str, score: float) -> None:
        self._history.record(f"{self._stage.name}_val_{metric}", score)
        if score < self._best_score:
            self._best_score, self._best_epoch = score, epoch

    def out_of_patience(self, epoch: int) -> bool:
        patience = max(5, _PATIENCE * self._stage.epochs)
        return self._plan.early_stopping and epoch - self._best_epoch >= patience

    def rung_lost(self, epoch: int, agree: Callable[[float], float]) -> str | None:
        """The rung at which it is now pruned, if any."""
        if not self._stage.prunable or not math.isfinite(self._best_score):
            return None
        for label, share in _RUNGS.items():
            key = f"{self._stage.name}@{label}"
            if epoch >= share * self._stage.epochs and key not in self._history.rung_scores:
                self._history.rung_scores[key] = self._best_score
                threshold = self._pruning_thresholds().get(key, math.inf)
                if self._plan.early_stopping and self._best_score > agree(threshold):
                    return key
        return None

    def restore_best(self) -> None:
        # With no finite score there is no best epoch, and the last weights stay.
        if self.kept_scores.isfinite().any():
            self._method.load_state_dict(self._kept)
