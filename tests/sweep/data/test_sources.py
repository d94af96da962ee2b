import pytest

from sweep.common.errors import InputError
from sweep.data.sources import read_source, stream_source
from sweep.tables.options import ReadOptions


def test_a_folder_stands_for_its_labels(tmp_path):
    with pytest.raises(InputError, match=r"no labels\.csv"):
        read_source(tmp_path, ReadOptions())
    (tmp_path / "Labels.CSV").write_text("n,y\n1,2\n")
    tables = [read_source(tmp_path, ReadOptions()), *stream_source(tmp_path, ReadOptions())]
    assert [table.path for table in tables] == [tmp_path / "Labels.CSV"] * 2
