"""--slice: a label for each row, by which results are broken down."""

import itertools

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweep.common.errors import InputError
from sweep.tables.numbers import ALSO_NAMES
from sweep.tables.table import Table

_MOST_VALUES = 12
_MOST_LABELS = 30
_EMPTY, _OTHER = "(empty)", "(other)"


def bins(values: NDArray[np.float64], edges: list[float], names: tuple[str, ...] = ()) -> pd.Categorical:
    """Each bin holds its lower edge."""
    between = (f"{low:.15g} to <{high:.15g}" for low, high in itertools.pairwise(edges))
    labels = names or (f"<{edges[0]:.15g}", *between, f">={edges[-1]:.15g}")
    codes = np.where(np.isnan(values), len(labels), np.searchsorted(edges, values, side="right"))
    return pd.Categorical.from_codes(codes, [*labels, _EMPTY])


def _rounded_edges(values: NDArray[np.float64]) -> list[float]:
    return sorted({float(f"{value:.8g}") for value in values})


def _edges(spec: str, text: str) -> list[float]:
    try:
        edges = np.array(text.split(","), float)
    except ValueError:
        edges = np.array([np.nan])
    if not np.isfinite(edges).all():
        raise InputError(f"--slice {spec}: the edges must be numbers joined by commas, such as wind=34,64.")
    return sorted(set(edges.tolist()))


def slice_labels(table: Table, spec: str, train: NDArray[np.intp]) -> tuple[str, pd.Categorical]:
    """The column's name, and a label for every row. Many numbers with no edges are cut at their quartiles."""
    if "=" in spec and not table.has(spec):
        column, _, text = spec.rpartition("=")
        name = table.find(column)
        return name, bins(table.numbers(name, "--slice takes edges for numbers only."), _edges(spec, text))
    name = table.find(spec)
    if table.kind(name) == "numeric":
        values = table.numbers(name)
        distinct = np.unique(values[~np.isnan(values)])
        if len(distinct) > _MOST_VALUES:
            return name, bins(values, _rounded_edges(np.nanquantile(values[train], [0.25, 0.5, 0.75])))
        # 0.3 and 0.1 + 0.2 are one value.
        lowest = {f"{value:.15g}": value for value in distinct[::-1]}
        return name, bins(values, sorted(lowest.values())[1:], tuple(reversed(lowest)))
    labels = pd.Series(table.labels(name, ALSO_NAMES)).replace("", _EMPTY)
    common = labels.value_counts().index[:_MOST_LABELS]
    return name, pd.Categorical(labels.where(labels.isin(common), _OTHER))
