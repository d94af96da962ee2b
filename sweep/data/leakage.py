"""Signs that a table will flatter every method. They are reported, and change no choice."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from methods.core.thinning import evenly_spaced

_LEAK_CORRELATION = 0.99
_MOST_ROWS = 5000


def likely_leaks(x: NDArray[np.float32], y: NDArray[np.float64], names: list[str]) -> list[str]:
    """Features that all but give the training rows' target away, by value or by rank."""
    some = evenly_spaced(len(y), _MOST_ROWS)
    frame = pd.DataFrame(np.column_stack([x[some], y[some]]))
    strengths = np.zeros(len(names))
    for columns in (frame.to_numpy(), frame.rank().to_numpy()):
        centred = columns - columns.mean(0)
        unit = centred / np.linalg.norm(centred, axis=0).clip(1e-300)
        strengths = np.maximum(strengths, np.abs(unit[:, -1] @ unit[:, :-1]))
    return [
        f"The feature {name!r} looks like a leak: its correlation with the target is {strength:.3f}. "
        "If it will not be known when you predict, --drop it."
        for name, strength in zip(names, strengths, strict=True)
        if strength >= _LEAK_CORRELATION
    ]


def copied_rows(train: tuple[NDArray, NDArray], test: tuple[NDArray, NDArray]) -> list[str]:
    """Each argument is (x, y). A copy has the same features and the same target."""
    train_hashes, test_hashes = (
        pd.util.hash_pandas_object(pd.DataFrame(x).assign(y=y), index=False) for x, y in (train, test)
    )
    copies = int(test_hashes.isin(train_hashes).sum())
    if copies < max(1, 0.01 * len(test_hashes)):
        return []
    return [
        f"{copies:,} of {len(test_hashes):,} test rows have copies in training, which flatters methods that "
        "memorise. Remove the duplicates, or keep them together with --group."
    ]
