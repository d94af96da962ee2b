import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sweep.common.errors import InputError
from sweep.data.build import load_data
from sweep.data.encode import Categorical, Date, Encoder
from sweep.tables.read import read_table

# Saved models hold this. It must keep opening, with the same result.
FORMAT_1 = """{"format": 1, "missing": ["-999"], "features": [
  {"name": "size", "kind": "numeric", "fill": 12, "mean": 10, "std": 2, "low": 5, "high": 15},
  {"name": "plant", "kind": "categorical", "categories": ["north", "south"], "rare": ["east"]},
  {"name": "at", "kind": "date", "fill": 0, "mean": 0, "std": 21600, "low": 0, "high": 86400,
   "cycles": {"day": 86400}, "order": "dmy"}]}"""


def test_format_1_opens():
    encoder = Encoder.model_validate_json(FORMAT_1)
    rows = [
        ["02/01/1970 00:00", "SOUTH ", "14"],
        ["1970-01-01 06:00", "east", "-999"],
        ["", "", ""],
        ["", "west", "10"],
        ["", "north", "16"],
    ]
    table = read_table(pd.DataFrame(rows, columns=["At", "plant", "size"]))
    expected = [[2, 0, 1, 4, 0, 1], [1, 0, 0, 1, 1, 0], [1, 0, 0, 0, 0, 0], [0] * 6, [3, 1, 0, 0, 0, 0]]
    assert_allclose(encoder.transform(table).x, expected, atol=1e-6)
    assert encoder.outside_training(table).tolist() == [False, False, False, True, True]
    assert len(encoder.encoded_names) == 6


def test_a_stored_encoder_gives_a_file_what_training_gave_the_frame(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"T": rng.normal(size=60), "t": rng.normal(size=60), "y": rng.normal(size=60)})
    frame = frame.assign(day=pd.date_range("2024-01-01", periods=60), grade=rng.choice([1.0, 2, np.nan], 60))
    dataset = load_data(frame, target="y", categorical="grade")
    encoder = Encoder.model_validate_json(dataset.encoder.model_dump_json())
    frame.iloc[:, ::-1].to_csv(tmp_path / "t.csv", sep=";", decimal=",", date_format="%d.%m.%Y")
    x, test = encoder.transform(read_table(tmp_path / "t.csv")).x, dataset.held_out["test"]
    assert x.dtype == np.float32
    assert_array_equal(x[test.row], test.x)
    for absent in ("T", "day"):
        with pytest.raises(InputError, match=f"'{absent}'"):
            encoder.transform(read_table(frame.drop(columns=absent)))


@pytest.mark.parametrize(
    ("hours", "count", "cycles"), [(1, 24, ["day"]), (24, 400, ["year", "week"]), (730, 30, ["year"])]
)
def test_a_date_gets_the_cycles_that_its_spacing_can_show(hours, count, cycles):
    assert list(Date.fit("at", 3600.0 * hours * np.arange(count)).cycles) == cycles


def test_a_slip_of_case_is_no_category_of_its_own():
    labels = np.array(["Yes"] * 20 + ["yes"] + ["Aa", "aa"] * 5, object)
    assert Categorical.fit("c", labels).categories == ["Aa", "Yes", "aa"]


def test_booleans_may_come_back_as_ones_and_zeros():
    frame = pd.DataFrame({"wet": [True, False] * 30, "y": np.arange(60.0)})
    encoder = load_data(frame, target="y").encoder
    assert_array_equal(*(encoder.transform(read_table(rows)).x for rows in (frame, frame.astype(int))))


def test_after_decimal_commas_a_lone_point_is_not_taken_for_a_decimal(tmp_path):
    (tmp_path / "train.tsv").write_text("mass\ty\n" + "".join(f"{n}.150\t{n},5\n" for n in range(1, 61)))
    (tmp_path / "new.tsv").write_text("mass\tname\n5.150\ta\n6.150\tb\n")
    encoder = load_data(tmp_path / "train.tsv", target="y", decimal=",").encoder
    with pytest.raises(InputError, match="--decimal"):
        encoder.transform(read_table(tmp_path / "new.tsv"))


def test_in_a_table_with_no_header_a_whole_number_names_a_column_of_stds(tmp_path):
    np.savetxt(tmp_path / "t.csv", np.random.default_rng(0).random((60, 4)), delimiter=",")
    for entry, source in (("1=3", "3"), ("1=3.0", 3.0), ({"1": 3}, 3.0)):
        assert load_data(tmp_path / "t.csv", target="4", input_std=entry).encoder.input_std == {"1": source}


def test_numbers_that_print_alike_are_one_slice():
    frame = pd.DataFrame({"dose": [0.3, 0.1 + 0.2, 0.5] * 40, "y": np.arange(120.0)})
    dataset = load_data(frame, target="y", slice="dose")
    labels = dataset.slices["dose"]
    assert list(map(float, labels)) == frame.dose[labels.index].round(6).tolist()


def test_labels_that_the_model_cannot_tell_apart_are_not_stored():
    labels = [f"common{n}" for n in range(50)] * 20 + [f"person{n}@example.org" for n in range(149)]
    frame = pd.DataFrame({"who": labels, "y": np.arange(len(labels)) % 7.0})
    encoder = load_data(frame, target="y", folds=1).encoder
    assert "example.org" not in encoder.model_dump_json()
    assert_array_equal(encoder.outside_training(read_table(frame)), frame.who.str.contains("@"))


@pytest.mark.parametrize(("people", "rows_each"), [(149, 1), (149, 2), (20, 1)])
def test_a_label_of_a_row_or_two_is_not_stored_among_many(people, rows_each):
    labels = ["shop", "web", "post"] * 200 + [f"person{n}@example.org" for n in range(people)] * rows_each
    frame = pd.DataFrame(
        {"who": labels, "id": map("x{}".format, range(len(labels))), "y": range(len(labels))}
    )
    [feature] = load_data(frame, target="y", features="who,id").encoder.features
    assert (feature.categories, feature.rare) == (["post", "shop", "web"], [])
