"""A table's cells as stored: which column a name means, and where the user finds a faulty cell."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from sweep.common.errors import InputError, suggest
from sweep.tables import numbers
from sweep.tables.column import Column
from sweep.tables.names import casefold
from sweep.tables.options import ReadOptions
from sweep.tables.packed import PackedText
from sweep.tables.spelling import Spelling

_MANY_ROWS = 2**16
_MOST_CACHED_CELLS = 1_000_000

# A method of `Column` that says what its cells show of their spelling.
Evidence = Callable[[Column], str | None]


class WholeFile:
    """A streamed file's spelling. The first chunk that shows it, perhaps far ahead, settles it for all."""

    def __init__(self, one_pass: Callable[[], Iterator["Cells"]]) -> None:
        self._one_pass = one_pass
        self._searches: dict[object, tuple[Iterator[Cells], dict[str, str | None]]] = {}

    def spelling(self, evidence: Evidence, name: str, missing: Sequence[str]) -> str | None:
        chunks, found = self._searches.setdefault((evidence, *missing), (self._one_pass(), {}))
        while found.get(name) is None and (chunk := next(chunks, None)):
            # For every column, so that one pass serves them all.
            for other in chunk.columns:
                if found.get(other) is None:
                    found[other] = evidence(Column(chunk.stored[other], missing))
        return found.get(name)


@dataclass(eq=False)
class Cells:
    """The part of a `Table` that gives no cell a meaning."""

    name: str
    stored: pd.DataFrame | PackedText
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
    marks_read: set[str] = field(default_factory=set)
    """The decimal marks of the columns that have been read so far."""
    follows_decimal_commas: bool = False
    """Whether a model's training table had them, so that 5.150 may not be taken for a decimal."""
    trained_on: dict[str, Spelling] = field(default_factory=dict)
    """For a model's features, how its training table wrote them."""
    _recent: dict[str, Column] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.cells if self.lines is None else self.lines)

    @cached_property
    def columns(self) -> list[str]:
        return list(self.stored)

    @property
    def cells(self) -> pd.DataFrame:
        """All columns at once, which for a large text file takes much memory."""
        if isinstance(self.stored, PackedText):
            return pd.DataFrame({name: self.stored[name] for name in self.stored}, copy=False)
        return self.stored

    def has(self, name: str) -> bool:
        return casefold(name) in self._by_casefold

    def find(self, name: str) -> str:
        """The column that `name` means."""
        matches = self._by_casefold.get(casefold(name), [])
        if name in matches:
            return name
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of the columns {matches}. Give its exact name.")
        if not matches:
            hint = suggest(name, self.columns)
            if self.lines is not None and not self.header:
                hint += " No header was found, so they are numbered. Try --header-row or --separator."
            raise InputError(f"{self.name} has no column {name!r}. {hint}")
        return matches[0]

    def column(self, name: str) -> Column:
        """Of a large table only the latest columns are remembered, or it would be held twice over."""
        name = self.find(name)
        if name not in self._recent:
            if len(self._recent) * len(self) >= _MOST_CACHED_CELLS:
                del self._recent[next(iter(self._recent))]
                if len(self) > _MANY_ROWS:
                    pa.default_memory_pool().release_unused()
            self._recent[name] = Column(self.stored[name], self.options.missing)
        return self._recent[name]

    def with_missing(self, missing: Sequence[str]) -> Self:
        """The same table with more values that mark an empty cell."""
        if set(missing) <= set(self.options.missing):
            return self
        options = self.options.model_copy(update={"missing": [*self.options.missing, *missing]})
        return replace(self, options=options)

    def content_hash(self) -> str:
        """Stored sweeps resume by it, so it may never change."""
        digest = hashlib.sha256()
        for name in self.columns:
            column = self.column(name)
            digest.update(f"\x1e{name}\x1e".encode())
            if column.is_stored_as_numbers:
                digest.update(column.cells.to_numpy(float, na_value=np.nan).tobytes())
            else:
                is_text = isinstance(column.cells.dtype, pd.StringDtype)
                for start in range(0, len(self), _MANY_ROWS):
                    rows = slice(start, start + _MANY_ROWS)
                    # pandas spells other types by what all their cells have in common.
                    cells = Column(column.cells.iloc[rows], ()).text if is_text else column.text[rows]
                    text = pa.chunked_array(cells).combine_chunks()
                    as_one = pa.LargeListArray.from_arrays([0, len(text)], text)
                    digest.update(b"\x1f" if start else b"")
                    digest.update(pc.binary_join(as_one, pa.scalar("\x1f", text.type))[0].as_buffer())
        return digest.hexdigest()[:16]

    def place(self, row: int) -> str:
        """Where the user finds a row."""
        return f"row {self.first_row + row} (from 0)" if self.lines is None else f"line {self.lines[row]}"

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def spelling(self, evidence: Evidence, name: str) -> str | None:
        """Every question of spelling passes here, so a cell's meaning does not depend on its chunk."""
        if self.whole_file:
            return self.whole_file.spelling(evidence, name, self.options.missing)
        return evidence(self.column(name))

    @cached_property
    def _by_casefold(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for name in self.columns:
            names.setdefault(casefold(name), []).append(name)
        return names

    def unread(self, name: str, values: NDArray[np.float64]) -> NDArray[np.bool_]:
        """The filled cells that gave no value."""
        return np.isnan(values) & np.isin(np.arange(len(self)), self.column(name).filled.index)

    def fault(self, name: str, row: int, rest: str) -> InputError:
        cell = self.column(name).text[row]
        return InputError(f"Column {name!r} of {self.name} has {cell!r} at {self.place(row)}{rest}".strip())

    def refuse(self, name: str, wrong: NDArray[np.bool_], wanted: str, cure: str) -> None:
        if not wrong.any():
            return
        row = int(wrong.argmax())
        cell = self.column(name).text[row]
        at_least = "at least " if self.whole_file else ""
        more = f" (the first of {at_least}{wrong.sum():,} such cells)" if wrong.sum() > 1 else ""
        advice = f"Correct it, or give --missing {cell!r} if it marks an empty cell."
        if numbers.is_bound(cell):
            advice = (
                "It gives only a bound. Put a number in its place, such as the bound or an estimate: "
                "leaving such cells out would lose the most extreme values."
            )
        raise self.fault(name, row, f", which is not {wanted}{more}. {advice} {cure}")
