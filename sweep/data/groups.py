"""The sets of rows that must not cross splits: the user's groups, or else replicates."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.tables.names import casefold
from sweep.tables.numbers import ALSO_NAMES
from sweep.tables.spelling import FORMAT_1
from sweep.tables.table import Table

# Past these, the features take so few values that new rows will repeat them too.
_FEWEST_DISTINCT = 20
_MOST_ROWS_PER_DISTINCT = 50
# A set with more of the rows is a common case and no replicate, and would unbalance the splits.
_LARGEST_SHARE = 0.1


def read_groups(table: Table, names: Sequence[str], rows: NDArray[np.intp]) -> NDArray[np.int64]:
    """Rows are of one group if they agree in all of these columns."""
    for name in names:
        if "" in _labels(table, name)[rows]:
            table.note(f"The rows with no {name!r} are kept together, as one group.")
    return _combinations((_folded(table, name, rows) for name in names), len(rows))


def find_replicates(
    table: Table, features: dict[str, str], rows: NDArray[np.intp]
) -> NDArray[np.int64] | None:
    """Numbers the sets of rows with equal features, if there are any. `features` gives each column's kind."""
    columns = (_comparable(table, name, kind, rows) for name, kind in features.items())
    sets = _combinations(columns, len(rows))
    sizes = np.bincount(sets)
    if len(sizes) == len(rows) or not features:
        return None
    is_one_category = list(features.values()) == ["categorical"]
    if is_one_category or len(sizes) < max(_FEWEST_DISTINCT, len(rows) / _MOST_ROWS_PER_DISTINCT):
        table.note(
            f"The features take only {len(sizes):,} distinct value(s), so equal rows may cross splits. "
            "The scores hold for new rows that repeat those values."
        )
        return None
    is_common = sizes[sets] > _LARGEST_SHARE * len(rows)
    sets = pd.factorize(np.where(is_common, -1 - np.arange(len(rows)), sets))[0]
    sizes = np.bincount(sets)
    if sizes.max() == 1:
        return None
    table.note(
        f"{sizes[sizes > 1].sum():,} rows are replicates, with the same features as another. "
        "Each set stays in one split; --group '' lets them cross."
    )
    return sets.astype(np.int64)


def _combinations(columns: Iterable[NDArray[Any]], rows: int) -> NDArray[np.int64]:
    """Numbers the distinct rows. No more columns are read once all differ."""
    codes = np.zeros(rows, np.int64)
    for column in columns:
        own, distinct = pd.factorize(column, use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + own)[0].astype(np.int64)
        if codes.max() + 1 == rows:
            break
    return codes


def _labels(table: Table, name: str) -> NDArray[np.object_]:
    return table.labels(name, () if table.trained_on.get(name) == FORMAT_1 else ALSO_NAMES)


def _folded(table: Table, name: str, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    codes, labels = pd.factorize(_labels(table, name)[rows])
    return pd.factorize(np.array([casefold(label) for label in labels], object))[0][codes]


def _comparable(table: Table, name: str, kind: str, rows: NDArray[np.intp]) -> NDArray[Any]:
    """Equal for cells that mean the same, such as 1.5 and 1.50."""
    try:
        if kind in ("numeric", "date"):
            return (table.numbers if kind == "numeric" else table.dates)(name)[rows]
    except InputError:
        # Fitting the feature says what is wrong.
        return table.labels(name)[rows]
    return _folded(table, name, rows)
