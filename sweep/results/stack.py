"""The method `stack`: the best mixture of the chosen models, weighted on validation rows."""

import socket
import time
from typing import NamedTuple

import numpy as np

from methods.core.columns import in_chunks, join_columns
from methods.core.metrics import Column, as_loss
from methods.core.stacking import best_weights, labelled_terms
from methods.core.thinning import evenly_spaced
from sweep.common.catalog import stored_method
from sweep.data.dataset import Dataset, HeldOut
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel
from sweep.results.best_models import new_best_model
from sweep.results.calibrating import validation_views, with_calibration
from sweep.results.damage import is_whole_model
from sweep.results.ledger import STACK, Ledger, Metrics
from sweep.results.row_scores import metrics_of
from sweep.results.scoring import score_rows

# The weights' cost grows with the square of the members, and the weakest methods earn none.
_MOST_MEMBERS = 8
_MOST_ROWS = 20_000


def candidates(ledger: Ledger) -> dict[str, int]:
    """The best methods with their chosen trials. Those with no noise term join only if there is no other."""
    names = [name for name in ledger.ranking() if name != STACK]
    spreads = {
        name: stored_method(ledger.method_of(name), ledger.methods[name].is_plug_in).spread for name in names
    }
    fullest = next((kind for kind in ("total", "epistemic") if kind in spreads.values()), "none")
    bests = {name: ledger.methods[name].best for name in names if spreads[name] == fullest}
    return {name: best.number for name, best in list(bests.items())[:_MOST_MEMBERS] if best}


def _terms(models: list[Predictor], rows: HeldOut, dataset: Dataset, metric: str) -> dict[str, Column]:
    def terms_of(chunk: slice) -> dict[str, Column]:
        part = rows.take(chunk)
        predictions = [model.standardised(part) for model in models]
        return labelled_terms(predictions, dataset.target_scale, part, metric)

    return in_chunks(len(rows), terms_of)


class Stack(NamedTuple):
    """A calibrated mixture, its members' weights and its validation metrics."""

    model: SavedModel
    weights: Column
    val: Metrics


def _mixed(saved: list[SavedModel], weights: Column, ledger: Ledger, dataset: Dataset) -> Stack:
    members = [(model, weight) for model, weight in zip(saved, weights, strict=True) if weight]
    stack = with_calibration(SavedModel.mixture(STACK, members), dataset)
    rows = score_rows(stack, dataset, splits=("val",))
    return Stack(stack, weights, metrics_of(rows, ledger.launch.get("abstain_above")))


def best_stack(saved: list[SavedModel], ledger: Ledger, dataset: Dataset) -> Stack:
    """Of the `candidates`' models, in their order."""
    terms = []
    for views in zip(*(validation_views(model, dataset) for model in saved), strict=True):
        rows = views[0][1]
        rows = rows.take(np.arange(len(rows))[evenly_spaced(len(rows), _MOST_ROWS)])
        terms.append(_terms([model for model, _ in views], rows, dataset, ledger.metric))
    stack = _mixed(saved, best_weights(join_columns(terms)), ledger, dataset)
    # The weights are the best for the members as published. Calibrated, the leader may do better alone.
    leader, score = ledger.best_of(next(iter(candidates(ledger)))), stack.val[ledger.metric]
    if stack.model.calibration and (
        score is None or as_loss(ledger.metric, score) > leader.loss(ledger.metric)
    ):
        return _mixed(saved, np.eye(len(saved))[0], ledger, dataset)
    return stack


def update_stack(ledger: Ledger, dataset: Dataset) -> None:
    """Build the stack, unless it already stands on today's chosen models."""
    chosen = candidates(ledger)
    members = ", ".join(f"{name} trial {number}" for name, number in sorted(chosen.items()))
    earlier = ledger.methods[STACK].best if STACK in ledger.methods else None
    stands = earlier and earlier.config["candidates"] == members
    if not chosen or (stands and is_whole_model(ledger.folder / STACK / "model")):
        return
    started = time.perf_counter()
    saved = [SavedModel.read(ledger.folder / name / "model") for name in chosen]
    stack, weights, val = best_stack(saved, ledger, dataset)
    described = ", ".join(
        f"{name} {weight:.3f}" for name, weight in zip(chosen, weights, strict=True) if weight
    )

    if STACK not in ledger.methods:
        ledger.append("method", method=STACK, settings={}, space={})
    number = len(ledger.methods[STACK].finished)
    ledger.append(
        "start", method=STACK, trial=number, seed=0, config={"weights": described, "candidates": members}
    )
    with new_best_model(ledger, STACK, number, stack):
        ledger.append(
            "finish",
            method=STACK,
            trial=number,
            state="complete",
            val=val,
            seconds=round(time.perf_counter() - started, 3),
            node=socket.gethostname(),
        )
