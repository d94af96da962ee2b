"""What `--data` may name: a table, a built-in set, or a folder of images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sweep.common.errors import InputError
from sweep.common.files import local_path
from sweep.data.builtin import BUILT_IN
from sweep.data.nasa import read_nasa
from sweep.tables.options import ReadOptions
from sweep.tables.read import Check, read_chunks, read_table
from sweep.tables.table import Table


def read_source(
    source: str | Path | pd.DataFrame,
    options: ReadOptions,
    expected: Sequence[str] = (),
    check_names: Check = lambda head: None,
) -> Table:
    """`read_table`, which here also takes a folder or the name of a built-in set."""
    if isinstance(source, str | Path):
        source = _locate(source)
        if source.is_dir():
            return _read_unlabelled_folder(source, options)
    return read_table(source, options, expected, check_names)


def stream_source(source: str | Path, options: ReadOptions, expected: Sequence[str] = ()) -> Iterator[Table]:
    """`read_chunks`, which here also takes a folder or the name of a built-in set."""
    path = _locate(source)
    if path.is_dir():
        return iter([_read_unlabelled_folder(path, options)])
    return read_chunks(path, options, expected)


def _locate(source: str | Path) -> Path:
    """A folder stands for its labels.csv, if it has one."""
    path = local_path(BUILT_IN[str(source)].path if source in BUILT_IN else source)
    if not path.is_dir():
        return path
    return next((file for file in sorted(path.iterdir()) if file.name.lower() == "labels.csv"), path)


def _read_unlabelled_folder(folder: Path, options: ReadOptions) -> Table:
    table = read_nasa(folder)
    if table is None:
        raise InputError(
            f"{folder} is a folder with no labels.csv. Give the path of a table, "
            "or add a labels.csv with each image's path and target."
        )
    return replace(table, options=options)
