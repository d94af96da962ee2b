"""A function of tensors, recorded once as its bare operators and then replayed.

Python, vmap and autograd's engine cost a small network's step more than its arithmetic, and a replay has none
of them. It changes no result, so a run that resumes and records again still ends on the same weights.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

Function = Callable[..., Sequence[Tensor | None]]

# Recording costs as much as a few calls, and a cohort that shrinks records again.
_CALLS_BEFORE_RECORDING = 3
_ATEN = torch.ops.aten
# torch's own bindings take their arguments in half the time.
_BINDINGS = {
    operator: getattr(torch, operator.overloadpacket.__name__)
    for operator in (
        *(_ATEN.add.Tensor, _ATEN.sub.Tensor, _ATEN.mul.Tensor, _ATEN.mul.Scalar, _ATEN.div.Tensor),
        *(_ATEN.neg.default, _ATEN.log.default, _ATEN.pow.Tensor_Scalar, _ATEN.bmm.default),
        *(_ATEN.cat.default, _ATEN.as_strided.default),
    )
}


class _Call(NamedTuple):
    operator: Any
    arguments: Sequence[Any]
    keywords: dict[str, Any]
    result: Any


class _Recorder(TorchDispatchMode):
    """It holds every tensor that it sees, so no id or address is used twice."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[_Call] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Else torch wraps each call for a compiler, which takes seconds to import."""
        return False

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = operator(*arguments, **keywords or {})
        self.calls.append(_Call(operator, arguments, keywords or {}, result))
        return result


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors(item)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _layout(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def _is_view(call: _Call) -> bool:
    return call.operator.is_view or call.operator is _ATEN._unsafe_view.default


def _is_replayable(calls: list[_Call]) -> bool:
    """Not if a number reaches Python, where it may decide a branch, or if a call changes what outlasts it."""
    made: set[int] = set()
    for call in calls:
        addresses = set(map(_address, _tensors(call.result)))
        if not addresses or any(True for _ in _tensors(list(call.keywords.values()))):
            return False
        if call.operator._schema.is_mutable:
            if torch.Tag.inplace_view in call.operator.tags or not addresses <= made:
                return False
        elif not _is_view(call):
            made |= addresses
    return True


@dataclass
class _Step:
    """A call whose tensors are in numbered slots.

    Attributes:
        fills: The position of each argument that a slot gives, and that slot, or a list with some.
        spent: The slots that no later step reads.
    """

    operator: Any
    arguments: list[Any]
    keywords: dict[str, Any]
    fills: list[tuple[int, int | list[int]]]
    results: int | list[int]
    writes: bool
    spent: list[int] = field(default_factory=list)


class _Program:
    """What depends on neither the `inputs` nor the contents of `changing` keeps its recorded value."""

    def __init__(
        self, calls: list[_Call], inputs: Sequence[Tensor], outputs: Sequence[Tensor | None], changing: Tensor
    ) -> None:
        self._values: list[Any] = [None] * len(inputs)
        self._slots = {id(tensor): slot for slot, tensor in enumerate(inputs)}
        self._steps: list[_Step] = []
        # By address, the tensors that steps make.
        self._made: dict[int, Tensor] = {}
        written = {_address(changing)}
        for call in calls:
            if call.operator._schema.is_mutable:
                written.update(map(_address, _tensors(call.result)))
        for call in calls:
            read, made = list(_tensors(call.arguments)), list(_tensors(call.result))
            is_stale = not _is_view(call) and not written.isdisjoint(map(_address, read + made))
            if is_stale or any(id(tensor) in self._slots for tensor in read):
                self._add(self._simplified(call, written))
        self._outputs = [self._slot(tensor) for tensor in outputs]
        self._drop_what_is_never_read()
        self._made.clear()

    def _new_slot(self, value: Any = None) -> int:
        self._values.append(value)
        return len(self._values) - 1

    def _slot(self, value: Any) -> int:
        return self._slots[id(value)] if id(value) in self._slots else self._new_slot(value)

    def _simplified(self, call: _Call, written: set[int]) -> _Call:
        """vmap leaves chains of views, and products with 1."""
        source, result = call.arguments[0], call.result
        if not (isinstance(source, Tensor) and isinstance(result, Tensor) and source.dtype == result.dtype):
            return call
        if _is_view(call) and _address(result) in self._made:
            source = self._made[_address(result)]
            call = _Call(_ATEN.as_strided.default, (source, *_layout(result)), {}, result)
        is_copy = call.operator is _ATEN.mul.Scalar and call.arguments[1] == 1
        is_same = _is_view(call) or (is_copy and written.isdisjoint(map(_address, (source, result))))
        if is_same and id(source) in self._slots and _layout(source) == _layout(result):
            return _Call(None, (source,), {}, result)
        return call

    def _add(self, call: _Call) -> None:
        """Without an operator, the result is the argument."""
        if call.operator is None:
            self._slots[id(call.result)] = self._slots[id(call.arguments[0])]
            return
        if isinstance(call.result, Tensor) and not _is_view(call) and not call.operator._schema.is_mutable:
            self._made[_address(call.result)] = call.result
        arguments = list(call.arguments)
        fills: list[tuple[int, int | list[int]]] = []
        for position, value in enumerate(call.arguments):
            if any(id(tensor) in self._slots for tensor in _tensors(value)):
                slots = self._slot(value) if isinstance(value, Tensor) else list(map(self._slot, value))
                fills.append((position, slots))
                arguments[position] = None
        is_one = isinstance(call.result, Tensor)
        made = [call.result] if is_one else call.result
        results = [self._new_slot() for _ in made]
        self._slots |= {id(item): slot for item, slot in zip(made, results, strict=True) if item is not None}
        writes, filled = call.operator._schema.is_mutable, results[0] if is_one else results
        self._steps.append(
            _Step(
                _BINDINGS.get(call.operator, call.operator), arguments, call.keywords, fills, filled, writes
            )
        )

    def _drop_what_is_never_read(self) -> None:
        """And free each tensor after its last use, while its memory is still in the cache."""

        def listed(slots: int | list[int]) -> list[int]:
            return [slots] if isinstance(slots, int) else slots

        needed, kept = set(self._outputs), []
        for step in reversed(self._steps):
            if step.writes or not needed.isdisjoint(listed(step.results)):
                read = {slot for _, slots in step.fills for slot in listed(slots)}
                step.spent = list(read - needed)
                needed |= read
                kept.append(step)
        self._steps = kept[::-1]

    @torch.inference_mode()
    def __call__(self, *inputs: Tensor) -> list[Tensor | None]:
        values = [*inputs, *self._values[len(inputs) :]]
        for step in self._steps:
            arguments = step.arguments.copy()
            for position, slots in step.fills:
                arguments[position] = (
                    values[slots] if isinstance(slots, int) else [values[at] for at in slots]
                )
            result = step.operator(*arguments, **step.keywords)
            if isinstance(step.results, int):
                values[step.results] = result
            else:
                for slot, item in zip(step.results, result, strict=True):
                    values[slot] = item
            for slot in step.spent:
                values[slot] = None
        return [values[slot] for slot in self._outputs]


class Tape:
    """`function`, for inputs that keep their shapes and strides.

    Of all else that it reads, only the contents of `changing` may change between calls.
    """

    def __init__(self, function: Function, changing: Tensor) -> None:
        self._function, self._changing, self._calls = function, changing, 0

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor | None]:
        self._calls += 1
        if self._calls != _CALLS_BEFORE_RECORDING + 1:
            return self._function(*inputs)
        with _Recorder() as recorder:
            outputs = self._function(*inputs)
        if _is_replayable(recorder.calls):
            self._function = _Program(recorder.calls, inputs, outputs, self._changing)
        return outputs
