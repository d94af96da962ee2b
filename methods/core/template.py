"""One model's code, run on the numbers of others like it."""

import contextlib
import dataclasses
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

from torch import Tensor, nn

from search_spaces.space import Config, Shape


class Place(NamedTuple):
    """An attribute of a submodule, or one `field` of an attribute that is a config or a shape."""

    module: str
    attribute: str
    field: str | None = None


class Template:
    """Where a model keeps its tensors and its real numbers.

    Attributes:
        tensors, numbers: What may differ between models that run as one.
        structure: All else that its code may read, which must agree.
    """

    def __init__(self, model: nn.Module) -> None:
        self.tensors: dict[Place, Tensor] = {}
        self.numbers: dict[Place, float] = {}
        self._holders: dict[Place, dict[str, Any]] = {}
        structure: list[Any] = []
        for path, module in model.named_modules():
            structure.append((path, type(module)))
            for holder in (module._parameters, module._buffers, vars(module)):
                for attribute, value in holder.items():
                    # Only first weights and a prediction's noise depend on the seed.
                    if attribute not in ("seed", "training"):
                        structure += self._enter(Place(path, attribute), holder, value)
        self.structure = tuple(structure)

    def _enter(self, place: Place, holder: dict[str, Any], value: Any) -> list[Hashable]:
        """Note what may differ about `value`, and give what may not."""
        numbers: dict[Place, float] = {}
        fixed: Hashable = None
        if isinstance(value, Tensor):
            self.tensors[place], self._holders[place] = value, holder
            fixed = value.shape, value.dtype
        elif isinstance(value, float):
            numbers = {place: value}
        elif isinstance(value, Config):
            fixed = tuple(repr(getattr(value, name)) for name in value.shape_names())
            numbers = {place._replace(field=name): getattr(value, name) for name in value.real_names()}
        elif isinstance(value, Shape):
            fixed, numbers = dataclasses.replace(value, rows=0), {place._replace(field="rows"): value.rows}
        elif isinstance(value, int | str):
            fixed = value
        elif isinstance(value, list | tuple):
            fixed = tuple(item for item in value if isinstance(item, int | float | str))
        else:
            return []
        self.numbers |= numbers
        self._holders |= dict.fromkeys(numbers, holder)
        return [(place.attribute, fixed)]

    @contextlib.contextmanager
    def holding(self, values: Mapping[Place, Tensor]) -> Iterator[None]:
        """The model with `values` in their places. A number, too, gives way to a tensor."""
        earlier = []
        try:
            for place, tensor in values.items():
                holder, value = self._holders[place], tensor
                own = holder[place.attribute]
                if isinstance(own, Config) and place.field:
                    value = own.model_copy(update={place.field: tensor})  # type: ignore[assignment]
                elif isinstance(own, Shape):
                    value = dataclasses.replace(own, rows=tensor)  # type: ignore[assignment,arg-type]
                earlier.append((holder, place.attribute, own))
                holder[place.attribute] = value
            yield
        finally:
            for holder, attribute, own in reversed(earlier):
                holder[attribute] = own
