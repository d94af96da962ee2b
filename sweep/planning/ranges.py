"""A method's search space, after the user's --space and --set."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from search_spaces.catalog import Entry
from search_spaces.likelihoods import LikelihoodConfig
from search_spaces.propagation import Rule, refusal
from search_spaces.space import Choices, Config, Range, Search, Shape
from search_spaces.target import TargetScale
from sweep.common.catalog import find_method
from sweep.common.errors import InputError, first_complaint, quoted, suggest
from sweep.common.flags import as_key
from sweep.planning.limits import past_limit, too_large


@dataclass(frozen=True)
class MethodSpace:
    entry: Entry
    ranges: dict[str, Search] = field(default_factory=dict)
    pins: dict[str, Any] = field(default_factory=dict)
    # Why it cannot take a pin that other chosen methods take.
    refusal: str | None = None
    propagation: Rule | None = None
    # The likelihoods that suit the target, from the one to try first. Unless the user names others.
    likelihoods: tuple[str, ...] = ()
    # A recipe's changes to the defaults, to try before the portfolio's.
    starts: tuple[dict[str, Any], ...] = ()
    # Its name in a study's sweep, where one method may stand under several.
    label: str | None = None

    @functools.cached_property
    def searches(self) -> dict[str, Search]:
        """Every hyperparameter's range. One that is pinned or not searched has one choice."""
        documented = {name: item.search for name, item in self.entry.config.hyperparameters().items()}
        if self.likelihoods:
            documented["likelihood"] = Choices(*self.likelihoods)
        return documented | self.ranges | {name: Choices(value) for name, value in self.pins.items()}

    def first_trial(self) -> dict[str, Any]:
        """The defaults and the pins. A default outside the user's own range moves to its nearest end."""
        defaults = self.entry.config().model_dump()
        if self.likelihoods:
            defaults["likelihood"] = self.likelihoods[0]
        nearest = {name: search.nearest(defaults[name]) for name, search in self.ranges.items()}
        return defaults | nearest | self.pins

    def near_first_trial(self, changes: dict[str, Any]) -> dict[str, Any]:
        """With those of `changes` that the search could make. A list means the first value that it has."""
        config = self.first_trial()
        for name in changes.keys() & self.searches.keys():
            search, wanted = self.searches[name], changes[name]
            if isinstance(search, Range):
                config[name] = search.nearest(wanted)
            else:
                preferred = wanted if isinstance(wanted, list) else [wanted]
                config[name] = next((value for value in preferred if value in search.values), config[name])
        return config

    def for_target(self, target: TargetScale, has_target_std: bool, searches_likelihood: bool) -> Self:
        """With the likelihoods that suit it. One that the user names and that does not is a refusal."""
        config = self.entry.config(**self.first_trial())
        if not isinstance(config, LikelihoodConfig):
            return self
        suitable = (
            config.suitable_likelihoods(target, has_target_std) if searches_likelihood else ["gaussian"]
        )
        space = dataclasses.replace(self, likelihoods=tuple(suitable))
        choices = space.searches["likelihood"]
        assert isinstance(choices, Choices)
        violations = (config.likelihood_violation(name, target, has_target_std) for name in choices.values)
        return dataclasses.replace(space, refusal=self.refusal or next(filter(None, violations), None))

    def constraint_violation(self, values: dict[str, Any], shape: Shape) -> str | None:
        if self.refusal:
            return self.refusal
        config = self.entry.config(**values)
        violation = config.constraint_violation(shape) or too_large(config, shape)
        if not violation and self.propagation and config.input_std == "ignored":
            return refusal(self.propagation, config, len(shape.noisy))
        return violation or None

    def settings(self) -> dict[str, Any]:
        """What the user changed, by flag. A method resumes only with the same."""
        ranges = {f"space {self.entry.name}.{name}": search.to_json() for name, search in self.ranges.items()}
        pins = {f"set {self.entry.name}.{name}": value for name, value in self.pins.items()}
        is_labelled = self.label not in (None, self.entry.name)
        return {**ranges, **pins, **({f"method {self.label}": self.entry.name} if is_labelled else {})}


def _typed(config: type[Config], name: str, value: Any) -> Any:
    try:
        return getattr(config(**{name: value}), name)
    except ValidationError:
        # A choice may be the word "none".
        if value is not None:
            raise
        return getattr(config(**{name: "none"}), name)


def _validated(config: type[Config], name: str, value: Any, source: str) -> Any:
    """The value in the hyperparameter's own type. `source` is the flag to name in an error."""
    if isinstance(value, str):
        value = None if as_key(value) in ("none", "null") else value.strip().lower()
    try:
        typed = _typed(config, name, value)
        problem = past_limit(config, name, typed)
    except ValidationError as error:
        problem = first_complaint(error)
    if problem:
        raise InputError(f"{source}: {name} cannot be {quoted(value)}. {problem}.")
    return typed


def _methods_with(entries: list[Entry], name: str, source: str) -> list[Entry]:
    """Those of `entries` that have the hyperparameter. There must be one."""
    methods = [entry for entry in entries if name in entry.config.model_fields]
    if methods:
        return methods
    known = {key for entry in entries for key in entry.config.model_fields}
    who = f"{entries[0].name} has no" if len(entries) == 1 else "none of the chosen methods has a"
    hint = {"epochs": "Use --epochs.", "seed": "Use --trial-seed."}.get(name) or suggest(name, sorted(known))
    raise InputError(f"{source}: {who} hyperparameter {name!r}. {hint}")


def _read_pins(
    entries: list[Entry], pins: list[str], plugins: Sequence[str]
) -> tuple[dict[str, dict[str, Any]], dict[str, str]]:
    """The pins by method, and the refusals by method."""
    by_method: dict[str, dict[str, Any]] = {entry.name: {} for entry in entries}
    refusals: dict[tuple[str, str], str] = {}
    # A pin for one method wins over a pin for all, whatever their order.
    for pin in sorted(pins, key=lambda pin: "." in pin.partition("=")[0]):
        target, equals, value = pin.partition("=")
        source = f"--set {pin}"
        if not equals:
            raise InputError(f"{source}: write NAME=VALUE, such as --set lr=0.003.")
        method, _, name = as_key(target).rpartition(".")
        if method and find_method(method, plugins).name not in by_method:
            raise InputError(f"{source}: {method} is not among the chosen methods. Add it to --method.")
        methods = _methods_with([find_method(method, plugins)] if method else entries, name, source)
        for entry in methods:
            try:
                by_method[entry.name][name] = _validated(entry.config, name, value, source)
                refusals.pop((entry.name, name), None)
            except InputError as error:
                refusals[entry.name, name] = str(error)
        if all((entry.name, name) in refusals for entry in methods):
            raise InputError(refusals[methods[0].name, name])
    return by_method, {method: reason for (method, _), reason in refusals.items()}


def _read_search(config: type[Config], name: str, spec: Any, source: str) -> Search:
    if isinstance(spec, Mapping):
        spec = {as_key(key): value for key, value in spec.items()}
        spec = spec["choices"] if set(spec) == {"choices"} else spec
    if not isinstance(spec, Mapping):
        values = spec if isinstance(spec, list | tuple) else [spec]
        if not values:
            raise InputError(f"{source}: {name} has no choices. Give at least one.")
        return Choices(*dict.fromkeys(_validated(config, name, value, source) for value in values))
    documented = config.hyperparameters()[name].search
    ends = (dataclasses.asdict(documented) if isinstance(documented, Range) else {"log": False}) | dict(spec)
    if set(ends) != {"low", "high", "log"} or not isinstance(ends["log"], bool):
        raise InputError(f"{source}: write {name} as {{low: …, high: …, log: true or false}}, or as a list.")
    low, high = (_validated(config, name, ends[end], source) for end in ("low", "high"))
    if not all(type(end) in (int, float) for end in (low, high)):
        raise InputError(f"{source}: {name} is not a number. Give its choices as a list.")
    if low > high:
        raise InputError(f"{source}: {name} has low {low:g} above high {high:g}. Swap or correct them.")
    if spec.get("log") and low <= 0:
        raise InputError(f"{source}: {name} has a log range, so its low must be above 0.")
    return Range(low, high, ends["log"] and low > 0) if low < high else Choices(low)


def _read_ranges(space: Any, plugins: Sequence[str]) -> dict[str, dict[str, Search]]:
    source = "--space"
    if not isinstance(space, Mapping | str | Path):
        raise InputError(f"--space cannot be {space!r}. Give a YAML file, or ranges by method.")
    if not isinstance(space, Mapping):
        from sweep.planning.yaml_file import read_mapping

        source, space = f"--space {space}", read_mapping(space, "--space")
    by_method: dict[str, dict[str, Search]] = {}
    for method, ranges in space.items():
        entry = find_method(str(method), plugins)
        if not isinstance(ranges, Mapping):
            raise InputError(f"{source}: put ranges under {method}, such as `lr: {{low: 1e-3, high: 1e-2}}`.")
        for name, spec in ranges.items():
            _methods_with([entry], as_key(name), source)
            search = _read_search(entry.config, as_key(name), spec, source)
            by_method.setdefault(entry.name, {})[as_key(name)] = search
    return by_method


def build_spaces(
    entries: list[Entry], pins: list[str], space: Any, plugins: Sequence[str] = ()
) -> dict[str, MethodSpace]:
    """Each chosen method's search space, by its name.

    Args:
        entries: The chosen methods.
        pins: The values of --set.
        space: --space, as a YAML file, a mapping or None. It may also hold methods that are not chosen.
        plugins: The values of --plugin, which say whose method a name means.
    """
    ranges = {} if space is None else _read_ranges(space, plugins)
    pinned, refusals = _read_pins(entries, pins, plugins)
    return {
        entry.name: MethodSpace(
            entry, ranges.get(entry.name, {}), pinned[entry.name], refusals.get(entry.name)
        )
        for entry in entries
    }
