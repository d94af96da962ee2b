"""The rows of a cohort's models, which may be of different folds and so differ in number."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from methods.core.batch import Batch
from methods.core.learner import Learner
from methods.core.rows import Rows
from methods.core.stage import BatchStage


def joined(tables: Sequence[Rows], convert: Callable[[Rows], Batch]) -> tuple[Batch, list[int]]:
    """Each distinct table once, and where each of `tables` starts among them."""
    keys = [tuple(map(id, vars(rows).values())) for rows in tables]
    distinct = {key: convert(rows) for key, rows in dict(zip(keys, tables, strict=True)).items()}
    starts = dict(zip(distinct, np.cumsum([0, *map(len, distinct.values())]).tolist(), strict=False))
    return Batch.join(list(distinct.values())), [starts[key] for key in keys]


class StepRows(NamedTuple):
    """The rows of one step, for the first models, which are those that take it.

    Attributes:
        positions: In the models' orders of rows, laid end to end, [models, (members,) rows].
        mask: Of that shape, if any batch is filled up with copies: 0 for those, and a mean of 1.
    """

    positions: Tensor
    mask: Tensor | None


def step_rows(learners: Sequence[Learner]) -> list[StepRows]:
    """Each model's batches as it cuts them alone. Those with the most batches come first."""
    first = learners[0]
    rows = np.array([len(learner.data.train) for learner in learners])
    batches = np.array([learner.batches for learner in learners])
    (least, larger), steps = np.divmod(rows, batches), np.arange(first.batches)[:, None]
    sizes = np.where(steps < batches, least + (steps < larger), 0)
    starts = (rows.cumsum() - rows) * first.members + steps * least + np.minimum(steps, larger)
    widths, columns = sizes.max(1), np.arange(sizes.max())
    if isinstance(first.stage, BatchStage):
        # Its loss can be masked, so one shape serves all steps.
        widths[:] = widths.max()
    real = columns < sizes[..., None]
    positions = starts[..., None] + columns * real
    masks = real * (widths[:, None] / sizes.clip(1))[..., None]
    if first.stage.members:
        positions = positions[:, :, None] + (rows[:, None] * np.arange(first.members))[..., None]
        masks = masks[:, :, None]
    positions = torch.tensor(positions, device=first.device)
    masks = torch.tensor(masks, dtype=torch.float32, device=first.device).expand_as(positions)
    found, is_filled = [], ((sizes > 0) & (sizes < widths[:, None])).any()
    for step, (count, width) in enumerate(zip((sizes > 0).sum(1).tolist(), widths.tolist(), strict=True)):
        some = step, slice(count), ..., slice(width)
        found.append(StepRows(positions[some], masks[some] if is_filled else None))
    return found
