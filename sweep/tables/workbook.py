"""Reading a table from one sheet of a workbook."""

import subprocess
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from sweep.common.errors import InputError, suggest
from sweep.tables import limits
from sweep.tables.layout import Layout
from sweep.tables.names import casefold, cell_text, name_columns
from sweep.tables.options import ReadOptions
from sweep.tables.rows import Row
from sweep.tables.table import Table

SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_MOST_EMPTY_COLUMNS = 1000
# Only opening a sheet shows its size, and calamine ends its process when memory runs out.
_TRIAL_OPENING = """
import contextlib, resource, sys
import python_calamine
with contextlib.suppress(ValueError):
    resource.setrlimit(resource.RLIMIT_AS, (int(sys.argv[2]),) * 2)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
book = python_calamine.load_workbook(sys.argv[1])
for name in book.sheet_names:
    print(name, flush=True)
    book.get_sheet_by_name(name)
"""

# A sheet's rows that are not blank, by line.
Sheet = dict[int, list[Any]]


def read_workbook(path: Path, options: ReadOptions, expected: Sequence[str]) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    if path.stat().st_size > limits.MOST_WORKBOOK_BYTES:
        most = limits.MOST_WORKBOOK_BYTES // 10**6
        raise InputError(f"{path.name} is past the limit of {most} MB for a workbook. Save it as .csv.")
    try:
        _check_memory(path)
        with CalamineWorkbook.from_path(path) as book:
            names = [_find_sheet(book.sheet_names, options.sheet, path.name)] if options.sheet else []
            sheets = {name: _filled_rows(book.get_sheet_by_name(name)) for name in names or book.sheet_names}
    except (CalamineError, OSError) as error:
        raise InputError(
            f"Cannot read {path} as a workbook: {error}. Save it again as .xlsx or .csv."
        ) from error
    sheet = _choose_sheet(sheets, expected, path.name)
    grid = sheets[sheet]
    rows = (Row(line, [cell_text(cell) for cell in cells]) for line, cells in grid.items())
    filled_rows = [row for row in rows if row.filled]
    layout = Layout(filled_rows, options, expected, path.name)
    layout.last_line = layout.find_last_line(filled_rows)
    body = layout.data_among(filled_rows)
    notes = layout.notes
    if options.sheet is None and sum(map(bool, sheets.values())) > 1:
        notes.insert(0, f"Read the sheet {sheet!r}. --sheet chooses another.")
    header, width = layout.header.cells if layout.header else None, len(filled_rows[0].cells)
    named_and_data = [layout.header, *body] if layout.header else body
    unused = {at for at in range(width) if not any(row.cells[at].strip() for row in named_and_data)}
    positions = name_columns(header, width, unused, notes)
    blanks = {*range(1, body[-1].line if body else 0)} - {row.line for row in filled_rows}
    lines = sorted([row.line for row in body] + [line for line in blanks if layout.keeps_blank(line, False)])
    blank = [""] * width
    values = [[_own_value(grid.get(line, blank)[at]) for at in positions.values()] for line in lines]
    cells = pd.DataFrame(values, columns=list(positions), dtype=object)
    spelled = {name: header[at] for name, at in positions.items()} if header else {}
    return Table(path.name, cells, options, notes, path, lines=lines, header=spelled)


def _own_value(cell: Any) -> Any:
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return None if cell == "" else cell


def _check_memory(path: Path) -> None:
    """Opens every sheet in a process that is held to the limit."""
    most = limits.sheet_memory(path.stat().st_size)
    command = [sys.executable, "-P", "-c", _TRIAL_OPENING, str(path), str(most)]
    trial = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if trial.returncode < 0 or "Cell limit exceeded" in trial.stderr:
        sheet = "".join(f"The sheet {name!r} of " for name in trial.stdout.splitlines()[-1:])
        raise InputError(
            f"{sheet}{path.name} needs more than {most // 10**6:,} MB, the limit for a file of its size. "
            "Delete any stray cell far from the table, which Ctrl+End finds, or save the table as .csv."
        )


def _filled_rows(sheet: Any) -> Sheet:
    top, left = sheet.start or (0, 0)
    rows = enumerate(sheet.to_python(), top + 1)
    grid = {line: [""] * left + cells for line, cells in rows if cells.count("") < len(cells)}
    used = [at for at, cells in enumerate(zip(*grid.values(), strict=True)) if cells.count("") < len(cells)]
    if left + sheet.width - len(used) > _MOST_EMPTY_COLUMNS:
        return {line: [cells[at] for at in used] for line, cells in grid.items()}
    return grid


def _find_sheet(names: list[str], choice: str, name: str) -> str:
    known = {str(at): sheet for at, sheet in enumerate(names, 1)}
    known |= {casefold(sheet): sheet for sheet in names}
    if casefold(choice) not in known:
        raise InputError(f"{name} has no sheet {choice!r}. {suggest(choice, names)}")
    return known[casefold(choice)]


def _choose_sheet(sheets: dict[str, Sheet], expected: Sequence[str], name: str) -> str:
    wanted = {casefold(column) for column in expected}
    hits = {
        sheet: max(
            len(wanted & {casefold(cell_text(cell)) for cell in row}) for row in islice(grid.values(), 100)
        )
        for sheet, grid in sheets.items()
        if grid
    }
    best = [sheet for sheet in hits if hits[sheet] == max(hits.values())]
    if len(best) > 1 and hits[best[0]]:
        raise InputError(f"Several sheets of {name} have these columns: {', '.join(best)}. Give --sheet.")
    return max(best or sheets, key=lambda sheet: max(sheets[sheet], default=0))
