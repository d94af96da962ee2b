"""What a sweep knows of its images before any is decoded."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from sweep.images.cache import WholeBank
from sweep.images.files import Frames


@dataclass(frozen=True)
class ImageSet:
    """Images are numbered through the train and val rows, which are `tuning`, then the `held_out` rows."""

    tuning: Frames
    held_out: Frames
    training_rows: int
    # Of every file's bytes; and of those, and of the rows and splits that they fall in.
    content_hash: str
    layout_hash: str
    # For each number. Rows whose files have the same bytes have the same.
    identities: NDArray[np.intp]
    # For NASA's set: which split this is.
    split: str | None
    # Once they are decoded.
    bank: WholeBank | None = None

    def __len__(self) -> int:
        return len(self.identities)
