"""What a frozen backbone's row sees of its earlier frames: averages of their features.

One frame is a noisy view of a state that changes slowly. Averages remove that noise, and their
difference shows the trend.
"""

import numpy as np
from numpy.typing import NDArray

# As shares of the frames. An average weighs a frame half as much as the one this much later.
_HALF_LIVES = (1 / 12, 1 / 3)
_SHORTENED_SHARE = 0.2
_SHORT_LENGTHS = (1, 1, 2, 4)


def history_width(frame_width: int) -> int:
    return frame_width * (1 + len(_HALF_LIVES)) + 1


def with_history(features: NDArray[np.float32], index: NDArray[np.int32]) -> NDArray[np.float32]:
    """Each row's own features, their averages, and how little history those rest on.

    `features` has a row for each file. `index` [rows, frames] are each row's files, earliest first.
    """
    ages = np.arange(index.shape[1])[::-1] / index.shape[1]
    columns = [features[index[:, -1]]]
    for half_life in _HALF_LIVES:
        weights = 0.5 ** (ages / half_life)
        weighted = (weight * features[files] for weight, files in zip(weights, index.T, strict=True))
        columns.append(sum(weighted, np.zeros(())) / weights.sum())
    # The first frame stands in for those that a row lacks.
    seen = 1 + (np.diff(index) != 0).sum(1, keepdims=True)
    return np.hstack([*columns, 2 / np.sqrt(seen)], dtype=np.float32)


def shortened(sources: NDArray[np.intp], seed: int) -> NDArray[np.intp]:
    """[rows, frames], where some rows have lost most of their earlier frames.

    Otherwise only the start of a sequence would lack them, and a model would be too sure of a lone frame.
    """
    rng, (rows, frames) = np.random.default_rng(seed), sources.shape
    lengths = np.where(rng.random(rows) < _SHORTENED_SHARE, rng.choice(_SHORT_LENGTHS, rows), frames)
    return np.take_along_axis(sources, np.maximum(np.arange(frames), frames - lengths[:, None]), 1)
