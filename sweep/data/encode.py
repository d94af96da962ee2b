"""Turning a table's columns into the standardised matrix that models take.

The JSON of these classes is stored with every model: add fields only with defaults, and rename none.
"""

import hashlib
import re
from itertools import accumulate, pairwise
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from methods.core.layout import Layout, OneHot, find_knots
from methods.core.rows import Rows
from sweep.common.errors import InputError, suggest
from sweep.data.extremes import ABSURD, Fences
from sweep.data.input_std import InputStds, read_stds
from sweep.data.strata import Strata
from sweep.images.spec import ImageInput
from sweep.tables.dates import DAY
from sweep.tables.names import TRUTH_DIGITS, casefold
from sweep.tables.numbers import ALSO_NAMES
from sweep.tables.spelling import FORMAT_1, Spelling
from sweep.tables.table import Table

MOST_CATEGORIES = 50
_MOST_RARER = 20_000
_MANY_LABELS = (10, MOST_CATEGORIES)
# One absurd cell must not overflow a model's float32.
_FARTHEST = 1e9
_CYCLES = {"year": 365.2425 * DAY, "week": 7 * DAY, "day": DAY}


def is_learnable(empty: NDArray[np.bool_]) -> bool:
    """Whether enough training cells are empty to learn what that means: 20, or 5 and a tenth."""
    return bool(empty.sum() >= min(20, max(5, len(empty) / 10)))


class Numeric(BaseModel):
    """Encoded as `(value - mean) / std`. An empty cell takes the value `fill`."""

    name: str
    kind: Literal["numeric"] = "numeric"
    fill: float
    mean: float
    std: float = Field(gt=0)
    low: float
    high: float
    open_ended: bool = False
    """True of the time of a series, where new rows are expected to lie above `high`."""
    spelling: Spelling = FORMAT_1
    flags_empty: bool = False
    """Whether a last column is 1 for an empty cell, and else 0."""
    fences: Fences | None = None
    """A value beyond them takes `fill` too, and goes to a column of its own. It would flatten the others."""

    @classmethod
    def fit(cls, name: str, values: NDArray[np.float64]) -> Self:
        fill = float(np.nanmedian(values))
        filled = np.where(np.isnan(values), fill, values)
        return cls(
            name=name,
            fill=fill,
            mean=filled.mean(),
            std=filled.std() or 1,
            low=filled.min(),
            high=filled.max(),
        )

    @property
    def encoded_names(self) -> list[str]:
        return [self.name, *self._extra_names]

    @property
    def _extra_names(self) -> list[str]:
        far = [f"{self.name}:far"] if self.fences else []
        return [*far, f"{self.name}:empty"] if self.flags_empty else far

    def _extras(self, values: NDArray[np.float64]) -> list[NDArray[np.float64]]:
        far = [self.fences.encode(values)] if self.fences else []
        return [*far, np.isnan(values).astype(float)] if self.flags_empty else far

    def read(self, table: Table) -> NDArray[np.float64]:
        return table.numbers(self.name)

    def values(self, table: Table) -> NDArray[np.float64]:
        """With NaN for an empty cell, and for a fill value of a size that training never saw."""
        values = self.read(table)
        extent = self.fences.farthest if self.fences else self.high - self.low
        if self.spelling == FORMAT_1 or not extent:
            return values
        is_absurd = np.abs(values - self.fill) > ABSURD * extent
        if is_absurd.any():
            table.note(f"Took values of {self.name!r} a million times beyond its range for empty cells.")
            values[is_absurd] = np.nan
        return values

    def is_empty(self, table: Table) -> NDArray[np.bool_]:
        return np.isnan(self.values(table))

    def encode(self, table: Table) -> NDArray[np.float64]:
        values = self.values(table)
        return np.column_stack([self.standardise(values), *self._extras(values)])

    def standardise(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        is_filled = np.isnan(values) | (self.fences.excludes(values) if self.fences else False)
        standardised = (np.where(is_filled, self.fill, values) - self.mean) / self.std
        return standardised.clip(-_FARTHEST, _FARTHEST)[:, None]

    def outside(self, table: Table) -> NDArray[np.bool_]:
        values = self.read(table)
        return (values < self.low) | ((values > self.high) & (not self.open_ended))


class Date(Numeric):
    """Seconds since 1970 as a number, then each cycle's sine and cosine, which are 0 for an empty cell."""

    kind: Literal["date"] = "date"  # type: ignore[assignment]
    cycles: dict[str, float] = {}
    """Periods in seconds."""
    order: Literal["dmy", "mdy"] | None = None
    """How the training file wrote dates, for a later file that leaves it open."""

    @classmethod
    def fit(cls, name: str, values: NDArray[np.float64], order: str | None = None) -> Self:
        moments = np.unique(values[~np.isnan(values)])
        step, span = np.median(np.diff(moments)), np.ptp(moments)
        # A cycle shows only in data that is finer than it and covers a good part of it.
        cycles = {cycle: period for cycle, period in _CYCLES.items() if step <= period / 2 <= span}
        return super().fit(name, values).model_copy(update={"cycles": cycles, "order": order})

    @property
    def encoded_names(self) -> list[str]:
        return [
            self.name,
            *(f"{self.name}:{wave}({cycle})" for cycle in self.cycles for wave in ("sin", "cos")),
            *self._extra_names,
        ]

    def read(self, table: Table) -> NDArray[np.float64]:
        return table.dates(self.name, usual_order=self.order)

    def encode(self, table: Table) -> NDArray[np.float64]:
        seconds = self.values(table)
        waves = [
            wave(2 * np.pi * seconds / period) for period in self.cycles.values() for wave in (np.sin, np.cos)
        ]
        return np.column_stack([self.standardise(seconds), *np.nan_to_num(waves), *self._extras(seconds)])


def _digest(label: str) -> str:
    return hashlib.blake2b(casefold(label).encode(errors="replace"), digest_size=6).hexdigest()


class Categorical(BaseModel):
    """A 0 or 1 per category. A label that is rare or new is 0 in all, and "" is the empty cell."""

    name: str
    kind: Literal["categorical"] = "categorical"
    categories: list[str]
    rare: list[str] = []
    rarer: list[str] = []
    """Digests of the labels beyond the categories, which may be people's names. One column numbers them."""
    kept_words: list[str] = []
    """Those, such as NA for Namibia, that are labels here and empty cells elsewhere."""
    empty_means_na: bool = False
    """True where training had NA and no empty cell, as R writes a table."""

    @classmethod
    def fit(cls, name: str, labels: NDArray[np.object_], shuns_lone_labels: bool = True) -> Self:
        counts = pd.Series(labels).value_counts().sort_index().sort_values(ascending=False, kind="stable")
        usual = counts.groupby(counts.index.map(casefold)).transform("max")
        # One "yes" among many "Yes" is a slip, but the genotypes "Aa" and "aa" are both common.
        known = list(counts.index[(counts == usual) | ((counts > 1) & (counts > usual / 10))])
        kept_words = [word for word in ALSO_NAMES if word in counts.index]
        are_codes = all(re.fullmatch("[A-Z]{2,5}|", label) for label in known)
        # Among many labels, one in a row or two teaches little, and may be somebody's name.
        fewest_rows = 1 + shuns_lone_labels * sum(len(known) > size for size in _MANY_LABELS)
        common = min(MOST_CATEGORIES, (counts.loc[known] >= fewest_rows).sum())
        return cls(
            name=name,
            categories=sorted(known[:common]),
            rare=sorted(known[common:]),
            kept_words=kept_words,
            empty_means_na="NA" in known and "" not in known and not are_codes,
        )

    def numbering_rarer_labels(self, labels: NDArray[np.object_]) -> Self:
        """Those of the training `labels` for which there was no room, and which more than one row has."""
        if len(self.categories) < MOST_CATEGORIES:
            return self
        counts = pd.Series(labels).value_counts().groupby(casefold).sum()
        counts = counts[counts > 1].drop(list(map(casefold, self.categories)), errors="ignore")
        return self.model_copy(update={"rarer": sorted(map(_digest, counts.nlargest(_MOST_RARER).index))})

    def without_rare_labels(self) -> Self:
        """They may be people's names, and a model is shared. Only another case of a category must stay."""
        spellings = set(map(casefold, self.categories))
        return self.model_copy(
            update={"rare": [label for label in self.rare if casefold(label) in spellings]}
        )

    @property
    def encoded_names(self) -> list[str]:
        names = [f"{self.name}={category}" for category in self.categories]
        return [*names, f"{self.name}:rarer"] if self.rarer else names

    def is_empty(self, table: Table) -> NDArray[np.bool_]:
        return self._labels(table) == ""

    def encode(self, table: Table) -> NDArray[np.float64]:
        one_hot = (self._positions(table)[:, None] == np.arange(len(self.categories))).astype(float)
        return np.column_stack([one_hot, self._rarer_numbers(table)]) if self.rarer else one_hot

    def outside(self, table: Table) -> NDArray[np.bool_]:
        return (self._positions(table) < 0) & (self._rarer_numbers(table) == 0) & ~self.is_empty(table)

    def _rarer_numbers(self, table: Table) -> NDArray[np.intp]:
        """From 1, and 0 for any other label."""
        if not self.rarer:
            return np.zeros(len(table), np.intp)
        codes, labels = pd.factorize(self._labels(table))
        return pd.Index(self.rarer).get_indexer(list(map(_digest, labels)))[codes] + 1

    def _labels(self, table: Table) -> NDArray[np.object_]:
        labels = table.labels(self.name, self.kept_words)
        if self.empty_means_na and (labels == "").any():
            table.note(f"Took the empty cells of {self.name!r} for 'NA', as the training rows write them.")
            labels[labels == ""] = "NA"
        return labels

    def _positions(self, table: Table) -> NDArray[np.intp]:
        exact = {label: at for at, label in enumerate(self.categories + self.rare)}
        folded = {casefold(label): at for label, at in exact.items()}
        for word, digit in TRUTH_DIGITS.items():
            if word in folded:
                folded.setdefault(digit, folded[word])
        codes, labels = pd.factorize(self._labels(table))
        return np.array([exact.get(label, folded.get(casefold(label), -1)) for label in labels])[codes]


Feature = Numeric | Date | Categorical


class PlausibleValues(BaseModel):
    """What an empty cell may have held, by feature and as encoded. `sweep.data.empty_cells` draws from it."""

    quantiles: dict[str, list[float]] = {}
    correlation: list[list[float]] = []
    """Between the normal scores of the features that have `quantiles`."""
    shares: dict[str, list[float]] = {}
    """Of each category, among the cells that are not empty."""
    learnt: list[str] = []
    """The features that training saw empty so often that the model needs no draws."""


class Encoder(BaseModel):
    """The features in order, with what was learnt about each from the training rows."""

    format: Literal[1] = 1
    features: list[Annotated[Feature, Field(discriminator="kind")]]
    missing: list[str] = []
    """The training table's `--missing` values, which mark empty cells in later tables too."""
    decimal_commas: bool = False
    input_std: InputStds = {}
    image: ImageInput | None = None
    plausible: PlausibleValues | None = None
    strata: Strata | None = None

    @property
    def feature_names(self) -> list[str]:
        """The columns that a table must have."""
        names = [feature.name for feature in self.features]
        return list(dict.fromkeys(names + (self.image.columns if self.image else [])))

    @property
    def rows_are_independent(self) -> bool:
        """Whether a table may be encoded in pieces. A row of several frames needs those before it."""
        return self.image is None or self.image.frames == 1

    @property
    def encoded_names(self) -> list[str]:
        """A name for each column of the matrix, apart from an image's."""
        return [name for feature in self.features for name in feature.encoded_names]

    @property
    def blocks(self) -> list[slice]:
        """Each feature's columns of the matrix."""
        stops = accumulate((len(feature.encoded_names) for feature in self.features), initial=0)
        return [slice(start, stop) for start, stop in pairwise(stops)]

    def layout(self, x: NDArray[np.float32]) -> Layout:
        """Of the matrix, whose training rows are `x`."""
        one_hot, empty_flags = [], {}
        for feature, columns in zip(self.features, self.blocks, strict=True):
            if isinstance(feature, Categorical):
                one_hot.append(OneHot(columns.start, len(feature.categories), len(feature.rarer)))
            elif feature.flags_empty:
                empty_flags[columns.start] = columns.stop - 1
        return Layout(tuple(one_hot), empty_flags, find_knots(x, tuple(one_hot)))

    @property
    def needed_columns(self) -> list[str]:
        """The features, the columns that hold their stds, and that of --calibrate-by."""
        stds = [source for source in self.input_std.values() if isinstance(source, str)]
        return list(dict.fromkeys(self.feature_names + stds + ([self.strata.column] if self.strata else [])))

    @property
    def noisy_columns(self) -> tuple[int, ...]:
        return tuple(sorted(self.numeric_column(name)[0] for name in self.input_std))

    def numeric_column(self, name: str) -> tuple[int, float]:
        """Where a feature that may have noise is in the matrix, and the std that it is divided by."""
        if self.image:
            raise InputError("--input-std and --propagation do not work with images. Leave them out.")
        column = 0
        for feature in self.features:
            if feature.name == name:
                if type(feature) is not Numeric:
                    raise InputError(
                        f"--input-std: {name!r} is a {feature.kind} column. Only numbers can have a std."
                    )
                return column, feature.std
            column += len(feature.encoded_names)
        raise InputError(f"--input-std: {name!r} is not a feature. {suggest(name, self.feature_names)}")

    def with_stds(self, stds: InputStds) -> "Encoder":
        for name in stds:
            self.numeric_column(name)
        return self.model_copy(update={"input_std": stds})

    def transform(self, table: Table, rows: NDArray[np.intp] | None = None) -> Rows:
        """The table's `rows`, or all of them, with no target.

        With images, a row's `image` is its number in `image.bank(table)`, and their headers are checked.
        """
        table = self._checked(table)
        chosen = slice(None) if rows is None else rows
        x = np.zeros((len(table if rows is None else rows), len(self.encoded_names)), np.float32)
        is_empty = np.zeros((len(x), len(self.features)), bool, order="F")
        for at, (feature, columns) in enumerate(zip(self.features, self.blocks, strict=True)):
            x[:, columns] = feature.encode(table)[chosen]
            is_empty[:, at] = feature.is_empty(table)[chosen]
        empty = is_empty if is_empty.any() else None
        stratum = self.strata.numbers(table)[chosen] if self.strata else None
        if self.image:
            self.image.bank(table).check()
            return Rows(x, image=np.arange(len(table))[chosen], empty=empty, stratum=stratum)
        if not self.input_std:
            return Rows(x, empty=empty, stratum=stratum)
        x_std = np.zeros_like(x)
        for name, source in self.input_std.items():
            column, scale = self.numeric_column(name)
            x_std[:, column] = (read_stds(table, name, source, rows)[chosen] / scale).clip(max=_FARTHEST)
        return Rows(x, x_std=x_std, empty=empty, stratum=stratum)

    def outside_training(self, table: Table) -> NDArray[np.bool_]:
        """The rows [rows] with a feature beyond the training rows' range, or a new category."""
        table = self._checked(table)
        return np.logical_or.reduce([np.zeros(len(table), bool), *(f.outside(table) for f in self.features)])

    def _checked(self, table: Table) -> Table:
        names = self.feature_names
        # With the features T and t, a table's one column t does not serve as both.
        columns = set(table.columns)
        inexact = [name for name in names if name not in columns]
        absent = [name for name in inexact if not table.has(name) or table.find(name) in names]
        if absent:
            if len(absent) == 1:
                table.find(absent[0])
            raise InputError(
                f"{table.name} lacks the model's features {', '.join(map(repr, absent))}. "
                "Add or rename columns."
            )
        table.follows_decimal_commas = self.decimal_commas
        numeric = (feature for feature in self.features if isinstance(feature, Numeric))
        table.trained_on |= {table.find(feature.name): feature.spelling for feature in numeric}
        return table.with_missing(self.missing)
