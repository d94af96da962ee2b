"""Each feature's part in a row's mean and std: its Shapley value, against typical training rows."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from methods.core.image_bank import ImageBank
from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.rows import Rows
from search_spaces.likelihoods import ON_THE_REAL_LINE
from sweep.common.errors import InputError
from sweep.data.encode import Categorical
from sweep.data.reference import MOST_TYPICAL_ROWS
from sweep.models.predictor import Predictor
from sweep.models.saved_model import SavedModel
from sweep.models.shapley import Design
from sweep.models.uncertain_inputs import NoisePlan

MOMENTS = ("mean", "std")
# Of one core, as `_microseconds` estimates it. A clock would give other values on every run.
MICROSECONDS_PER_ROW = 20_000
_FEWEST_EVALUATIONS, _MOST_EVALUATIONS = 16, 512
_SCREENED_ROWS = 8
_CELLS_AT_ONCE = 1 << 22
_MEAN_IMAGE = -1


def _microseconds(saved: SavedModel, noise: NoisePlan) -> float:
    """Roughly what predicting one row takes, from the size of the weights and how often each is used."""
    total = 0.0
    for part, state in zip(saved.parts, saved.states, strict=True):
        config = part.entry.config(**part.config)
        passes = getattr(config, "test_samples", 1) * getattr(config, "steps", 1)
        total += 10 + passes * (1 + sum(array.nbytes for array in state.values()) / 25_000)
        if getattr(config, "likelihood", "gaussian") not in ON_THE_REAL_LINE:
            # Its quantiles come from a table of each component's cdf.
            total += 30 + 15 * passes * getattr(config, "ensemble_size", getattr(config, "members", 1))
        if hasattr(config, "kernel") and not hasattr(config, "inducing_points"):
            rows = min(part.shape.rows, getattr(config, "kernel_rows", part.shape.rows))
            total += rows / 20 + rows**2 / 20_000
        if part.shape.image:
            total += 1000
    return total * (64 if noise.rule else 1)


def _moments(predictive: Predictive, _: object) -> dict[str, Column]:
    std = predictive.variance.sqrt().numpy() if predictive.has_spread else np.nan
    return {"moments": np.column_stack(np.broadcast_arrays(predictive.mean.numpy(), std))}


def _typical_rows(saved: SavedModel, most: int) -> NDArray[np.floating]:
    """A model in format 1 knows its numbers' means, which are encoded as 0, and no category's share."""
    if saved.reference:
        return saved.reference.typical_rows(most)
    typical = np.zeros((1, saved.parts[0].shape.features))
    for feature, columns in zip(saved.encoder.features, saved.encoder.blocks, strict=True):
        if isinstance(feature, Categorical):
            typical[:, columns] = 1 / len(feature.categories)
    return typical


@dataclass(frozen=True)
class _WithMeanImage:
    images: ImageBank

    def pixels(self, numbers: NDArray[np.int64]) -> NDArray[np.float32]:
        return self.images.pixels(numbers.clip(0)) * (numbers != _MEAN_IMAGE)[:, None, None, None]


class Explainer:
    """A slow model of several folds is played by one of them, and the values are then made to add up.

    One that is still too slow to give every feature its own evaluations plays the weakest as one. Those
    share their value by their slopes, which are measured once on typical rows.
    """

    def __init__(
        self,
        saved: SavedModel,
        predictor: Predictor,
        noise: NoisePlan,
        rows: Rows,
        images: ImageBank | None,
        microseconds_per_row: float = MICROSECONDS_PER_ROW,
    ) -> None:
        if noise.covariance is not None:
            raise InputError("explain cannot split input_covariance among the features. Give input_std.")
        self._saved, self._noise, self._rows = saved, noise, rows
        self._whole = self._played = predictor
        if images is not None:
            predictor.show(_WithMeanImage(images))
        encoder = saved.encoder
        widths = {feature.name: len(feature.encoded_names) for feature in encoder.features}
        widths |= {encoder.image.column: encoder.image.width} if encoder.image else {}
        self.features = list(widths)
        self._owners = np.repeat(np.arange(len(widths)), list(widths.values()))
        affordable = microseconds_per_row / _microseconds(saved.for_new_rows(), noise)
        folds = len({part.fold for part in saved.for_new_rows().parts})
        self.caveats = []
        if affordable < _FEWEST_EVALUATIONS and folds > 1:
            self._played, affordable = predictor.of_one_fold(), (affordable - 1) * folds
            self.caveats.append(
                f"This model is slow, so one of its {folds} folds is explained. "
                "What the others add to a row is split by the sizes of its values."
            )
        budget = int(np.clip(affordable, _FEWEST_EVALUATIONS, _MOST_EVALUATIONS))
        count = min(len(widths), budget // 2)
        if 4 * 2**count <= budget:
            self._typical = _typical_rows(saved, budget // 2**count)
            self._design = Design.exact(count, len(self._typical))
        else:
            pairs = budget // (2 * count)
            self._typical = _typical_rows(saved, pairs)
            self._design = Design.walks(count, len(self._typical), pairs - pairs % len(self._typical))
        self._players = np.arange(len(widths))
        self._joined = np.zeros(len(widths), bool)
        if count < len(widths):
            self._join_weakest()
            self.caveats.append(
                f"This model is too slow to explain all {len(widths)} features one by one. The "
                f"{self._joined.sum()} weakest share one value, which is split by their average slopes."
            )

    def _evaluate(self, rows: Rows, predictor: Predictor | None = None) -> Column:
        """[rows, MOMENTS]."""
        return (predictor or self._played).tabulate(rows, _moments, self._noise)["moments"]

    def _made_up(self, x: NDArray[np.floating]) -> Rows:
        """With the mean image, and no input noise."""
        image = None if self._rows.image is None else np.full(len(x), _MEAN_IMAGE)
        x_std = None if self._rows.x_std is None else np.zeros(x.shape, np.float32)
        return Rows(x.astype(np.float32), x_std=x_std, image=image)

    def _join_weakest(self) -> None:
        """Swap each feature between typical rows, to see how far that moves them."""
        typical = _typical_rows(self._saved, _SCREENED_ROWS)
        others = typical[::-1] if len(typical) > 1 else typical + 1

        def evaluate(x: NDArray[np.floating]) -> Column:
            return self._evaluate(self._made_up(x))

        features = np.arange(len(self.features))
        moved = [
            evaluate(np.vstack([np.where(self._owners == at, others, typical) for at in some]))
            for some in np.array_split(features, 1 + len(features) // 128)
        ]
        moves = np.nan_to_num(np.vstack(moved).reshape(len(features), len(typical), -1) - evaluate(typical))
        self._slopes = np.vstack(
            [np.linalg.lstsq((others - typical)[:, self._owners == at], moves[at])[0] for at in features]
        )
        self._strengths = np.abs(moves).mean(1) + 1e-300
        importance = (self._strengths / self._strengths.sum(0)).sum(1)
        if self._saved.encoder.image:
            importance[-1] = np.inf
        last = self._design.present.shape[1] - 1
        self._players = (-importance).argsort(kind="stable").argsort().clip(max=last)
        self._joined = self._players == last

    def _play(self, rows: Rows) -> Column:
        """The results of the design's evaluations, [rows, MOMENTS, evaluations]."""
        design = self._design
        present = np.tile(design.present[:, self._players], (len(rows), 1))
        typical = np.tile(self._typical[design.typical].astype(np.float32), (len(rows), 1))
        own, is_own = rows.take(np.arange(len(rows)).repeat(len(design.typical))), present[:, self._owners]
        mixed = replace(
            own,
            x=np.where(is_own, own.x, typical),
            x_std=None if own.x_std is None else own.x_std * is_own,
            image=None if own.image is None else np.where(present[:, -1], own.image, _MEAN_IMAGE),
            # Drawing an empty cell's plausible values would take 64 times as long.
            empty=None,
        )
        return self._evaluate(mixed).reshape(len(rows), len(design.typical), -1).mT

    def _explain(self, rows: Rows) -> Column:
        """The baseline and then each feature's value, [rows, MOMENTS, 1 + features]."""
        results = self._play(rows)
        values = (results @ self._design.credit)[..., self._players]
        if self._joined.any():
            by_column = (rows.x - self._typical.mean(0))[:, None] * self._slopes.T
            by_slope = by_column @ (self._owners[:, None] == np.flatnonzero(self._joined))
            rest = values[..., self._joined] - by_slope.sum(2, keepdims=True)
            strengths = self._strengths[self._joined]
            values[..., self._joined] = by_slope + rest * (strengths / strengths.sum(0)).T
        if rows.empty is not None:
            # What the empty cells change, beside being filled, is theirs in equal parts.
            shares = rows.empty / rows.empty.sum(1, keepdims=True).clip(1)
            change = self._evaluate(rows) - results[..., -1]
            values[..., : shares.shape[1]] += change[..., None] * shares[:, None]
        baseline = results[..., ~self._design.present.any(1)].mean(2, keepdims=True)
        if self._played is not self._whole:
            baseline, sizes = self._whole_baseline(rows), np.abs(values) + 1e-300
            rest = self._evaluate(rows, self._whole)[..., None] - baseline - values.sum(2, keepdims=True)
            values += rest * (sizes / sizes.sum(2, keepdims=True))
        return np.concatenate([baseline, values], 2)

    def _whole_baseline(self, rows: Rows) -> Column:
        """[rows, MOMENTS, 1]. Each stratum has its own."""
        given = np.zeros(len(rows), int) if rows.stratum is None else rows.stratum
        (strata, of_row), count = np.unique(given, return_inverse=True), len(self._typical)
        typical = self._made_up(np.tile(self._typical, (len(strata), 1)))
        results = self._evaluate(replace(typical, stratum=strata.repeat(count)), self._whole)
        return results.reshape(len(strata), count, -1).mean(1)[of_row, :, None]

    def columns(self) -> dict[str, Column]:
        """`mean_baseline`, each `mean_from_<feature>`, and the same for `std`."""
        rows = self._rows
        step = max(1, _CELLS_AT_ONCE // (len(self._design.typical) * (16 + rows.x.shape[1])))
        values = np.concatenate(
            [self._explain(rows.take(slice(start, start + step))) for start in range(0, len(rows), step)]
        )
        typical = _typical_rows(self._saved, MOST_TYPICAL_ROWS)
        if len(typical) > len(self._typical):
            # Against few rows, a curved effect is off by a constant. Its mean over all typical rows is that.
            offsets = self._explain(self._made_up(typical))[..., 1:].mean(0)
            values[..., 1:] -= offsets
            values[..., 0] += offsets.sum(1)
        names = ["baseline", *(f"from_{feature}" for feature in self.features)]
        return {
            f"{moment}_{name}": values[:, kind, at]
            for kind, moment in enumerate(MOMENTS)
            for at, name in enumerate(names)
        }
