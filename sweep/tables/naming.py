"""Giving a table's columns distinct names."""

import pandas as pd

from sweep.tables.table import Table


def named(table: Table, header: list[str] | None, blank: set[int]) -> Table:
    """The table with names for its columns, and without those that have neither a name nor a cell."""
    kept = [at for at in range(table.cells.shape[1]) if at not in blank or (header and header[at].strip())]
    if header:
        names = name_columns(table, [header[at] for at in kept])
        table.header = {name: header[at] for name, at in zip(names, kept, strict=True)}
    else:
        # An empty column between others keeps its number.
        kept = list(range(kept[-1] + 1)) if kept else []
        names = [str(at + 1) for at in kept]
    # One by one, because selecting several would unpack them.
    columns = {name: table.cells.iloc[:, at] for name, at in zip(names, kept, strict=True)}
    table.cells = pd.DataFrame(columns, copy=False)
    return table


def name_columns(table: Table, spelled: list[str]) -> list[str]:
    """Distinct names, made the way pandas makes them, so that a file and its DataFrame agree."""
    names: dict[str, None] = {}
    for at, text in enumerate(spelled):
        name = base = text.strip() or f"Unnamed: {at}"
        copies = 0
        while name in names:
            copies += 1
            name = f"{base}.{copies}"
        if copies:
            table.note(f"Several columns are named {base!r}. Column {at + 1} is called {name!r} here.")
        names[name] = None
    return list(names)
