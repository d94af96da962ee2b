"""Numbers as people write them: either decimal mark, grouped thousands, a unit, a word for empty."""

import re
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

EMPTY_LABELS = frozenset({"", "?", "na", "n/a", "nan", "null", "<na>", "#n/a"})
# Namibia, sodium and two names, where they are categories.
ALSO_NAMES = ("NA", "Na", "na", "Nan", "Null")
# Among labels these may mean something, as in a garage type of "none".
EMPTY_NUMBERS = EMPTY_LABELS | {
    *("-", "--", "---", "–", "—", ".", "..", "...", "…", "n.a.", "-nan", "nat", "none", "missing", "\\n"),
    *("#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"),
}

# Fortran fills a field with stars, and so do weather services. Elsewhere they may be ratings.
STARS = frozenset("*" * count for count in range(1, 25))
QUALITY_MARK = "[*#†‡]+"

_GAP = " '’\u00a0\u202f\u2009"
_CURRENCY = "$€£¥₹"
_EXPONENT = "(?:[eE][+-]?[0-9]+)?"


def _spelling(mark: str, thousands: str) -> str:
    indian = "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if thousands == "," else ""
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands}{_GAP}][0-9]{{3}})+{indian})"
    return f"[+-]?(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"


_ALREADY_BARE = f"[+-]?[0-9.,]+{_EXPONENT}"
_SPELLING = {".": _spelling(".", ","), ",": _spelling(",", ".")}
_UNIT = re.compile(
    rf"[-(]?([{_CURRENCY}])\s*[-.\d].*|[-+.,\d{_GAP}]*\d\s*((?:[%°{_CURRENCY}]|[^\W\d_])[^\d\s]*)"
)
_RESPELLINGS = {
    # Spreadsheets' two ways of keeping a number as text.
    r"""^(?:="(.*)"|'(.*))$""": r"\1\2",
    "−|^–": "-",
    rf"(\d) ?{QUALITY_MARK}$": r"\1",
    # Fortran's exponent.
    r"(\.\d*)[dD]([+-]\d+)$": r"\1e\2",
}
_BOUND = re.compile(r"[<>≤≥].+|[\d.,]+\+")
_MULTIPLIERS = {"k", "K", "M", "B", "bn", "mn"}


def as_plain(text: pd.Series, empty: frozenset[str]) -> NDArray[np.float64] | None:
    """The values, if each cell is a number as programs write them or is in `empty`. Faster than `parse`."""
    cells = pa.array(text)
    for tidy in (lambda cells: cells, _without_blanks, partial(_with_nulls, empty=empty)):
        with suppress(pa.ArrowInvalid):
            # A failed cast is slow, so the first few cells go ahead.
            tidy(cells[:50]).cast(pa.float64())
            values = tidy(cells).cast(pa.float64())
            if pc.all(pc.is_finite(values), min_count=0).as_py():
                return np.require(values.to_numpy(zero_copy_only=False), requirements="W")
    return None


def _without_blanks(cells: pa.Array) -> pa.Array:
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _with_nulls(cells: pa.Array, empty: frozenset[str]) -> pa.Array:
    cells = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), pa.array(empty, cells.type)), None, cells)


def matches(text: pd.Series, pattern: str) -> NDArray[np.bool_]:
    """`str.fullmatch`, without the milliseconds that pandas spends on looking the pattern over."""
    found = pc.match_substring_regex(pa.array(text, pa.large_string()), f"^(?:{pattern})$")
    return found.to_numpy(zero_copy_only=False)


def bare(text: pd.Series) -> tuple[pd.Series, str]:
    """Filled cells with a plain leading minus and without the unit that they all share, and that unit."""
    if matches(text, _ALREADY_BARE).all():
        return text, ""
    cells = pa.array(text, pa.large_string())
    for pattern, replacement in _RESPELLINGS.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    text = pd.Series(cells, text.index, dtype=str)
    found = _UNIT.fullmatch(text.iloc[0])
    unit = (found[1] or found[2]) if found else ""
    if unit and unit not in _MULTIPLIERS and text.str.contains(unit, regex=False).all():
        text = text.str.replace(
            rf"^([-(]?){re.escape(unit)}|{re.escape(unit)}$", r"\1", regex=True
        ).str.strip()
    else:
        unit = ""
    return text.str.replace(r"^\((.+)\)$|^(.+)-$", r"-\1\2", regex=True), unit


def have_units(text: pd.Series) -> NDArray[np.bool_]:
    return np.array([_UNIT.fullmatch(cell) is not None for cell in text.tolist()], bool)


def is_bound(cell: str) -> bool:
    return _BOUND.fullmatch(cell) is not None


def are_codes(counts: pd.Series) -> bool:
    """Whether the cells that `counts` tallies are a few repeated labels, such as 1, 2, 5a or 3+."""
    distinct = pd.Series(counts.index)
    is_lettered = matches(distinct, r"\d+(?:[A-Za-z]{1,2}|\+)|[A-Za-z]\d+")
    is_lettered &= ~matches(distinct, rf"\d+(?:{'|'.join(_MULTIPLIERS)})")
    are_repeated = len(counts) <= min(counts.sum() / 2, 50) and counts[is_lettered].sum() > 1
    return bool(are_repeated and (is_lettered | matches(distinct, r"\d+")).all())


def fits(text: pd.Series, marks: str = ".,") -> NDArray[np.bool_]:
    """Which cells are numbers when one of `marks` is the decimal mark."""
    return matches(text, "|".join(_SPELLING[mark] for mark in marks))


def evident_mark(text: pd.Series) -> str | None:
    """The decimal mark that fits more cells. Cells such as 12 and 1,234 fit both."""
    lead = int(fits(text, ".").sum()) - int(fits(text, ",").sum())
    return {1: ".", -1: ","}.get(np.sign(lead))


def parse(text: pd.Series, mark: str) -> NDArray[np.float64]:
    """The cells' values, with NaN for those that are not numbers."""
    values = np.full(len(text), np.nan)
    valid = fits(text, mark)
    digits = text[valid].str.replace(f"[{',' if mark == '.' else '.'}{_GAP}]", "", regex=True)
    values[valid] = digits.str.replace(",", ".").astype("float64[pyarrow]").to_numpy(float)
    return values
