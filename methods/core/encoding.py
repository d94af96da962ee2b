"""The hyperparameter `encoding`: from the table's matrix to the columns that one model reads.

It stands in front of the method, so a method needs no code for it, and input noise passes through it.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import ndtri
from torch import Tensor, nn
from torch.nn import functional

from methods.core.label_effects import fit_effects
from methods.core.layout import Layout, OneHot, find_knots
from methods.core.rows import Rows, TrialData
from methods.core.thinning import evenly_spaced
from search_spaces.space import Shape

# Begins the names of its arrays in a model's state.
PREFIX = "encoding."
# With no more labels than this, each has rows enough for a column of its own.
_FEW_LABELS = 10
_ROWS_AT_ONCE = 8192
_EXTREME_LEVEL = 0.005
# Below this share of the first, a component is rounding.
_MOST_COMPONENTS, _LEAST_COMPONENT = 20, 1e-5

Arrays = dict[str, NDArray[Any]]


class InputEncoding(nn.Module):
    """[rows, features] → [rows, `width`]. Each step is skipped where its arrays are absent.

    Attributes:
        ramp_columns, ramps: Each ramp's column, and its start, length, floor, ceiling and mean, [5, ramps].
        ramp_gains: With these, a column becomes the weighted sum of its ramps. Without, they are appended.
        one_hot: The start, common and rarer of each `OneHot` that is read as a whole, [features, 3].
        effects: Those features' effects by code, one feature after another. Each gives a column.
        coded: The features among them whose codes are columns too.
        empty_flags: Columns that become NaN, and the columns that say where, [2, columns].
        rotation: The table's mean, and then the axes that give further columns, [1 + components, features].
        kept: The columns of the table that stay. They come first.
    """

    def __init__(self, arrays: Mapping[str, Tensor]) -> None:
        super().__init__()
        self._names = list(arrays)
        for name, values in arrays.items():
            self.register_buffer(name, values)
        self._features = [OneHot(*row) for row in arrays["one_hot"].tolist()] if "one_hot" in arrays else []

    @classmethod
    def of(cls, arrays: Arrays) -> Self:
        return cls({name: torch.tensor(values) for name, values in arrays.items()})

    def _get(self, name: str) -> Any:
        return self.get_buffer(name) if name in self._names else None

    @property
    def width(self) -> int:
        appended = ("coded",) if "ramp_gains" in self._names else ("coded", "ramp_columns")
        counts = [len(self._get(name)) for name in ("kept", *appended) if name in self._names]
        components = len(self._get("rotation")) - 1 if "rotation" in self._names else 0
        return sum(counts) + components + len(self._features)

    def codes(self, x: Tensor) -> Tensor:
        """[rows, categorical features]. Labels count from 1, and 0 is one that is too rare or new."""
        columns = []
        for feature in self._features:
            stop = feature.start + feature.common
            found, position = x[:, feature.start : stop].max(1)
            rarer = x[:, stop].round().long().clamp(0, feature.rarer) if feature.rarer else 0 * position
            columns.append(torch.where(found > 0.5, position + 1, (feature.common + rarer) * (rarer > 0)))
        return torch.stack(columns, 1)

    def forward(self, x: Tensor) -> Tensor:
        added = []
        if (columns := self._get("ramp_columns")) is not None:
            start, length, floor, ceiling, mean = self._get("ramps").to(x)
            ramps = ((x[:, columns] - start) / length).clamp(floor, ceiling) - mean
            if (gains := self._get("ramp_gains")) is None:
                added.append(ramps)
            else:
                x = x.index_fill(1, columns, 0).index_add(1, columns, ramps * gains.to(x))
        if (rotation := self._get("rotation")) is not None:
            added.append(((x - rotation[0]) @ rotation[1:].T).to(x))
        if self._features:
            codes = self.codes(x)
            if (coded := self._get("coded")) is not None:
                added.append(codes[:, coded].to(x))
            sizes = codes.new_tensor([feature.labels + 1 for feature in self._features])
            added.append(self._get("effects")[codes + sizes.cumsum(0) - sizes].to(x))
        if (flags := self._get("empty_flags")) is not None:
            x = x.index_add(1, flags[0], torch.where(x[:, flags[1]] > 0.5, torch.nan, 0).to(x))
        return torch.cat([x[:, self._get("kept")], *added], 1)

    def encode(self, rows: Rows) -> Rows:
        x = np.empty((len(rows), self.width), np.float32)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(start, start + _ROWS_AT_ONCE)
            x[some] = self(torch.tensor(rows.x[some])).numpy()
        x_std = None if rows.x_std is None else self.encode_std(torch.tensor(rows.x_std)).numpy()
        return replace(rows, x=x, x_std=x_std)

    def encode_std(self, x_std: Tensor) -> Tensor:
        """For a method that reads the features' stds. Its encoding is raw, so only labels change."""
        kept = x_std[:, self._get("kept")]
        return functional.pad(kept, (0, self.width - kept.shape[1]))

    def shape_of(self, table: Shape) -> Shape:
        """What the method sees of a table."""
        kept = self._get("kept").tolist()
        noisy = tuple(kept.index(column) for column in table.noisy if column in kept)
        return replace(table, features=self.width, noisy=noisy)

    def export(self) -> Arrays:
        return {PREFIX + name: self._get(name).cpu().numpy() for name in self._names}


def _ramp_arrays(knots: dict[int, NDArray[np.float64]], bend: bool) -> Arrays:
    """Gorishniy et al. (2022). With `bend`, their sum takes each column to its normal scores."""
    if not knots:
        return {}
    columns = np.concatenate([np.full(own.shape[1] - 1, column) for column, own in knots.items()])
    lower = np.concatenate([own[:, :-1] for own in knots.values()], 1)
    upper = np.concatenate([own[:, 1:] for own in knots.values()], 1)
    lengths, means = upper[0] - lower[0], 1 - (lower[1] + upper[1]) / 2
    floors, ceilings = np.zeros(len(columns)), np.ones(len(columns))
    arrays = {"ramp_columns": columns}
    if bend:
        scores = ndtri(np.clip([lower[1], upper[1]], _EXTREME_LEVEL, 1 - _EXTREME_LEVEL))
        arrays["ramp_gains"] = scores[1] - scores[0]
        # A column's first and last ramps have no end, so a far value is still far.
        floors[np.diff(columns, prepend=-1) != 0] = -np.inf
        ceilings[np.diff(columns, append=-1) != 0] = np.inf
    return arrays | {"ramps": np.stack([lower[0], lengths, floors, ceilings, means])}


def _rotation(x: NDArray[np.float32], columns: list[int]) -> NDArray[np.float64]:
    """To the leading principal components of these columns, each with a variance of 1.

    In a spectrum the signal lies in components far smaller than the first, which hardly move a distance.
    """
    numbers = x[evenly_spaced(len(x), _ROWS_AT_ONCE), columns].astype(float)
    _, lengths, axes = np.linalg.svd(numbers - numbers.mean(0), full_matrices=False)
    count = min(_MOST_COMPONENTS, np.sum(lengths > _LEAST_COMPONENT * lengths[0]))
    rotation = np.zeros((1 + count, x.shape[1]))
    rotation[:, columns] = [numbers.mean(0), *(axes[:count] * np.sqrt(len(numbers)) / lengths[:count, None])]
    return rotation


def _unfitted_arrays(name: str, layout: Layout, x: NDArray[np.float32]) -> Arrays:
    """All but the effects, which alone depend on the targets of the training rows `x`."""
    whole = [
        feature
        for feature in layout.one_hot
        if feature.rarer or (name != "raw" and feature.labels > _FEW_LABELS) or name == "native"
    ]
    dropped = {feature.start + feature.common for feature in whole if feature.rarer}
    if name == "native":
        dropped |= {feature.start + label for feature in whole for label in range(feature.common)}
    arrays = _ramp_arrays(layout.knots, bend=name == "ranks") if name in ("piecewise", "ranks") else {}
    if whole:
        arrays["one_hot"] = np.array([(feature.start, feature.common, feature.rarer) for feature in whole])
    if name == "native" and whole:
        arrays["coded"] = np.arange(len(whole))
    if name == "native" and layout.empty_flags:
        arrays["empty_flags"] = np.array(list(layout.empty_flags.items())).T
        dropped |= set(layout.empty_flags.values())
    if name == "whitened" and layout.knots:
        arrays["rotation"] = _rotation(x, list(layout.knots))
        dropped |= set(layout.knots)
    kept = np.setdiff1d(np.arange(x.shape[1]), np.array(list(dropped), int))
    return arrays | {"kept": kept} if arrays else {}


def fit_encoding(name: str, data: TrialData, seed: int) -> tuple[InputEncoding | None, TrialData]:
    """The encoding of one model's rows, and those rows encoded. It is None if it would change nothing."""
    layout = data.layout or Layout(knots={} if name == "raw" else find_knots(data.train.x))
    arrays = _unfitted_arrays(name, layout, data.train.x)
    if not arrays:
        return None, data
    own_effects = np.empty((len(data.train), 0))
    if "one_hot" in arrays:
        codes = InputEncoding.of(arrays).codes(torch.tensor(data.train.x)).numpy()
        labels = arrays["one_hot"][:, 1:].sum(1)
        fitted = [
            fit_effects(own, count, data.train, seed) for own, count in zip(codes.T, labels, strict=True)
        ]
        arrays["effects"] = np.concatenate([by_code for by_code, _ in fitted])
        own_effects = np.column_stack([by_row for _, by_row in fitted])
    encoding = InputEncoding.of(arrays)
    train = encoding.encode(data.train)
    train.x[:, encoding.width - own_effects.shape[1] :] = own_effects
    first_code = len(arrays["kept"])
    return encoding, replace(
        data,
        train=train,
        val=encoding.encode(data.val),
        noisy=encoding.shape_of(data.shape).noisy,
        layout=Layout(coded=tuple(range(first_code, first_code + len(arrays.get("coded", ()))))),
    )
