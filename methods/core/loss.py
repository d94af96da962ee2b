"""What a loss gives, and how the trainer makes one number of it."""

from typing import NamedTuple

from torch import Tensor


class Loss(NamedTuple):
    """`Loss(terms, penalty=None)`: a term for each row, which the trainer weighs, and the penalty apart.

    Leading axes are always in the order model, sample, row, and either of the first two may be absent.

    Attributes:
        terms: [(models,) (samples,) rows].
        penalty: What does not depend on the rows, already divided by the training rows, [(models)].
    """

    terms: Tensor
    penalty: Tensor | None = None


def average(loss: Loss | Tensor, weight: Tensor | None = None) -> Tensor:
    """The mean over models, samples and rows, plus the models' mean penalty.

    Args:
        loss: A single number is the loss of the rows as a whole, such as an exact GP's.
        weight: [(models,) rows], with a mean of 1 over the training rows. A weight of 0 masks its row.
    """
    if isinstance(loss, Tensor):
        if weight is not None:
            raise ValueError("this method's loss is one number for all rows, so it cannot weigh them")
        return loss
    terms, penalty = loss
    if weight is not None:
        terms = terms * (weight[:, None] if terms.dim() == 3 else weight)
    if penalty is None:
        return terms.mean()
    return terms.mean() + (penalty.mean() if penalty.dim() else penalty)
