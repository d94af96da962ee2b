"""A fitted model with its preprocessing."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from methods.core.columns import prediction_columns, scored_rows
from methods.core.metrics import INTERVAL_LEVEL, METRICS, Column, summarise
from methods.core.predictive.base import Predictive
from methods.core.rows import Rows
from sweep.common.errors import InputError, warn_of
from sweep.common.own_files import model_folder, new_model_folder
from sweep.data.encode import Encoder
from sweep.data.reference import off_constants
from sweep.data.sources import read_source
from sweep.images.frozen import Extractor
from sweep.images.spec import FROZEN_FILE
from sweep.models.adapting import read_adaptation
from sweep.models.checking import verdict
from sweep.models.explanation import Explainer
from sweep.models.labels import for_recalibration, read_labelled, with_roles
from sweep.models.predictor import Predictor
from sweep.models.recalibrating import recalibrated
from sweep.models.request import PredictionRequest, check_draws, check_probability, side_by_side
from sweep.models.saved_model import PREDICTION_COLUMNS, SavedModel
from sweep.models.suggesting import check_request, suggestions
from sweep.models.uncertain_inputs import NoisePlan, NoiseRequest, plan_noise
from sweep.tables.options import ReadOptions, RowsToPredict
from sweep.tables.table import Table

# The commands give a table that they have read.
Rowset: TypeAlias = pd.DataFrame | str | Path | Table


class Model:
    """What `load_model` and `fit` return. `method`, `target` and `features` say what it is."""

    # Pickles name the public class, so that they outlive any move of this file.
    __module__ = "sweep"

    def __init__(self, saved: SavedModel) -> None:
        self._load(saved)

    def _load(self, saved: SavedModel) -> None:
        self._saved = saved
        self._predictor = Predictor(saved)
        self._extractor: Extractor | None = None
        self._origin: Model | None = None
        self.method: str = saved.method
        self.target: str = saved.target
        self.features: list[str] = saved.encoder.feature_names

    def __repr__(self) -> str:
        return f"Model({self.method!r}, target={self.target!r}, features={self.features})"

    def __getstate__(self) -> dict[str, bytes]:
        """The files that `save` writes, by name."""
        with tempfile.TemporaryDirectory(prefix="uqsweep-") as folder:
            self.save(folder)
            return {path.name: path.read_bytes() for path in sorted(Path(folder).iterdir())}

    def __setstate__(self, files: dict[str, bytes]) -> None:
        folder = Path(tempfile.mkdtemp(prefix="uqsweep-"))
        remove_folder = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
        self._load(SavedModel.read(folder))
        # A frozen backbone's weights are read from their file for as long as the model lives.
        if FROZEN_FILE not in files:
            remove_folder()

    def predict(
        self,
        data: pd.DataFrame | str | Path,
        level: float = INTERVAL_LEVEL,
        quantiles: Sequence[float] = (),
        exceeds: float | Sequence[float] = (),
        *,
        adapt: bool = False,
        time: str | Sequence[str] | None = None,
        explain: bool = False,
        input_std: Mapping[str, float | str] | None = None,
        propagation: str | None = None,
        input_covariance: pd.DataFrame | ArrayLike | None = None,
        input_degrees_of_freedom: float | None = None,
    ) -> pd.DataFrame:
        """The prediction columns for each row of a DataFrame or a file, in the target's units.

        `lower` and `upper` bound the central interval of `level`. Each of `quantiles` adds a column such as
        `q0.1`, and each of `exceeds` one such as `p_above_64`. A value that the method lacks is NaN.
        `explain` adds `mean_from_<feature>` and `std_from_<feature>`, which sum to `mean` and `std` with
        `mean_baseline` and `std_baseline`.

        `adapt` fits `lower` and `upper` to the labels of earlier rows, in the order of the columns `time`.

        `input_std` gives features' noise in their units, each as a number or a column's name, and
        `propagation` the rule that carries it through (default: monte_carlo). `input_covariance` may take
        its place: a DataFrame labelled by feature, or an array over `features`, perhaps one for each row.
        `input_degrees_of_freedom` makes the noise Student t.
        """
        request = PredictionRequest.checked(level, quantiles, exceeds, explain)
        input_std = input_std.to_dict() if isinstance(input_std, pd.Series) else input_std
        noise = NoiseRequest(input_std, propagation, input_covariance, input_degrees_of_freedom)
        table = self._read(data)
        adaptation = read_adaptation(self._saved, table, adapt, time)
        answers = self.answer(table, request, plan_noise(self._saved, table, noise))
        if adaptation:
            answers = adaptation.applied(answers, level)
        warn_of(table.notes)
        return answers.set_axis(data.index) if isinstance(data, pd.DataFrame) else answers

    def sample(self, data: pd.DataFrame | str | Path, count: int = 100, seed: int = 0) -> NDArray[np.float64]:
        """Draws of the target, [rows, count], independent between rows."""
        table = self._read(data)
        check_draws(count, len(table))
        encoded = self._encode(self._predictor.noise.encoder, table)
        warn_of(table.notes)
        rng = np.random.default_rng(seed)
        columns = self._predictor.tabulate(
            encoded, lambda predictive, _: {"draws": predictive.sample(count, rng).T.numpy()}
        )
        return columns["draws"]

    def score(self, data: Rowset, level: float = INTERVAL_LEVEL) -> dict[str, float | None]:
        """Every metric of the model's own distribution, on rows with the target."""
        found = self.check(data, level)
        return {name: found[name] for name in METRICS}

    def check(
        self,
        data: Rowset,
        level: float = INTERVAL_LEVEL,
        *,
        group: str | Sequence[str] | None = None,
        time: str | Sequence[str] | None = None,
    ) -> dict[str, Any]:
        """`score`, and `holds`: False if the intervals' coverage is significantly off `level`.

        `group` and `time` name the columns that tie rows together. They default to those of training.
        """
        check_probability(level, "--level")
        table = self._read_measured(data)
        saved = with_roles(self._saved, table, group=group, time=time)
        rows = self._labelled(saved, table)
        scored = self._predictor.tabulate(
            rows, lambda found, some: scored_rows(found, rows.take(some), level, some)
        )
        warn_of(table.notes)
        return summarise(scored, level) | verdict(saved, scored, rows, level)

    def recalibrate(
        self,
        data: Rowset,
        out: str | Path | None = None,
        *,
        calibrate_by: str | None = None,
        group: str | Sequence[str] | None = None,
        time: str | Sequence[str] | None = None,
    ) -> "Model":
        """A new model, calibrated on rows with the target, and saved in `out` if given.

        `calibrate_by` names a column within whose values to calibrate. It defaults to the model's own.
        """
        if out is not None:
            new_model_folder(out, self._saved.folder)
        table = self._read_measured(data)
        saved = for_recalibration(self._saved, table, calibrate_by, group, time)
        image = saved.encoder.image
        images = image.bank(table) if image and not image.frozen else None
        model = Model(recalibrated(saved, self._labelled(saved, table), images))
        # An unpickled model owns the file of its frozen backbone.
        model._origin = self if image and image.frozen else None
        if out is not None:
            model.save(out)
        warn_of(table.notes)
        return model

    def suggest(self, candidates: Rowset, goal: str, count: int = 1) -> pd.DataFrame:
        """The `count` candidates to measure next, best first, with their own columns and their predictions.

        `goal` is "max" or "min" to find the target's best value, or "learn" to improve the model.
        """
        table = self._read_measured(candidates)
        check_request(goal, count, table)
        noise = self._predictor.noise
        predictions = self.answer(table, PredictionRequest.checked(INTERVAL_LEVEL, (), ()), noise)
        chosen = suggestions(self._saved, table, self._encode(noise.encoder, table), predictions, goal, count)
        warn_of(table.notes)
        cells = table.cells
        if isinstance(candidates, str | Path):
            numeric = [table.find(f.name) for f in noise.encoder.features if f.kind == "numeric"]
            cells = cells.assign(**{name: table.numbers(name) for name in numeric})
        index = candidates.index[chosen.index] if isinstance(candidates, pd.DataFrame) else chosen.index
        return side_by_side(cells.iloc[chosen.index], chosen.reset_index(drop=True)).set_axis(index)

    def save(self, path: str | Path) -> None:
        """Write the model to a folder, which `load_model` and `uqsweep predict` take."""
        try:
            self._saved.write(model_folder(path))
        except OSError as error:
            raise InputError(
                f"Cannot save the model in {path}: {error.strerror}. Choose another folder."
            ) from None

    # For `uqsweep predict`, which reads a table in chunks. It is not public.
    def answer(self, table: Table, request: PredictionRequest, noise: NoisePlan) -> pd.DataFrame:
        def columns_of(predictive: Predictive, rows: object) -> dict[str, Column]:
            columns = prediction_columns(predictive, request.level)
            if predictive.has_intervals:
                for name, probability in request.quantiles.items():
                    columns[name] = predictive.quantile(probability).numpy()
                for name, threshold in request.thresholds.items():
                    columns[name] = 1 - predictive.cdf(torch.full_like(predictive.mean, threshold)).numpy()
            return columns

        encoder = noise.encoder
        rows = self._encode(encoder, table)
        frame = pd.DataFrame(self._predictor.tabulate(rows, columns_of, noise))
        frame = frame.reindex(columns=[*PREDICTION_COLUMNS, *request.quantiles, *request.thresholds])
        reference, image = self._saved.reference, encoder.image
        images = image.bank(table) if image and not image.frozen else None
        frame["outside_training"] = encoder.outside_training(table)
        frame["novelty"] = np.nan
        if reference:
            is_off = np.isin(np.arange(len(rows)), off_constants(table, reference.constants))
            frame["novelty"] = reference.novelty(encoder, rows, images, is_off)
        if not request.explain:
            return frame
        explainer = Explainer(self._saved, self._predictor, noise, rows, images)
        for caveat in explainer.caveats:
            table.note(caveat)
        return frame.join(pd.DataFrame(explainer.columns()))

    def _read(self, data: pd.DataFrame | str | Path) -> Table:
        return read_source(data, RowsToPredict(missing=self._saved.encoder.missing), self.features)

    def _read_measured(self, data: Rowset) -> Table:
        """As training reads a table, so a last row of totals is no row."""
        if isinstance(data, Table):
            return data
        return read_source(
            data, ReadOptions(missing=self._saved.encoder.missing), [*self.features, self.target]
        )

    def _labelled(self, saved: SavedModel, table: Table) -> Rows:
        numbers, labels = read_labelled(saved, table)
        encoded = self._encode(saved.encoder_in_use, table).take(numbers)
        return replace(
            labels, **{name: values for name, values in vars(encoded).items() if values is not None}
        )

    def _encode(self, encoder: Encoder, table: Table) -> Rows:
        rows, image = encoder.transform(table), encoder.image
        if image is None:
            return rows
        if image.frozen is None:
            self._predictor.show(image.bank(table))
            return rows
        self._extractor = self._extractor or Extractor.load(image)
        features = self._extractor.features_of_rows(image.bank(table))
        return replace(rows, x=np.hstack([rows.x, features]), image=None)
