"""What the commands that ask a saved model about a whole table begin with."""

from typing import TYPE_CHECKING

from sweep.tables.options import ReadOptions, RowsToPredict

if TYPE_CHECKING:
    from sweep.models.saved_model import SavedModel
    from sweep.tables.table import Table


def model_and_table(
    folder: str, method: str | None, plugin: list[str] | None, data: str, reading: ReadOptions | None
) -> tuple["SavedModel", "Table"]:
    """The table is read as `launch` reads one, so a last row of totals is no row."""
    from sweep.common.plugins import load_plugins
    from sweep.data.sources import read_source
    from sweep.results.loading import read_model

    load_plugins(plugin or [])
    saved = read_model(folder, method)
    options = ReadOptions(**RowsToPredict.of(reading or ReadOptions(), saved.encoder.missing).model_dump())
    return saved, read_source(data, options, [*saved.encoder.feature_names, saved.target])
