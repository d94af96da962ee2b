"""Where a network finds its images. This module needs no torch."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray


class ImageBank(Protocol):
    """A row of an image set holds only its image's number in a bank.

    So rows stay small, and are cut, shuffled and sent to workers like any table's.
    """

    def pixels(self, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        """Standardised images [numbers, channels, size, size]."""
