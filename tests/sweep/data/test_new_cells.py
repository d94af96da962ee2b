"""An encoder reads new cells as it read its training cells, or refuses them by name."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from sweep.common.errors import InputError
from sweep.data.build import build_dataset, load_data
from sweep.data.conventions import Conventions
from sweep.data.encode import Encoder
from sweep.data.groups import read_groups
from sweep.data.options import DataOptions
from sweep.tables.read import read_table

HOURS = pd.Series(pd.date_range("2023-01-01", periods=60, freq="5h"))
DAYS = pd.Series(pd.date_range("2023-01-01", periods=60, freq="5D"))
COUNTS = pd.Series(range(20, 80))


def trained(cells, conventions=None, **flags):
    frame = pd.DataFrame({"x": cells, "other": np.arange(len(cells)) / 7, "y": np.arange(len(cells)) % 9})
    encoder = build_dataset(frame, DataOptions(target="y", time="", **flags), conventions).encoder
    return Encoder.model_validate_json(encoder.model_dump_json())


def encoded(encoder, *cells):
    return encoder.transform(read_table(pd.DataFrame({"x": cells, "other": 1}))).x


@pytest.mark.parametrize(
    ("training", "as_trained", "new"),
    [
        (COUNTS.map("{} kg".format), "50 kg", "50kg"),
        (COUNTS.map("{} kg".format), "50 kg", 50),
        (COUNTS.map("{}%".format), "50%", 50),
        (COUNTS / 7, 1.234, "1.234"),
        (HOURS.dt.strftime("%F %R+09:00"), "2023-01-05 06:00+09:00", "2023-01-05 06:00"),
        (HOURS.dt.strftime("%F %T,0+09:00"), "2023-01-05 06:00+09:00", "2023-01-05 06:00"),
        (HOURS.dt.strftime("%F %T +0900 (JST)"), "2023-01-05 06:00+09:00", "2023-01-05 06:00"),
        (HOURS.dt.tz_localize("Asia/Tokyo"), "2023-01-04 21:00Z", pd.Timestamp("2023-01-05 06:00")),
        (DAYS.dt.strftime("%m.%d.%Y"), "2023-02-10", "02.10.2023"),
        (DAYS.dt.strftime("%d/%m/%Y"), "2023-10-02", "02.10.2023"),
        (COUNTS.map("13/01/19{}".format), "1925-01-13", "13/01/25"),
        (DAYS.dt.strftime("%d/%m/%y"), "2031-01-13", "13/01/31"),
        (pd.to_timedelta(COUNTS, "h"), pd.Timedelta(hours=2), "02:00:00"),
        (pd.to_timedelta(COUNTS, "h"), pd.Timedelta(days=2), "2 days"),
    ],
)
def test_another_spelling_means_the_same(training, as_trained, new):
    encoder = trained(training)
    assert "x" in encoder.feature_names
    assert_allclose(encoded(encoder, new), encoded(encoder, as_trained))


@pytest.mark.parametrize(
    ("training", "new"),
    [
        (COUNTS.map("{} kg".format), "50 lb"),
        (COUNTS.map("{} kg".format), "50 g"),
        (COUNTS.map("${}".format), "€50"),
        (COUNTS.map("{}%".format), 0.5),
        (COUNTS / 100, "50%"),
        (COUNTS, "50 g"),
        (COUNTS, pd.Timedelta(hours=2)),
        (COUNTS * 100, "2.500"),
        (pd.to_timedelta(COUNTS, "h"), 50),
        (HOURS, "2023-01-05 06:00+09:00"),
        (HOURS, "06:00"),
        (HOURS.dt.strftime("%R"), "2023-01-05 06:00"),
        (DAYS.dt.tz_localize("Europe/Oslo"), "2023-01-05 06:00"),
        (DAYS.dt.strftime("%m/%d/%Y"), "02.10.2023"),
    ],
)
def test_another_meaning_is_refused_by_name(training, new):
    with pytest.raises(InputError, match="olumn 'x'"):
        encoded(trained(training), new)


def test_a_sheets_percentages_are_not_taken_for_a_hundredth(tmp_path):
    pd.DataFrame({"x": [0.5, 7.5], "other": 1}).to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(InputError, match=r"'x'.*stores 50% as 0\.5"):
        trained(COUNTS.map("{}%".format)).transform(read_table(tmp_path / "t.xlsx"))


def test_a_std_is_in_its_features_unit():
    frame = pd.DataFrame({"x": COUNTS.map("{} kg".format), "error": "5 g", "y": COUNTS})
    with pytest.raises(InputError, match=r"'error'.*'g'"):
        load_data(frame, target="y", input_std="x=error")


def test_format_1_reads_as_it_did():
    format_1 = Conventions(remembers_spelling=False)
    assert trained(pd.to_timedelta(COUNTS, "h"), format_1).feature_names == ["other"]
    assert trained(HOURS.dt.strftime("%Y%m%d:%H%M"), format_1).feature_names == ["other"]
    assert trained(["987", "1.234", "2.500"] * 20, format_1).features[0].low == 1.234
    years = trained(["13/01/45", "13/01/99"] * 30, format_1).features[0]
    assert pd.Timestamp(years.high, unit="s").year == 2045
    assert trained(["NA", "ZA", ""] * 20, format_1).features[0].categories == ["", "ZA"]
    assert trained([1e11] * 9 + [*range(51)], format_1).features[0].high == 1e11


def test_na_is_a_category_apart_from_the_empty_cell():
    for labels in (["NA", "ZA", ""], ["NA", "Europe", ""], ["NA", "EU", "APAC"], ["Na", "K", "Cl"]):
        encoder = trained(labels * 20)
        assert encoder.features[0].categories == sorted(labels)
        rows = encoder.transform(read_table(pd.DataFrame({"x": [labels[0], None], "other": 1})))
        assert rows.x[0].tolist() != rows.x[1].tolist()
        assert rows.empty[:, 0].tolist() == [False, True]
    assert trained(["NA", "ZA", ""] * 20, missing="NA").features[0].categories == ["", "ZA"]


@pytest.mark.parametrize("empty", ["NA", ""])
def test_r_and_pandas_may_spell_each_others_empty_cells(empty):
    assert_allclose(*encoded(trained(["red", "blue", empty] * 20), "NA", None))


def test_the_group_na_is_not_that_of_the_empty_cells():
    table = read_table(pd.DataFrame({"country": ["NA", "", "ZA", "NA"]}))
    assert read_groups(table, ["country"], np.arange(4)).tolist() == [0, 1, 2, 0]
