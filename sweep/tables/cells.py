"""A table's own cells: which column a name means, where a row stands, and which cells are empty."""

import hashlib
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sweep.common.errors import InputError, suggest
from sweep.tables import numbers
from sweep.tables.options import ReadOptions

_MOST_CACHED_CELLS = 3_000_000
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))

T = TypeVar("T")
# What a table's cells show about how a column is written, or None if they leave it open.
Question = Callable[[Any, str], str | None]


def fold(name: str) -> str:
    """What is left of a name when letter case and stray spaces are ignored."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).casefold().split())


def cell_text(value: object) -> str:
    """A typed cell as it would be written. Spreadsheets store 2015 as 2015.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


class WholeFile:
    """Answers for all of a file's chunks alike, so that a cell's meaning does not depend on its chunk.

    The first chunk that settles a question settles it for all. Finding it may take reading ahead.
    """

    def __init__(self, one_pass: Callable[[], Iterator["Cells"]]) -> None:
        self._one_pass = one_pass
        self._searches: dict[object, tuple[Iterator[Cells], dict[str, str]]] = {}

    def answer(self, question: Question, name: str, missing: Sequence[str]) -> str | None:
        if (key := (question, *missing)) not in self._searches:
            self._searches[key] = self._one_pass(), {}
        chunks, answers = self._searches[key]
        while name not in answers and (chunk := next(chunks, None)):
            chunk = chunk.with_missing(missing)
            # For every column, so that one pass serves them all.
            for column in chunk.columns:
                if column not in answers and (answer := question(chunk, column)) is not None:
                    answers[column] = answer
        return answers.get(name)


@dataclass(eq=False)
class Cells:
    """Named columns of unchanged cells. Reading a column may add to `notes`."""

    name: str
    cells: pd.DataFrame
    options: ReadOptions = field(default_factory=ReadOptions)
    notes: list[str] = field(default_factory=list)
    path: Path | None = None
    separator: str | None = None
    lines: Sequence[int] | NDArray[np.int64] | None = None
    """Each row's line in the file, from 1."""
    header: dict[str, str] = field(default_factory=dict)
    """Each column's name as the file spells it, which may be padded, repeated or empty."""
    whole_file: WholeFile | None = None
    """Set if this is one of several chunks, as is `first_row`."""
    first_row: int = 0
    _cache: dict[object, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.cells)

    @property
    def columns(self) -> list[str]:
        return list(self.cells.columns)

    def has(self, name: str) -> bool:
        return bool(self._matches(name))

    def find(self, name: str) -> str:
        """The column that `name` means."""
        matches = self._matches(name)
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of the columns {matches}. Give its exact name.")
        if not matches:
            headless = self.lines is not None and not self.header
            hint = (
                " No header was found, so they are numbered. Try --header-row or --separator."
                if headless
                else ""
            )
            raise InputError(f"{self.name} has no column {name!r}. {suggest(name, self.columns)}{hint}")
        return matches[0]

    def with_missing(self, missing: Sequence[str]) -> Self:
        """The same table with more values that mark an empty cell."""
        if set(missing) <= set(self.options.missing):
            return self
        options = self.options.model_copy(update={"missing": [*self.options.missing, *missing]})
        return replace(self, options=options)

    def content_hash(self) -> str:
        digest = hashlib.sha256()
        for name in self.columns:
            column = self.cells[name]
            digest.update(f"\x1e{name}\x1e".encode())
            if column.dtype.kind in "iuf":
                digest.update(column.to_numpy(float, na_value=np.nan).tobytes())
            else:
                text = pa.chunked_array(self._text(name)).combine_chunks()
                as_one = pa.LargeListArray.from_arrays([0, len(text)], text)
                digest.update(pc.binary_join(as_one, pa.scalar("\x1f", text.type))[0].as_buffer())
        return digest.hexdigest()[:16]

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        return f"row {self.first_row + row} (from 0)" if self.lines is None else f"line {self.lines[row]}"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def _matches(self, name: str) -> list[str]:
        if name in self.cells.columns:
            return [name]
        return [column for column in self.columns if fold(column) == fold(name)]

    def _cached(self, compute: Callable[[Self, str], T], name: str) -> T:
        """Of a large table only the latest columns are remembered, or it would be held twice over."""
        if (compute, name) not in self._cache:
            result = compute(self, name)
            while self._cache and len(self._cache) * len(self) > _MOST_CACHED_CELLS:
                del self._cache[next(iter(self._cache))]
            self._cache[compute, name] = result
        return self._cache[compute, name]

    def _ask(self, question: Question, name: str) -> str | None:
        if self.whole_file:
            return self.whole_file.answer(question, name, self.options.missing)
        return question(self, name)

    def _text(self, name: str) -> pd.Series:
        return self.cells[name].astype(str).fillna("").str.strip().reset_index(drop=True)

    def _is_empty(self, text: pd.Series, words: frozenset[str]) -> pd.Series:
        empty = text.str.lower().isin(words | self._missing_words)
        if self._missing_numbers:
            empty |= pd.to_numeric(text.str.replace(",", "."), errors="coerce").isin(self._missing_numbers)
        return empty

    @cached_property
    def _missing_words(self) -> set[str]:
        return {marker.strip().lower() for marker in self.options.missing}

    @cached_property
    def _missing_numbers(self) -> list[float]:
        markers = pd.Series(self.options.missing, dtype=str).str.replace(",", ".")
        return pd.to_numeric(markers, errors="coerce").dropna().tolist()

    def _filled(self, name: str) -> pd.Series:
        """The text of the cells that are not empty, indexed by row."""
        return self._cached(Cells._find_filled, name)

    def _find_filled(self, name: str) -> pd.Series:
        text = self._text(name)
        return text[~self._is_empty(text, numbers.EMPTY_NUMBERS)]

    def _refuse(self, name: str, wrong: NDArray[np.bool_], wanted: str, cure: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            cell = self._text(name)[row]
            at_least = "at least " if self.whole_file else ""
            more = f" (the first of {at_least}{wrong.sum():,} such cells)" if wrong.sum() > 1 else ""
            raise InputError(
                f"Column {name!r} of {self.name} has {cell!r} at {self.place(row)}, "
                f"which is not {wanted}{more}. "
                f"Correct it, or give --missing {cell!r} if it marks an empty cell. {cure}".strip()
            )
