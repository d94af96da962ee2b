"""A model's folder: model.json and weights.safetensors. Reading it runs no code, and needs no torch.

A frozen backbone adds frozen.safetensors.
"""

import hashlib
import json
from itertools import compress
from pathlib import Path
from typing import Any, Literal, Self

import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open

from methods.core.calibration.records import Calibration, ConformalScores
from search_spaces.catalog import Entry
from search_spaces.propagation import Rule
from search_spaces.space import Shape
from search_spaces.target import TargetScale
from sweep.common.catalog import config_of_format_1, stored_method, was_plug_in_of_format_1
from sweep.common.errors import InputError, first_line
from sweep.common.files import checksum, replace_file
from sweep.common.own_files import DESCRIPTION, WEIGHTS
from sweep.data.encode import Encoder
from sweep.data.reference import TrainingReference
from sweep.images.spec import FROZEN_FILE, Frozen

FORMAT = 2
PREDICTION_COLUMNS = ("mean", "std", "epistemic_std", "aleatoric_std", "propagated_std", "lower", "upper")

State = dict[str, Any]


class DamagedModel(InputError):
    """Its files are not what was written."""


class Part(BaseModel):
    """One fitted method. A model mixes its parts by their weights; most have one part."""

    method: str
    config: dict[str, Any]
    seed: int
    shape: Shape
    weight: float = 1.0
    # The cross-validation fold that it did not train on.
    fold: int | None = None
    # True of a forward fold's model, which never saw the later rows and so predicts no new ones.
    only_validates: bool = False
    # A plug-in's method may bear a built-in's name.
    is_plug_in: bool = False

    @property
    def entry(self) -> Entry:
        return stored_method(self.method, self.is_plug_in)


class RowRoles(BaseModel):
    """The flags of `launch` that say how labelled rows are ordered, tied and counted. Format 1 kept none."""

    time: str | None = None
    group: str | None = None
    series: str | None = None
    weight: str | None = None
    target_std: str | None = None
    min_target: float | None = None
    # As the user stated them. What was only judged from the training rows may turn out false.
    target_kind: str | None = None
    bounds: str | None = None


class Stratum(BaseModel):
    """Takes the place of the model's fields of the same names, for the rows of one stratum."""

    calibration: Calibration | None = None
    conformal: ConformalScores | None = None


class SavedModel(BaseModel):
    """The fields are the keys of model.json, so they keep their names. `states` holds the weights."""

    model_config = ConfigDict(extra="forbid")

    format: Literal[2] = 2
    method: str
    target: str
    target_scale: TargetScale
    encoder: Encoder
    parts: list[Part] = Field(min_length=1)
    calibration: Calibration | None = None
    conformal: ConformalScores | None = None
    # Format 1's conformal intervals: the calibration rows' distances from the median, sorted.
    conformal_scores: list[float] | None = None
    # By their numbers in `encoder.strata`.
    strata: dict[int, Stratum] = {}
    # From `recalibrate`: the standardised mean becomes shift + slope · mean, before the calibration.
    mean_line: tuple[float, float] | None = None
    # How `encoder.input_std` is carried through the parts that do not account for it.
    propagation: Rule | None = None
    roles: RowRoles = RowRoles()
    reference: TrainingReference | None = None
    # The SHA-256 of each file of weights, by its name. Released models of format 1 have none.
    checksums: dict[str, str] = {}
    _states: list[State]
    _folder: Path | None = None

    @property
    def encoder_in_use(self) -> Encoder:
        """A model that makes no use of the sweep's input stds does not ask a table for them."""
        takes_stds = any(part.entry.config.input_std != "ignored" for part in self.parts)
        return self.encoder if takes_stds or self.propagation else self.encoder.with_stds({})

    @property
    def _frozen(self) -> Frozen | None:
        return self.encoder.image.frozen if self.encoder.image else None

    @property
    def states(self) -> list[State]:
        """Each part's arrays."""
        return self._states

    @property
    def folder(self) -> Path | None:
        """Where it was read from."""
        return self._folder

    def with_states(self, states: list[State]) -> Self:
        self._states = states
        return self

    @property
    def is_conformal(self) -> bool:
        return bool(self.conformal or self.conformal_scores)

    @property
    def has_spread(self) -> bool:
        """Of its own, before any calibration."""
        return any(part.entry.spread != "none" for part in self.parts)

    def uncalibrated(self) -> Self:
        """The method as published."""
        cleared = dict.fromkeys(("calibration", "conformal", "conformal_scores", "mean_line"))
        return self.model_copy(update={**cleared, "strata": {}})

    def of_stratum(self, number: int) -> Self:
        """As it predicts the rows of that stratum."""
        return self.model_copy(update={**dict(self.strata.get(number, ())), "strata": {}})

    def of_fold(self, fold: int) -> Self:
        """Only the parts that did not train on this fold."""
        return self._with_parts([part.fold == fold for part in self.parts])

    def for_new_rows(self) -> Self:
        """Without the parts that only validate."""
        return self._with_parts([not part.only_validates for part in self.parts])

    def _with_parts(self, kept: list[bool]) -> Self:
        parts = [part.model_copy(update={"only_validates": False}) for part in compress(self.parts, kept)]
        return self.model_copy(update={"parts": parts}).with_states(list(compress(self.states, kept)))

    @staticmethod
    def mixture(name: str, members: list[tuple["SavedModel", float]]) -> "SavedModel":
        """Models of one sweep, mixed by their weights. It needs a calibration of its own."""
        parts = [
            part.model_copy(update={"weight": part.weight * float(weight)})
            for model, weight in members
            for part in model.parts
        ]
        mixed = members[0][0].uncalibrated().model_copy(update={"method": name, "parts": parts})
        return mixed.with_states([state for model, _ in members for state in model.states])

    def write(self, folder: Path) -> None:
        arrays = {
            f"{number}/{name}": value
            for number, state in enumerate(self.states)
            for name, value in state.items()
        }
        weights = safetensors.numpy.save(arrays)
        frozen = self._frozen.weights if self._frozen else None
        self.checksums = {WEIGHTS: hashlib.sha256(weights).hexdigest()}
        if frozen:
            self.checksums[FROZEN_FILE] = checksum(frozen)
        folder.mkdir(parents=True, exist_ok=True)
        # First, so that after a crash the checksums refuse an earlier model's weights.
        self.write_description(folder)
        replace_file(folder / WEIGHTS, weights)
        if frozen:
            _link_or_copy(frozen, folder / FROZEN_FILE)

    def write_description(self, folder: Path) -> None:
        replace_file(folder / DESCRIPTION, self.model_dump_json(indent=2))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            description = json.loads((folder / DESCRIPTION).read_bytes())
            if description["format"] > FORMAT:
                raise InputError(f"{folder} was saved by a newer uqsweep. Upgrade uqsweep to load it.")
            # Format 2 only added keys. But for those set here, their defaults are what format 1 meant.
            model = cls.model_validate(description | {"format": FORMAT})
            for part in model.parts if description["format"] == 1 else []:
                part.config = config_of_format_1(part.method, part.config)
                part.is_plug_in = was_plug_in_of_format_1(part.method)
            for name in (WEIGHTS, FROZEN_FILE):
                if name in model.checksums and checksum(folder / name) != model.checksums[name]:
                    raise ValueError(f"{name} does not match its checksum")
            states: list[State] = [{} for _ in model.parts]
            for key, value in safetensors.numpy.load((folder / WEIGHTS).read_bytes()).items():
                number, _, name = key.partition("/")
                states[int(number)][name] = value
            if model._frozen:
                model._frozen.weights = folder.absolute() / FROZEN_FILE
                # Opening checks the file's header and length.
                with safe_open(model._frozen.weights, "numpy"):
                    pass
        except InputError:
            raise
        except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
            raise damaged(folder, error) from None
        model._folder = folder.absolute()
        return model.with_states(states)


def _link_or_copy(source: Path, destination: Path) -> None:
    """All of a sweep's models share one frozen backbone, and so they share its disk space."""
    if destination.exists() and destination.samefile(source):
        return
    destination.unlink(missing_ok=True)
    try:
        destination.hardlink_to(source)
    except OSError:
        replace_file(destination, source.read_bytes())


def damaged(where: object, error: Exception) -> DamagedModel:
    return DamagedModel(
        f"The model in {where} is damaged or incomplete ({first_line(error)}). "
        "Copy the whole folder again, or run its sweep's command, which trains it again."
    )
