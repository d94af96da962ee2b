"""How a model's training table wrote a column, so that new cells are read alike or refused."""

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel


class Spelling(BaseModel, frozen=True):
    """Stored with every model. The defaults are format 1, which remembered nothing and checks nothing."""

    unit: str | None = None
    """The unit in each cell, or "" for plain numbers."""
    largest: float = 0
    """The size of the largest ordinary training value. Only from 1,000 may 1.234 be grouped thousands."""
    is_whole: bool = False

    first_year: int | None = None
    """Two-digit years fall in the century that starts here."""
    offsets: tuple[int, ...] | None = None
    """The offsets from UTC that the times had, in seconds."""
    is_dotted: bool | None = None
    """Whether dates were written as 02.10.2023."""
    is_clock: bool | None = None
    """Whether the cells were times of day with no date."""

    def date_faults(
        self, is_clock: NDArray[np.bool_], has_offset: NDArray[np.bool_]
    ) -> dict[str, NDArray[np.bool_]]:
        """The cells that cannot be placed among the training times, by the end of the message about them."""
        wanted = "times of day with no date" if self.is_clock else "dates"
        zones = len(self.offsets or ())
        return {
            f", but the training rows have {wanted}. Write it alike.": is_clock != self.is_clock,
            ", but the training rows have no offset from UTC. Give the time on their clock, without one.": (
                has_offset & (zones == 0)
            ),
            ", but the training rows have several offsets from UTC. Add its own, such as +01:00.": (
                ~has_offset & (zones > 1)
            ),
        }


FORMAT_1 = Spelling()
