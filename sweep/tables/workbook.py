"""Reading a table from one sheet of a workbook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sweep.common.errors import InputError, suggest
from sweep.tables.cells import cell_text, fold
from sweep.tables.layout import Layout, Row
from sweep.tables.naming import named
from sweep.tables.options import ReadOptions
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
    body = layout.data_among(layout.above_footer(filled_rows, layout.first_data))
    notes = layout.notes
    if options.sheet is None and sum(map(bool, sheets.values())) > 1:
        notes.insert(0, f"Read the sheet {sheet!r}. --sheet chooses another.")
    cells = pd.DataFrame([[_own_value(cell) for cell in grid[row.line - 1]] for row in body], dtype=object)
    table = Table(path.name, cells, options, notes, path, lines=[row.line for row in body])
    blank = {at for at in range(cells.shape[1]) if not any(row.cells[at].strip() for row in body)}
    return named(table, layout.header.cells if layout.header else None, blank)


def _own_value(cell: Any) -> Any:
    return None if cell == "" else int(cell) if isinstance(cell, float) and cell.is_integer() else cell


def _choose_sheet(sheets: dict[str, Any], choice: str | None, expected: Sequence[str], name: str) -> str:
    if choice is not None:
        known = {str(at): sheet for at, sheet in enumerate(sheets, 1)} | {
            fold(sheet): sheet for sheet in sheets
        }
        if fold(choice) not in known:
            raise InputError(f"{name} has no sheet {choice!r}. {suggest(choice, sheets)}")
        return known[fold(choice)]
    wanted = {fold(column) for column in expected}
    hits = {
        sheet: max(len(wanted & {fold(cell_text(cell)) for cell in row}) for row in grid[:100])
        for sheet, grid in sheets.items()
        if grid
    }
    best = [sheet for sheet in hits if hits[sheet] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(f"Several sheets of {name} have these columns: {', '.join(best)}. Give --sheet.")
    return max(best or sheets, key=lambda sheet: len(sheets[sheet]))
