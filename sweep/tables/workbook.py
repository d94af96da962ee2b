"""Reading a table from one sheet of a workbook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sweep.common.errors import InputError, suggest
from sweep.tables.layout import Layout
from sweep.tables.names import casefold, cell_text, name_columns
from sweep.tables.options import ReadOptions
from sweep.tables.rows import Row
from sweep.tables.table import Table

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_workbook(path: Path, options: ReadOptions, expected: Sequence[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in book.sheet_names}
    except (CalamineError, OSError) as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx or .csv."
        ) from error
    sheet = _choose_sheet(sheets, options.sheet, expected, path.name)
    grid = sheets[sheet]
    rows = (Row(line, [cell_text(cell) for cell in cells]) for line, cells in enumerate(grid, 1))
    filled_rows = [row for row in rows if row.filled]
    layout = Layout(filled_rows, options, expected, path.name)
    layout.last_line = layout.find_last_line(filled_rows)
    body = layout.data_among(filled_rows)
    notes = layout.notes
    if options.sheet is None and sum(map(bool, sheets.values())) > 1:
        notes.insert(0, f"Read the sheet {sheet!r}. --sheet chooses another.")
    header, width = layout.header.cells if layout.header else None, len(grid[0])
    named_and_data = [layout.header, *body] if layout.header else body
    unused = {at for at in range(width) if not any(row.cells[at].strip() for row in named_and_data)}
    positions = name_columns(header, width, unused, notes)
    values = [[_own_value(grid[row.line - 1][at]) for at in positions.values()] for row in body]
    cells = pd.DataFrame(values, columns=list(positions), dtype=object)
    spelled = {name: header[at] for name, at in positions.items()} if header else {}
    return Table(path.name, cells, options, notes, path, lines=[row.line for row in body], header=spelled)


def _own_value(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return None if cell == "" else cell


def _choose_sheet(sheets: dict[str, Any], choice: str | None, expected: Sequence[str], name: str) -> str:
    if choice is not None:
        known = {str(at): sheet for at, sheet in enumerate(sheets, 1)}
        known |= {casefold(sheet): sheet for sheet in sheets}
        if casefold(choice) not in known:
            raise InputError(f"{name} has no sheet {choice!r}. {suggest(choice, sheets)}")
        return known[casefold(choice)]
    wanted = {casefold(column) for column in expected}
    hits = {
        sheet: max(len(wanted & {casefold(cell_text(cell)) for cell in row}) for row in grid[:100])
        for sheet, grid in sheets.items()
        if grid
    }
    best = [sheet for sheet in hits if hits[sheet] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(f"Several sheets of {name} have these columns: {', '.join(best)}. Give --sheet.")
    return max(best or sheets, key=lambda sheet: len(sheets[sheet]))
