"""The largest tables that are taken. Past these, a clear refusal beats running out of memory."""

from sweep.common.errors import InputError

MOST_ROWS = 50_000_000
MOST_COLUMNS = 50_000
MOST_CELLS = 2_000_000_000
MOST_DISTINCT_LABELS = 1_000_000
MOST_LINE_CHARACTERS = 10_000_000
MOST_BLANK_TOP_LINES = 100_000
MOST_WORKBOOK_BYTES = 200_000_000
_FREELY_UNPACKED_BYTES = 300_000_000
_MOST_COMPRESSION = 500


def most_rows(columns: int) -> int:
    return min(MOST_ROWS, MOST_CELLS // max(columns, 1))


def check_line(name: str, characters: int) -> None:
    if characters > MOST_LINE_CHARACTERS:
        raise InputError(
            f"{name} has a line of more than {MOST_LINE_CHARACTERS:,} characters, which is the limit. "
            "Check that each row is on a line of its own."
        )


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    if unpacked > max(_FREELY_UNPACKED_BYTES, _MOST_COMPRESSION * packed):
        raise InputError(
            f"{name} unpacks to more than {_MOST_COMPRESSION} times its size, which is the limit past "
            f"{_FREELY_UNPACKED_BYTES // 10**6} MB. If its rows and lines are sound, unpack it yourself."
        )


def sheet_memory(workbook_bytes: int) -> int:
    """A sheet takes 32 bytes for each cell from its first to its last, empty or not."""
    return 500_000_000 + 50 * workbook_bytes


def check_columns(name: str, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Keep only those that you need, and check that each row is on a line of its own."
        )


def check_size(name: str, rows: int, columns: int) -> None:
    """For a table that is held whole. One that is streamed may have any number of rows."""
    check_columns(name, columns)
    if rows > most_rows(columns):
        raise InputError(
            f"{name} has more than {most_rows(columns):,} rows, the limit for a table of {columns:,} "
            "column(s). Use a sample of it. `uqsweep predict` streams text and Parquet of any length."
        )


def check_categories(column: str, count: int) -> None:
    if count > MOST_DISTINCT_LABELS:
        raise InputError(
            f"{column!r} has {count:,} categories, and the limit is {MOST_DISTINCT_LABELS:,}. "
            "Give it to --group or --drop."
        )
