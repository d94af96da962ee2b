"""A hyperparameter: its default, search range, legal limits, meaning and source."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field

from search_spaces.target import UNSCALED, TargetScale

OURS = "our choice"
APPENDIX = "arXiv 2404.08325, appendix"

InputStd = Literal["ignored", "optional", "required"]
FunctionClass = Literal["linear", "kernel", "trees", "any"]
ENCODINGS = ("raw", "piecewise", "ranks", "whitened", "native")
# Of the encoding piecewise: for one column, and for all if that leaves each the fewest.
MOST_RAMPS_EACH, MOST_RAMPS, FEWEST_RAMPS_EACH = 16, 512, 2


@dataclass(frozen=True)
class Range:
    """Every value from `low` to `high`. Whole numbers only, if both ends are `int`."""

    low: float
    high: float
    log: bool = False

    @property
    def integer(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    def nearest(self, value: Any) -> Any:
        return self.low if value is None else min(max(value, self.low), self.high)

    def to_json(self) -> dict[str, Any]:
        return {"low": self.low, "high": self.high, "log": self.log}

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}" + (", log" if self.log else "")


@dataclass(frozen=True, init=False)
class Choices:
    """The values to choose among, as `Choices("a", "b")`."""

    values: tuple[Any, ...]

    def __init__(self, *values: Any) -> None:
        object.__setattr__(self, "values", values)

    def nearest(self, value: Any) -> Any:
        return value if value in self.values else self.values[0]

    def to_json(self) -> dict[str, Any]:
        return {"choices": list(self.values)}

    def __str__(self) -> str:
        return ", ".join(map(str, self.values))


Search = Range | Choices


@dataclass(frozen=True)
class Hyperparameter:
    default: Any
    search: Search
    meaning: str
    source: str

    @property
    def searched(self) -> bool:
        return isinstance(self.search, Range) or len(self.search.values) > 1

    def to_json(self) -> dict[str, Any]:
        return self.search.to_json() | {
            "default": self.default,
            "meaning": self.meaning,
            "source": self.source,
        }


def tunable(default: Any, search: Search | None, meaning: str, source: str = OURS, **limits: Any) -> Any:
    """A field of a `Config`. With no `search` it keeps its default unless the user pins it.

    `limits` (pydantic's gt, ge, lt, le) bound what is legal, which may be more than what is searched.
    """
    field = Field(default, **limits)
    field.metadata.append(Hyperparameter(default, search or Choices(default), meaning, source))
    return field


@dataclass(frozen=True)
class ImageShape:
    """Square, as the networks see them."""

    channels: int
    size: int


@dataclass(frozen=True)
class Shape:
    """The size of the training table after encoding, and what its target is like."""

    rows: int
    features: int
    # The positions of the features whose noise is known.
    noisy: tuple[int, ...] = ()
    # The images that a network reads beside the features.
    image: ImageShape | None = None
    target: TargetScale = UNSCALED


class Config(BaseModel):
    """One point of a method's search space."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    # Hyperparameters in the target's units, which mean nothing for its logarithm.
    in_target_units: ClassVar[tuple[str, ...]] = ()
    # Whether the method reads the rows' `x_std`.
    input_std: ClassVar[InputStd] = "ignored"
    reads_images: ClassVar[bool] = False
    # How the mean depends on the features, which decides the rules that can propagate their noise.
    function_class: ClassVar[FunctionClass] = "any"
    # Whether its folds, and trials of one shape, may train as one batched model.
    batchable: ClassVar[bool] = False

    @classmethod
    @functools.cache
    def real_names(cls) -> tuple[str, ...]:
        return tuple(name for name, field in cls.model_fields.items() if field.annotation is float)

    @classmethod
    @functools.cache
    def shape_names(cls) -> tuple[str, ...]:
        """The hyperparameters on which a cohort's trials agree. Training never reads `test_samples`."""
        return tuple(name for name in cls.model_fields if name not in (*cls.real_names(), "test_samples"))

    def batches_on(self, shape: Shape) -> bool:
        return self.batchable and not shape.image

    @classmethod
    def hyperparameters(cls) -> dict[str, Hyperparameter]:
        return {
            name: next(item for item in field.metadata if isinstance(item, Hyperparameter))
            for name, field in cls.model_fields.items()
        }

    @classmethod
    def retuned(cls, name: str, default: Any, search: Search | None = None) -> Any:
        """The field `name` with another default, and perhaps another range, for a subclass."""
        old = cls.hyperparameters()[name]
        field = cls.model_fields[name]
        limits = [item for item in field.metadata if item is not old]
        new = Field(default)
        new.metadata += [*limits, Hyperparameter(default, search or old.search, old.meaning, old.source)]
        return new

    @property
    def input_encoding(self) -> str:
        """A plug-in's own hyperparameter `encoding` may mean something else."""
        name = getattr(self, "encoding", "raw")
        return name if name in ENCODINGS else "raw"

    def constraint_violation(self, shape: Shape) -> str | None:
        """Why this point cannot run on data of this shape, with the alternative. The search avoids it."""
        if self.input_std == "required" and not shape.noisy:
            return "it needs the features' noise; give --input-std"
        if shape.image and not self.reads_images:
            return "it cannot read images itself; give it a frozen backbone's features"
        return None
