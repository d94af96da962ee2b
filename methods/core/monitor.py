"""Validation during a stage: the curve, the best weights, patience and pruning."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot
from methods.core.columns import ROWS_AT_ONCE
from methods.core.metrics import INTERVAL_LEVEL, POINT_METRICS
from methods.core.plan import History, Pruned, TrialPlan
from methods.core.predictive.base import Predictive
from methods.core.predictive.labels import roughly_with_label_error
from methods.core.predictive.units import in_units
from methods.core.rows import TrialData
from methods.core.stage import BaseStage

_MOST_ROWS = 2048
_MOST_CHECKS = 60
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
    def __init__(
        self,
        method: nn.Module,
        stage: BaseStage,
        data: TrialData,
        plan: TrialPlan,
        history: History,
        device: torch.device,
        pruning_thresholds: Callable[[], dict[str, float]],
    ) -> None:
        self._pruning_thresholds = pruning_thresholds
        self._method, self._stage = method, stage
        self._plan, self._history, self._scale = plan, history, data.target_scale
        rows = data.val.take(slice(None, None, math.ceil(len(data.val) / _MOST_ROWS)))
        self._rows = Batch.of(rows, device)
        self._y = torch.tensor(self._scale.to_units(rows.y), device=device)
        self._interval = max(1, stage.epochs // _MOST_CHECKS)
        self._best_score, self._best_epoch = math.inf, 0
        self._kept_scores = torch.tensor(math.inf, device=device, dtype=torch.float64)
        self._kept = {name: value.clone() for name, value in method.state_dict().items()}

    def snapshot(self) -> Snapshot:
        best = {"score": self._best_score, "epoch": self._best_epoch}
        return {"best": best, "kept_scores": self._kept_scores, "kept": self._kept}

    def resume(self, snapshot: Snapshot) -> None:
        self._best_score, self._best_epoch = snapshot["best"]["score"], snapshot["best"]["epoch"]
        self._kept_scores = snapshot["kept_scores"].to(self._kept_scores)
        self._kept = {name: snapshot["kept"][name].to(value) for name, value in self._kept.items()}

    def is_due(self, epoch: int, last: int) -> bool:
        return epoch % self._interval == 0 or epoch == last

    def check(self, epoch: int, agree: Callable[[Tensor], Tensor]) -> None:
        """Score the validation rows. `agree` gives every worker the first one's value."""
        self._method.eval()
        metric, scores = self._score(self._predict)
        scores = agree(scores)
        members = self._stage.members
        self._keep_best(agree(self._score(members.predict)[1]) if members else scores)
        self._method.train()
        score = float(scores)
        self._history.record(f"{self._stage.name}_val_{metric}", score)
        if score < self._best_score:
            self._best_score, self._best_epoch = score, epoch

    def out_of_patience(self, epoch: int) -> bool:
        patience = max(5, _PATIENCE * self._stage.epochs)
        return self._plan.early_stopping and epoch - self._best_epoch >= patience

    def prune_if_behind(self, epoch: int, agree: Callable[[Tensor], Tensor]) -> None:
        if not self._stage.prunable or not math.isfinite(self._best_score):
            return
        for label, share in _RUNGS.items():
            key = f"{self._stage.name}@{label}"
            if epoch >= share * self._stage.epochs and key not in self._history.rung_scores:
                self._history.rung_scores[key] = self._best_score
                threshold = self._kept_scores.new_tensor(self._pruning_thresholds().get(key, math.inf))
                if self._plan.early_stopping and self._best_score > float(agree(threshold)):
                    raise Pruned(key)

    def restore_best(self) -> None:
        # With no finite score there is no best epoch, and the last weights stay.
        if self._kept_scores.isfinite().any():
            self._method.load_state_dict(self._kept)

    def _predict(self, batch: Batch) -> Predictive:
        assert self._stage.predict is not None
        return self._stage.predict(self._stage.predict_input(batch))

    @torch.no_grad()
    def _score(self, predict: Callable[[Batch], Predictive]) -> tuple[str, Tensor]:
        """The metric's name, and its value: one number, or one for each member."""
        losses, weight = [], self._rows.weight
        for batch, y in zip(self._rows.split(ROWS_AT_ONCE), self._y.split(ROWS_AT_ONCE), strict=True):
            label = roughly_with_label_error(predict(batch), batch.y_std)
            metric, terms = _row_losses(self._plan.metric, in_units(label, self._scale), y)
            losses.append(terms)
        terms = torch.cat(losses, -1)
        mean = terms.mean(-1) if weight is None else (terms * weight).sum(-1) / weight.sum()
        return metric, mean.sqrt() if metric == "rmse" else mean

    def _keep_best(self, scores: Tensor) -> None:
        """`scores` is one number, or one for each member."""
        better = scores < self._kept_scores
        self._kept_scores = torch.where(better, scores, self._kept_scores)
        for name, value in self._method.state_dict().items():
            mask = better.reshape(-1, *[1] * (value.dim() - 1)) if better.dim() else better
            self._kept[name] = torch.where(mask, value, self._kept[name])
