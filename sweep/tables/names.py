"""The names of columns."""

import unicodedata
from collections.abc import Collection

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f"))
# pandas and spreadsheets turn each of these into the other.
TRUTH_DIGITS = {"true": "1", "false": "0"}


def casefold(name: str) -> str:
    """What is left of a name when letter case and stray spaces are ignored."""
    return " ".join(unicodedata.normalize("NFKC", name).translate(_INVISIBLE).casefold().split())


def cell_text(value: object) -> str:
    """A typed cell as it would be written. Spreadsheets store 2015 as 2015.0."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def name_columns(
    header: list[str] | None, width: int, unused: Collection[int], notes: list[str]
) -> dict[str, int]:
    """Each column's position under a distinct name, as pandas makes it: a file and its DataFrame must agree.

    The `unused` columns, which have neither a name nor a cell, are left out.
    """
    kept = [at for at in range(width) if at not in unused]
    if not header:
        # An empty column between others keeps its number.
        return {str(at + 1): at for at in range(max(kept, default=-1) + 1)}
    positions: dict[str, int] = {}
    for number, at in enumerate(kept):
        name = base = header[at].strip() or f"Unnamed: {number}"
        copies = 0
        while name in positions:
            copies += 1
            name = f"{base}.{copies}"
        if copies:
            notes.append(f"Several columns are named {base!r}. Column {number + 1} is called {name!r} here.")
        positions[name] = at
    return positions
