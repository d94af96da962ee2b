"""A table made ready for a sweep: rows split, features encoded, the target standardised."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from methods.core.rows import Rows, TrialData
from search_spaces.target import TargetScale
from sweep.data.conventions import Conventions
from sweep.data.encode import Encoder
from sweep.data.labelling import Labelling
from sweep.data.leakage import copied_rows, likely_leaks
from sweep.data.options import DataOptions
from sweep.data.reference import TrainingReference
from sweep.images.image_set import ImageSet
from sweep.images.spec import ImageInput


@dataclass(frozen=True, kw_only=True)
class HeldOut(Rows):
    """Rows that are scored. `row` counts the source's data rows from 0, and `y` has the target's units."""

    row: NDArray[np.intp]

    def standardised(self, scale: TargetScale) -> Rows:
        """As a trial sees them."""
        rows = Rows(**{field.name: getattr(self, field.name) for field in fields(Rows)})
        return rows.standardised(scale)

    @property
    def resampling_groups(self) -> NDArray[np.integer]:
        """Numbers the sets of rows that are not independent of each other."""
        sets = self.dependent_sets
        return self.row if sets is None else sets


@dataclass(frozen=True, repr=False)
class Dataset(TrialData):
    name: str
    target: str
    encoder: Encoder
    held_out: dict[str, HeldOut]
    notes: list[str]
    column_roles: dict[str, str]
    constants: dict[str, str]
    """The one value of each column that was left out as constant in training."""
    rows_off_constants: NDArray[np.intp]
    """The `row` of each that has another value in one of those columns."""
    options: DataOptions
    """The flags, with columns under their names in the table, and with the defaults that it decided."""
    conventions: Conventions
    content_hash: str
    dropped_rows: int
    target_mean: float
    labelling: Labelling
    training: HeldOut
    calibration: HeldOut | None
    slices: pd.DataFrame
    """A column of labels for each slice, indexed by the test rows' `row`."""
    abstain_above: float | None
    """The threshold that a built-in set brings."""
    image_set: ImageSet | None = None

    def __repr__(self) -> str:
        return f"Dataset({self.name!r}, {self.describe()})"

    @cached_property
    def reference(self) -> TrainingReference:
        """Of the rows that a model trains on, which under folds are the val rows too."""
        rows = self.train if self.folds is None else self.train.join(self.val)
        return TrainingReference.fit(self.encoder, rows, self.images, self.constants)

    def for_trials(self) -> TrialData:
        """The train and val rows alone, so that no trial can see a test row."""
        data = TrialData(**{field.name: getattr(self, field.name) for field in fields(TrialData)})
        if self.images and self.image_set and self.image_set.bank:
            return replace(data, images=self.image_set.bank.covering(len(self.train) + len(self.val)))
        return data

    def with_decoded_images(
        self, image: ImageInput, found: ImageSet, features: NDArray[np.float32] | None = None
    ) -> "Dataset":
        """A frozen backbone's `features` [images, image.width] fill the place left for them in `x`."""
        start, parts = 0, {}
        for name, rows in {"train": self.training, **self.held_out, "calibration": self.calibration}.items():
            if rows is None:
                continue
            numbers = np.arange(start, start + len(rows))
            start += len(rows)
            if features is None:
                parts[name] = replace(rows, image=numbers)
            else:
                parts[name] = replace(rows, x=np.hstack([rows.x[:, : -image.width], features[numbers]]))
        training, calibration = parts.pop("train"), parts.pop("calibration", None)
        return replace(
            self,
            train=training.standardised(self.target_scale),
            val=parts["val"].standardised(self.target_scale),
            training=training,
            held_out=parts,
            calibration=calibration,
            encoder=self.encoder.model_copy(update={"image": image}),
            image_set=found,
            images=None if image.frozen else found.bank,
        )

    def describe(self) -> dict[str, Any]:
        """The `data` part of summary.json."""
        splits = {"train": len(self.train)} | {name: len(rows) for name, rows in self.held_out.items()}
        splits |= {"calibration": len(self.calibration)} if self.calibration else {}
        described: dict[str, Any] = {
            "rows": sum(splits.values()),
            "dropped_rows": self.dropped_rows,
            "target": self.target,
            "target_mean": self.target_mean,
            "features": {feature.name: feature.kind for feature in self.encoder.features},
            "splits": splits,
        }
        if self.conventions.judges_target_kind:
            support = self.target_scale.support
            described |= {"target_kind": support.kind, "bounds": [support.low, support.high]}
        described |= self.labelling.model_dump(exclude_none=True)
        if self.image_set and (image := self.encoder.image):
            described["features"][image.column] = "image"
            described["images"] = image.describe() | {"split": self.image_set.split}
        return described

    def settings(self) -> dict[str, Any]:
        """What decides the rows, by flag name. A sweep resumes only with the same."""
        flags = {
            name.replace("_", "-"): value
            for name, value in self.options.model_dump(exclude={"slice"}).items()
        }
        images = {"images": self.image_set.content_hash} if self.image_set else {}
        return {"data": self.content_hash} | images | flags

    def leakage_warnings(self) -> list[str]:
        train, test = self.training, self.held_out["test"]
        names, seen, unseen = self.encoder.encoded_names, train.x, test.x
        if self.image_set:
            # Two images are the same if their files are.
            start, identities = len(train) + len(self.val), self.image_set.identities
            seen = np.column_stack([seen[:, : len(names)], identities[: len(train)]])
            unseen = np.column_stack([unseen[:, : len(names)], identities[start : start + len(test)]])
        leaks = likely_leaks(train.x[:, : len(names)], train.y, names)
        return leaks + copied_rows((seen, train.y), (unseen, test.y))
