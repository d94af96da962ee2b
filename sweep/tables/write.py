"""Writing a table in the format that its path names."""

import io
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sweep.common.errors import InputError
from sweep.common.files import atomic_write
from sweep.tables import parquet
from sweep.tables.delimited import one_byte
from sweep.tables.numbers import matches
from sweep.tables.table import Table
from sweep.tables.text import COMPRESSED

_MOST_SHEET_ROWS = 2**20 - 1
_MOST_CELL_CHARACTERS = 2**15 - 1
_SHEET_DIGITS = 15
_FORMULA_START = r"^[\s\x{a0}\x{feff}]*[-+=@＝＋－＠]"
# A signed number, perhaps with a unit, or dashes for an empty cell.
_HARMLESS = (
    r"(?i)^\s*(?:[-+][$€£¥₹]?[.,]?\d[\d.,' \x{a0}\x{202f}]*(?:e[-+]?\d+)?[\pL%°€$£]*|[-+]inf|-+|\+)\s*$"
)
# No leading zeros, which mark a code.
_WHOLE = rf"-?(?:0|[1-9]\d{{0,{_SHEET_DIGITS - 1}}})"
_FRACTION = r"(?:\.\d{1,20})?(?:[eE][-+]\d\d)?"


def check_format(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix in {".xls", ".xlsb", ".xlsm", ".ods", ".json", ".zip", ".zst", ".tar", ".dta", ".arff"}:
        raise InputError(f"Cannot write {suffix} files. End the name in .csv, .tsv, .parquet or .xlsx.")


def write_table(
    cells: pd.DataFrame | Iterable[pd.DataFrame], path: str | Path, like: Table | None = None
) -> None:
    """Replace `path` atomically with a frame, or with chunks of one. If they raise, it stays as it was.

    Text keeps the separator, decimal mark and column spelling of `like`.
    """
    path = Path(path).expanduser()
    check_format(path)
    frames = iter([cells] if isinstance(cells, pd.DataFrame) else cells)
    first = next(frames)
    header = [like.header.get(name, name) if like else name for name in first]
    frames = chain([first], frames)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as partial:
            if path.suffix.lower() in parquet.SUFFIXES:
                parquet.write_frames(frames, partial)
            elif path.suffix.lower() == ".xlsx":
                _write_workbook(frames, partial, header, like)
            else:
                _write_text(frames, partial, header, like)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from error


def _write_text(frames: Iterator[pd.DataFrame], path: Path, header: list[str], like: Table | None) -> None:
    suffix = _text_suffix(path)
    separator = (like and like.separator) or ","
    if suffix == ".tsv":
        separator = "\t"
    elif (
        suffix == ".csv" and separator.isspace() and like and like.path and _text_suffix(like.path) != ".csv"
    ):
        separator = ","
    decimal = (like and like.separator and like.decimal) or "."
    # On digits, gzip's highest level takes several times as long and saves a tenth.
    level = {"compresslevel": 1} if path.suffix.lower() == ".gz" else {}
    with COMPRESSED.get(path.suffix.lower(), open)(path, "wb", **level) as file:
        for frame in chain([pd.DataFrame([header])], frames):
            file.write(_as_lines([_spelled(column, decimal) for _, column in frame.items()], separator))


def _spelled(column: pd.Series, decimal: str) -> pa.Array:
    if column.dtype.kind in "iuf":
        values = pa.array(column, from_pandas=True)
        if column.dtype.kind == "f" and (column.round() == column).any():
            # pyarrow writes 2.0 as 2, which would be read back as an integer.
            values = pc.replace_substring_regex(values.cast(pa.string()), r"^-?\d+$", r"\0.0")
        return values if decimal == "." else pc.replace_substring(values.cast(pa.string()), ".", decimal)
    if column.dtype.kind == "b":
        return pc.if_else(pa.array(column), "True", "False")
    # As objects, because pandas spells a column of moments by what all its cells have in common.
    return _inert(pa.array((column.astype(object) if column.dtype.kind in "mM" else column).astype(str)))


def _inert(text: pa.Array) -> pa.Array:
    """With an apostrophe before each cell that a spreadsheet would run as a formula."""
    is_harmless = pc.match_substring_regex(text, _HARMLESS)
    is_formula = pc.and_not(pc.match_substring_regex(text, _FORMULA_START), is_harmless)
    return pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)


def csv_text(frame: pd.DataFrame) -> str:
    """A small frame as pandas writes it, but with no formulas."""

    def inert(cell: object) -> object:
        is_suspect = isinstance(cell, str) and not cell[:1].isalnum()
        return _inert(pa.array([cell]))[0].as_py() if is_suspect else cell

    rows = [[inert(cell) for cell in row] for row in frame.to_numpy(object).tolist()]
    return pd.DataFrame(rows, columns=[*map(inert, frame)], dtype=object).to_csv(index=False)


def _as_lines(columns: list[pa.Array], separator: str) -> bytes:
    """pyarrow quotes all text or none, so it is none unless some cell needs it."""
    needs_quotes = rf'["\r\n\x{{{ord(separator):x}}}]'
    if separator == " ":
        # Between spaces, an empty cell would vanish.
        columns = [column.cast(pa.string()).fill_null("NA") for column in columns]
        needs_quotes += "|^$"
    texts = (column for column in columns if not pa.types.is_primitive(column.type))
    is_quoted = any(pc.any(pc.match_substring_regex(text, needs_quotes)).as_py() for text in texts)
    delimiter, lines = one_byte(separator), io.BytesIO()
    how = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if is_quoted else "none"
    )
    pyarrow.csv.write_csv(pa.table(columns, [""] * len(columns)), lines, how)
    return lines.getvalue().replace(delimiter.encode(), separator.encode())


def _text_suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in COMPRESSED else path).suffix.lower()


def _write_workbook(
    frames: Iterator[pd.DataFrame], path: Path, header: list[str], like: Table | None
) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    chunks = []
    for chunk in frames:
        chunks.append(chunk)
        if sum(map(len, chunks)) > _MOST_SHEET_ROWS:
            raise InputError(f"A sheet holds at most {_MOST_SHEET_ROWS:,} rows. Write a .csv or a .parquet.")
    is_untyped = bool(like and like.separator)
    has_points = bool(like and like.separator and like.decimal == ".")
    columns = pd.concat(chunks, ignore_index=True).items()
    frame = pd.DataFrame({name: _for_sheet(column, is_untyped, has_points) for name, column in columns})
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
        try:
            frame.to_excel(writer, header=header, index=False)
        except IllegalCharacterError as error:
            raise InputError(
                "A cell holds a control character, which a sheet cannot. Write a .csv."
            ) from error
        for row in writer.book.active.iter_rows():
            for cell in row:
                # openpyxl takes the text =A1 for a formula, and #N/A for an error.
                if cell.data_type in "fe":
                    cell.data_type = "s"


def _for_sheet(column: pd.Series, is_untyped: bool, has_points: bool) -> pd.Series:
    """A text file's columns of numbers become numbers, and what a sheet would change becomes text."""
    is_text = is_untyped and isinstance(column.dtype, pd.StringDtype)
    if is_text and matches(column, f"(?:{_WHOLE}{_FRACTION if has_points else ''})?").all():
        return column.mask(column == "").astype(float)
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return column.astype(str)
    if column.dtype.kind in "fbmM":
        return column
    return pd.Series([_sheet_cell(cell) for cell in column.tolist()], dtype=object)


def _sheet_cell(cell: object) -> object:
    if isinstance(cell, str) and len(cell) > _MOST_CELL_CHARACTERS:
        raise InputError(f"A sheet's cell holds at most {_MOST_CELL_CHARACTERS:,} characters. Write a .csv.")
    is_long = isinstance(cell, int | Decimal) and len(Decimal(cell).as_tuple().digits) > _SHEET_DIGITS
    return str(cell) if is_long else cell
