"""A table, whose columns give numbers, dates or labels."""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from sweep.tables.date_cells import DateCells
from sweep.tables.number_cells import NumberCells
from sweep.tables.spelling import FORMAT_1


class Table(NumberCells, DateCells):
    """Named columns of unchanged cells. Reading a column may add to `notes`."""

    def kind(self, name: str, rows: NDArray[np.intp] | None = None) -> str:
        """What most of these rows' cells hold: `numeric`, `date`, `categorical` or `empty`."""
        return self.column(name).kind(rows, self.trained_on.get(self.find(name)) == FORMAT_1)

    def labels(self, name: str, kept: Collection[str] = ()) -> NDArray[np.object_]:
        """A column's text without outer spaces, with "" for empty cells. 3.0 is the label 3.

        The words in `kept`, such as NA, are labels unless --missing names them.
        """
        return self.column(name).labels(kept)
