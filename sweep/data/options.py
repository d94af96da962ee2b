"""The flags that say what a table's columns are for."""

# ruff: noqa: RUF012 (pydantic copies defaults)
import math
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from search_spaces.propagation import Rule
from sweep.common.errors import InputError
from sweep.common.flags import COLUMNS, IMAGES, INPUT_NOISE, MAIN, RESULTS, SPLIT, flag
from sweep.tables.options import ReadOptions


class DataOptions(ReadOptions):
    """Column roles and the split. An entry of a column list is one name, or names joined by commas."""

    target: Annotated[str | None, flag(MAIN, "COL,...")] = None
    """The column to predict. With A,B, each gets a sweep of its own, on one split."""
    features: Annotated[list[str], flag(COLUMNS, "COL,...")] = []
    """The columns to predict from. Default: all that have no other role."""
    drop: Annotated[list[str], flag(COLUMNS, "COL,...")] = []
    """Columns to leave out."""
    categorical: Annotated[list[str], flag(COLUMNS, "COL,...")] = []
    """Columns that are categories even if they hold numbers."""
    weight: Annotated[str | None, flag(COLUMNS, "COL")] = None
    """How much each row counts, in training, calibration and every score."""
    target_std: Annotated[str | None, flag(COLUMNS, "STD", allow_leading_hyphen=True)] = None
    """Each label's known error, as a column or one number. Predictions are then of the true value."""
    other_targets: Annotated[list[str], flag(COLUMNS, "COL,...")] = []
    """Targets of other sweeps, which share the split and are no features. --target A,B sets it."""
    group: Annotated[str | None, flag(SPLIT, "COL,...")] = None
    """Rows that agree in these columns never cross splits. Default: rows with equal features; '' for none."""
    time: Annotated[str | None, flag(SPLIT, "COL,...")] = None
    """Test on the latest rows by these columns. Default: a table's only date column; '' for none."""
    series: Annotated[str | None, flag(SPLIT, "COL")] = None
    """With --time: the column that names parallel series, such as shops. All are cut at the same times."""
    split_column: Annotated[str | None, flag(SPLIT, "COL")] = None
    """The column that holds your own split: train, val, test and optionally ood."""
    val_fraction: Annotated[float, flag(SPLIT, "SHARE")] = Field(0.15, gt=0, lt=1)
    """The share of rows that choose hyperparameters."""
    test_fraction: Annotated[float, flag(SPLIT, "SHARE")] = Field(0.15, gt=0, lt=1)
    """The share of rows that are scored once, at the end."""
    folds: Annotated[int | None, flag(SPLIT, "N")] = Field(None, ge=1, le=1_000)
    """Cross-validate the train and val rows; 1 is one split. Default: 5, or past 4,000 rows 1 (2 in time)."""
    calibrate: Annotated[Literal["auto", "none"], flag(RESULTS, "HOW")] = "auto"
    """Correct each model's spread on rows that it did not train on. `none` gives the method as published."""
    calibrate_by: Annotated[str | None, flag(RESULTS, "COL")] = None
    """Calibrate chosen models within each value of this column. A rare or new one takes all rows'."""
    conformal: Annotated[bool, flag(RESULTS)] = False
    """Make every chosen model conformal: by CV+ over the folds, or else on rows set aside for it."""
    target_kind: Annotated[
        Literal["real", "positive", "nonnegative", "count", "fraction"] | None, flag(COLUMNS, "KIND")
    ] = None
    """The values that the target can take. Default: judged from the training rows."""
    bounds: Annotated[str | None, flag(COLUMNS, "LOW,HIGH", allow_leading_hyphen=True)] = None
    """No mean, quantile or sample lies outside these. Either may be empty."""
    target_transform: Annotated[Literal["log", "log1p"] | None, flag(COLUMNS, "KIND")] = None
    """Model the logarithm of a positive, skewed target. Every result is mapped back."""
    input_std: Annotated[list[str], flag(INPUT_NOISE, "COL=STD")] = []
    """A feature's known noise in its units, as COL=VALUE or COL=COL_OF_STDS. Repeatable."""
    propagation: Annotated[Rule | None, flag(INPUT_NOISE, "RULE")] = None
    """Carry noise that training rows lack through methods that do not model it."""
    slice: Annotated[list[str], flag(RESULTS, "COL")] = []
    """Also give metrics for each value or bin of a column, as COL or COL=EDGE,EDGE. Repeatable."""
    min_target: Annotated[float | None, flag(COLUMNS, "X")] = Field(None, allow_inf_nan=False)
    """Leave out the rows whose target is below this."""
    image_column: Annotated[str | None, flag(IMAGES, "COL")] = None
    """The column of image paths, relative to the table. In a labels.csv it is found by itself."""
    image_size: Annotated[int | None, flag(IMAGES, "PIXELS")] = Field(None, ge=8, le=1024)
    """The side that images are resized to. Default: their own, up to 64, or about 128 if frozen."""
    frames: Annotated[int | None, flag(IMAGES, "N")] = Field(None, ge=1, le=32)
    """The consecutive frames of its --group that a row sees, ending with its own. Default: 1, or auto's."""
    frame_order: Annotated[str | None, flag(IMAGES, "COL")] = None
    """The column that orders a group's frames, perhaps the images' own. Default: --time, else the table."""
    frozen_backbone: Annotated[str | None, flag(IMAGES, "NAME")] = None
    """A pretrained timm model, such as resnet18, that turns images into features. '' keeps auto from one."""
    frozen_views: Annotated[int | None, flag(IMAGES, "N")] = Field(None, ge=1, le=8)
    """Average those features over this many turns and mirror images, if orientation does not matter."""
    seed: Annotated[int, flag(SPLIT, "N")] = Field(0, ge=0, lt=2**32)
    """Seeds the split, the search and every trial."""

    @field_validator("target", "group", "time", mode="before")
    @classmethod
    def _list_as_one_entry(cls, value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    @field_validator("bounds", mode="before")
    @classmethod
    def _bounds_in_one_spelling(cls, value: Any) -> str | None:
        ends = _read_bounds(value)
        return (
            None if ends == (None, None) else ",".join("" if end is None else f"{end:.15g}" for end in ends)
        )

    @property
    def stated_bounds(self) -> tuple[float | None, float | None]:
        return _read_bounds(self.bounds)

    @field_validator("target_std", mode="before")
    @classmethod
    def _numbers_as_text(cls, value: Any) -> Any:
        entries = value if isinstance(value, list | tuple) else [value]
        if not all(isinstance(entry, str | Real) for entry in entries):
            return value
        return ",".join(entry if isinstance(entry, str) else str(float(entry)) for entry in entries)

    @field_validator("input_std", mode="before")
    @classmethod
    def _mapping_as_entries(cls, value: Any) -> Any:
        return as_entries(value)


def _read_bounds(given: Any) -> tuple[float | None, float | None]:
    """Python and YAML may give a pair, with None or an infinity for an open end."""
    if given is None:
        return None, None
    parts = given if isinstance(given, list | tuple) else (str(given).strip("[]() ") or ",").split(",")
    texts = ["" if part is None else str(part).strip() for part in parts]
    try:
        low, high = (float(text or default) for text, default in zip(texts, ("-inf", "inf"), strict=True))
    except ValueError:
        low = high = math.nan
    if not low < high:
        raise InputError(
            f"--bounds takes LOW,HIGH with LOW below HIGH, such as '0,100' or '0,', not {','.join(texts)!r}."
        )
    return low if math.isfinite(low) else None, high if math.isfinite(high) else None


def as_entries(given: Any) -> Any:
    """Python and YAML may give a mapping in place of NAME=VALUE entries."""
    if not isinstance(given, Mapping):
        return given
    for name, value in given.items():
        if not isinstance(value, str | Real):
            raise InputError(f"The std of {name!r} must be one number, or the name of a column of stds.")
    return [f"{name}={value if isinstance(value, str) else float(value)}" for name, value in given.items()]
