"""What a model keeps of its training rows: enough to tell a novel row, and to explain a prediction.

It holds no row, because a model is shared. It is stored with every model: add fields only with defaults.
"""

import base64
import math
from dataclasses import fields
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import BaseModel

from methods.core.image_bank import ImageBank
from methods.core.rows import Rows
from sweep.data.encode import Categorical, Encoder
from sweep.data.novelty import FEWEST_IN_CELL, Detector, Matrix, fit_detector, share_below
from sweep.tables.names import TRUTH_DIGITS, casefold
from sweep.tables.table import Table

_MOST_ROWS, _MOST_IMAGES = 10_000, 1000
_MOST_COLUMNS = 256
MOST_TYPICAL_ROWS = 16
_CELLS_AT_ONCE = 1 << 22
_IMAGES_AT_ONCE = 32
_SELDOM = 0.05


def constant_values(table: Table, roles: dict[str, str], train: NDArray[np.intp]) -> dict[str, str]:
    names = [name for name, role in roles.items() if role.endswith("constant in training")]
    return {name: next(filter(None, table.labels(name)[train]), "") for name in names}


def _is_same_value(label: str, constant: str) -> bool:
    first, second = (TRUTH_DIGITS.get(casefold(text), casefold(text)) for text in (label, constant))
    try:
        numbers = [float(text.replace(",", ".")) for text in (first, second)]
    except ValueError:
        return first == second
    return math.isclose(*numbers, rel_tol=1e-6, abs_tol=1e-10)


def off_constants(table: Table, constants: dict[str, str]) -> NDArray[np.intp]:
    """The numbers of the rows with another value in a column that was constant in training."""
    is_off = np.zeros(len(table), bool)
    for name, constant in constants.items():
        if table.has(name):
            codes, labels = pd.factorize(table.labels(name))
            is_new = [bool(label) and not _is_same_value(label, constant) for label in labels]
            is_off |= np.array(is_new, bool)[codes]
    return np.flatnonzero(is_off)


def _image_statistics(images: ImageBank, numbers: NDArray[np.int64]) -> Matrix:
    """Each channel's mean, contrast and roughness. A trained trunk's features would differ between models."""
    described = []
    for some in np.split(numbers, range(_IMAGES_AT_ONCE, len(numbers), _IMAGES_AT_ONCE)):
        pixels = images.pixels(some)
        roughness = np.abs(np.diff(pixels, append=pixels[..., -1:])).mean((2, 3))
        described.append(np.hstack([pixels.mean((2, 3)), pixels.std((2, 3)), roughness]))
    return np.vstack(described)


def _judged_columns(
    encoder: Encoder, rows: Rows, images: ImageBank | None
) -> tuple[Matrix, NDArray[np.intp]]:
    """The columns that novelty looks at, with NaN for an empty cell, and the feature that each is of."""
    numbers, labels = {}, {}
    if images is not None and rows.image is not None:
        numbers[-1] = _image_statistics(images, rows.image)
    elif encoder.image:
        numbers[-1] = rows.x[:, -encoder.image.width :]
    for at, (feature, columns) in enumerate(zip(encoder.features, encoder.blocks, strict=True)):
        block = rows.x[:, columns]
        is_empty = np.zeros((len(rows), 1), bool) if rows.empty is None else rows.empty[:, at, None]
        if isinstance(feature, Categorical):
            is_unknown = ~block.any(1, keepdims=True)
            own = np.hstack([is_unknown, block[:, : len(feature.categories)]])
            labels[at] = own if "" in feature.categories else np.where(is_empty, np.nan, own)
        else:
            # A series' new rows are later than all before, and no stranger for it.
            numbers[at] = np.where(is_empty, np.nan, block[:, int(feature.open_ended) :])
    blocks = numbers | labels
    owners = np.repeat(list(blocks), [block.shape[1] for block in blocks.values()])
    return np.hstack(list(blocks.values()), dtype=float), owners


def _unknown_values(encoder: Encoder, rows: Rows) -> dict[str, NDArray[np.bool_]]:
    """For each feature of a few known values, whether each row has another."""
    found: dict[str, NDArray[np.bool_]] = {}
    for at, (feature, columns) in enumerate(zip(encoder.features, encoder.blocks, strict=True)):
        if isinstance(feature, Categorical):
            is_empty = False if rows.empty is None else rows.empty[:, at]
            found[feature.name] = ~np.logical_or(rows.x[:, columns].any(1), is_empty)
        elif feature.low == feature.high:
            known = feature.standardise(np.array([feature.low])).astype(rows.x.dtype).item()
            found[feature.name] = rows.x[:, columns.start] != known
    return found


def _quantities(encoder: Encoder, width: int) -> NDArray[np.bool_]:
    """The columns that have a mean, as one that numbers a feature's rarer labels has not."""
    has_mean = np.ones(width, bool)
    for feature, columns in zip(encoder.features, encoder.blocks, strict=True):
        if isinstance(feature, Categorical) and feature.rarer:
            has_mean[columns.stop - 1] = False
    return has_mean


def _as_strata(centres: Matrix, strata: Matrix) -> Matrix:
    """Each column's sorted `strata` in the order of its `centres`. Means alone would lack its spread."""
    return np.take_along_axis(strata, centres.argsort(0, kind="stable").argsort(0), 0)


def _typical_rows(x: Matrix, mean: Matrix) -> Matrix:
    """Made-up rows with the training rows' mean, and roughly their spread and correlations.

    The rows are halved along their main axis, again and again, so that neighbours in the result are alike.
    """
    cells = [x]
    while len(cells) < MOST_TYPICAL_ROWS and min(map(len, cells)) >= 2 * FEWEST_IN_CELL:
        halves = []
        for cell in cells:
            centred = cell - cell.mean(0)
            position = centred.sum(1)
            for _ in range(8):
                position = centred @ (centred.T @ position)
                position /= np.abs(position).max() or 1
            halves += np.array_split(cell[position.argsort(kind="stable")], 2)
        cells = halves
    strata = np.array([part.mean(0) for part in np.array_split(np.sort(x, 0), len(cells))])
    # A column of 0s and 1s takes the shift in its one mixed stratum, as a tree would split any other value.
    is_mixed = (strata != strata.round()) | (strata == strata.round()).all(0)
    strata += (mean - strata.mean(0)) * is_mixed / is_mixed.mean(0)
    return _as_strata(np.array([cell.mean(0) for cell in cells]), strata)


class TrainingReference(BaseModel):
    constants: dict[str, str] = {}
    """The columns that are no features because they had one value, with that value."""
    unknown_shares: dict[str, float] = {}
    """For a feature of a few known values, the share of the training rows with another, if that is small."""
    packed: str
    """Arrays, as safetensors in base64."""

    @classmethod
    def fit(cls, encoder: Encoder, rows: Rows, images: ImageBank | None, constants: dict[str, str]) -> Self:
        """From the encoded rows that the model trains on."""
        most = min(
            _MOST_ROWS if images is None else _MOST_IMAGES, 4 * _CELLS_AT_ONCE // (rows.x.shape[1] or 1)
        )
        sample = rows.take(np.random.default_rng(0).permutation(len(rows))[:most])
        has_mean = _quantities(encoder, rows.x.shape[1])
        typical = _typical_rows(sample.x[:2048].astype(float) * has_mean, rows.x.mean(0, float) * has_mean)
        arrays: dict[str, Any] = {"typical": typical.astype(np.float32)}
        x, owners = _judged_columns(encoder, sample, images)
        if len(owners):
            varies = np.flatnonzero(np.fmax.reduce(x) > np.fmin.reduce(x))
            arrays["columns"] = columns = varies[:_MOST_COLUMNS] if len(varies) else np.zeros(1, np.int64)
            detector, arrays["quantiles"] = fit_detector(x[:, columns], owners[columns], sample.groups)
            arrays |= vars(detector)
        packed = safetensors.numpy.save({name: np.ascontiguousarray(own) for name, own in arrays.items()})
        shares = {name: float(own.mean()) for name, own in _unknown_values(encoder, rows).items()}
        return cls(
            constants=constants,
            unknown_shares={name: share for name, share in shares.items() if share <= _SELDOM},
            packed=base64.b64encode(packed).decode(),
        )

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return safetensors.numpy.load(base64.b64decode(self.packed))

    def typical_rows(self, most: int) -> Matrix:
        """Encoded rows, as many as a power of 2 up to `most`, whose mean is the training rows'."""
        typical = self._arrays["typical"].astype(float)
        count = min(len(typical), 2 ** int(math.log2(max(most, 1))))
        shape = (count, len(typical) // count, typical.shape[1])
        return _as_strata(typical.reshape(shape).mean(1), np.sort(typical, 0).reshape(shape).mean(1))

    def novelty(
        self, encoder: Encoder, rows: Rows, images: ImageBank | None, is_off_constant: NDArray[np.bool_]
    ) -> Matrix:
        """Of encoded `rows`. They lack the constant columns, so `off_constants` must judge those."""
        arrays, novelty = self._arrays, np.zeros(len(rows))
        if "quantiles" in arrays:
            detector = Detector(**{field.name: arrays[field.name] for field in fields(Detector)})
            step = max(1, _CELLS_AT_ONCE // (rows.x.shape[1] or 1))
            for start in range(0, len(rows), step):
                some = slice(start, start + step)
                x = _judged_columns(encoder, rows.take(some), images)[0]
                novelty[some] = share_below(
                    arrays["quantiles"], detector.unusualness(x[:, arrays["columns"]])
                )
        for name, is_unknown in _unknown_values(encoder, rows).items():
            if name in self.unknown_shares:
                novelty = np.maximum(novelty, round(1 - self.unknown_shares[name], 4) * is_unknown)
        return np.maximum(novelty, is_off_constant)
