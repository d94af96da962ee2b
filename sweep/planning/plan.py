"""From flags to a checked plan. Every input error is found here, before torch or Ray is imported."""

import os
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from methods.core.metrics import METRICS, NOT_OBJECTIVES, POINT_METRICS
from methods.core.plan import default_epochs
from search_spaces.catalog import Entry
from search_spaces.space import Choices, Shape
from sweep.common.catalog import find_method, methods_under
from sweep.common.errors import InputError, suggest
from sweep.data.build import build_dataset
from sweep.data.conventions import Conventions
from sweep.data.dataset import Dataset
from sweep.data.refit import for_refit
from sweep.planning.options import LaunchOptions, parse_duration, split_commas
from sweep.planning.ranges import MethodSpace, build_spaces
from sweep.planning.recipe import AUTO, METHODS, SPLIT_SIZES, Recipe, recipe_for
from sweep.planning.tracking_uri import resolve_tracking_uri

DEFAULT_TRIALS = 20


@dataclass(frozen=True)
class Plan:
    options: LaunchOptions
    dataset: Dataset
    spaces: dict[str, MethodSpace]
    # Method → why `all` left it out.
    skipped: dict[str, str]
    metrics: list[str]
    # Of --method auto. It has each method's trials, where no flag gives them.
    recipe: Recipe | None
    # Each method's budget.
    trials: int | None
    seconds: float | None
    # With a recipe, --time-budget is for the whole command, from when it was `drafted`.
    whole_seconds: float | None
    drafted: float
    trial_timeout: float | None
    wait_for_nodes: float
    checkpoint_seconds: float
    epochs: int
    address: str | None
    tracking_uri: str
    # The defaults of a stored folder that are not today's, and the flags before they were filled in.
    defaults: dict[str, Any]
    as_given: LaunchOptions
    # In a study: the method behind each label.
    labels: dict[str, str] = field(default_factory=dict)
    # Whether auto decided what is frozen, if anything. That depends on the weights that could be had.
    chose_backbone: bool = False
    _redrafted: dict[str, "Plan"] = field(default_factory=dict, compare=False, repr=False)

    def method_of(self, name: str) -> str:
        return self.labels.get(name, name)

    def entry_of(self, name: str) -> Entry:
        return find_method(self.method_of(name), self.options.plugin)

    def under(self, defaults: dict[str, Any]) -> "Plan":
        """The plan of the same command, in a folder that has these defaults."""
        if defaults == self.defaults:
            return self
        key = repr(defaults)
        if key not in self._redrafted:
            self._redrafted[key] = draft_plan(self.as_given, defaults)
        return self._redrafted[key]

    @cached_property
    def shape(self) -> Shape:
        return _largest_shape(self.dataset, self.options.refit)

    @property
    def abstain_above(self) -> float | None:
        return self.options.abstain_above or self.dataset.abstain_above

    @property
    def title(self) -> str:
        return f"{self.dataset.name}-{self.dataset.target}"

    @property
    def first_seed(self) -> int:
        return self.options.seed if self.options.trial_seed is None else self.options.trial_seed

    @property
    def threads_per_trial(self) -> int:
        return max(1, int(self.options.cpus_per_trial))

    def settings(self) -> dict[str, Any]:
        """What makes trials comparable, by flag. A folder resumes only with the same."""
        return self.dataset.settings() | {
            "metric": self.metrics,
            "epochs": self.epochs,
            "no-early-stopping": self.options.no_early_stopping,
            "trial-seed": self.options.trial_seed,
            "precision": None if self.options.precision == "float32" else self.options.precision,
        }


def _largest_shape(dataset: Dataset, refit: bool) -> Shape:
    """The most rows that any of the sweep's models trains on."""
    datasets = [dataset, for_refit(dataset)] if refit else [dataset]
    splits = (split for data in datasets for split in data.fitted_splits())
    return replace(dataset.shape, rows=max(len(split.train) for split in splits))


def _check_metrics(names: list[str]) -> list[str]:
    for name in names:
        if name not in METRICS:
            raise InputError(f"There is no metric {name!r}. {suggest(name, METRICS)}")
    if not 1 <= len(names) <= 2:
        raise InputError("--metric takes one name, or two for a Pareto front.")
    if names[0] in NOT_OBJECTIVES:
        raise InputError(
            f"--metric {names[0]} cannot choose a model, because a useless one wins it. "
            f"Use crps, nll or interval_score, or put it second: --metric crps,{names[0]}."
        )
    return names


def _check_cluster_flags(options: LaunchOptions, address: str | None) -> None:
    gpus = options.gpus_per_trial or 0
    if address and address.startswith("ray://"):
        raise InputError(
            "A ray:// address would run the sweep away from its folder. "
            "Run on a node of the cluster with --address auto, or use `ray job submit`."
        )
    for flag, amount in (("--gpus-per-trial", gpus), ("--cpus-per-trial", options.cpus_per_trial)):
        if amount % 1 and not 0.001 <= amount < 1:
            raise InputError(f"{flag} must be a whole number, or a fraction from 0.001 to 1.")
    if gpus > 1:
        raise InputError(
            f"A worker uses one GPU. For {gpus:g} GPUs in a trial, "
            f"give --workers-per-trial {gpus:g} --gpus-per-trial 1."
        )
    if 0 < gpus < 1 and options.workers_per_trial > 1:
        raise InputError("The workers of one trial cannot share a GPU. Give --gpus-per-trial 1 or 0.")


def _why_unsuited(space: MethodSpace, metrics: list[str], shape: Shape, options: LaunchOptions) -> str | None:
    lacking = [name for name in metrics if name not in POINT_METRICS]
    if space.entry.spread == "none" and lacking:
        return f"a point forecast has no {lacking[0]}; use --metric crps, or another method"
    if "nll" in metrics and not space.entry.has_density and options.calibrate == "none":
        return "uncalibrated it has no density, and so no nll; use --metric crps, or drop --calibrate none"
    if space.entry.spread == "none" and options.conformal and space.propagation:
        return "a row without noise would have no spread to recalibrate; drop --conformal or --propagation"
    if shape.image and not space.entry.config.reads_images:
        return "it cannot read images itself; add --frozen-backbone resnet18, which makes features of them"
    return space.constraint_violation(space.first_trial(), shape)


def _why_labels_unsuited(space: MethodSpace, dataset: Dataset) -> str | None:
    if dataset.labelling.weight and not space.entry.weighs_rows:
        return "it is not registered with weighs_rows=True; drop --weight, or this method"
    if dataset.labelling.target_std is not None and not space.entry.reads_target_std:
        return (
            "it would learn the labels' errors as noise; drop --target-std, or use a method such as mve or gp"
        )
    return None


def _with_defaults(options: LaunchOptions, defaults: dict[str, Any]) -> tuple[LaunchOptions, Conventions]:
    given = {name for name, value in options.given().items() if value is not None}
    flags = {name: value for name, value in defaults.items() if name in LaunchOptions.model_fields}
    conventions = Conventions(**{name: value for name, value in defaults.items() if name not in flags})
    return options.model_copy(update={name: flags[name] for name in flags.keys() - given}), conventions


def _asks_for_a_trunk(spaces: dict[str, MethodSpace]) -> bool:
    names = {"backbone", "pretrained", "augment"}
    return any(names & {*space.pins, *space.ranges} for space in spaces.values())


def _recipe_spaces(recipe: Recipe, spaces: dict[str, MethodSpace]) -> dict[str, MethodSpace]:
    """`spaces` are of every method that some recipe has."""
    pinned = {name for method in recipe for name in spaces[method].pins}
    for method in spaces.keys() - recipe:
        for name in spaces[method].pins.keys() - pinned:
            raise InputError(
                f"--set {name} is for {method}, and for this data auto uses only {', '.join(recipe)}."
            )
    chosen = {name: spaces[name] for name in recipe}
    # A recipe's ranges were chosen for the built-in methods, so a plug-in keeps its own.
    return chosen | {
        name: replace(space, ranges=recipe[name].ranges | space.ranges, starts=recipe[name].starts)
        for name, space in chosen.items()
        if not space.entry.is_plug_in
    }


def draft_plan(
    as_given: LaunchOptions,
    defaults: dict[str, Any] | None = None,
    cuts_test: bool = True,
    spaces: dict[str, MethodSpace] | None = None,
) -> Plan:
    """A plan whose images are not decoded yet, because their cache belongs in the sweep's folder.

    Args:
        as_given: The command's flags.
        defaults: A stored folder's, in place of today's.
        cuts_test: False where nothing will be scored, and so no rows are spent on it.
        spaces: A study's, by label, in place of the flags'. Those that do not suit the data are skipped.
    """
    options, conventions = _with_defaults(as_given, defaults or {})
    drafted, names = time.time(), split_commas(options.method) or [AUTO]
    if "stack" in names:
        raise InputError("stack mixes the other methods' models. Name those in --method, and add --stack.")
    is_auto = AUTO in names
    if is_auto and len(names) > 1:
        raise InputError(
            "auto chooses its own methods, so give it alone. To mix your own, name them and add --stack."
        )
    is_of_study = spaces is not None
    plugins = options.plugin
    named = [] if is_of_study else [find_method(name, plugins) for name in names if name not in ("all", AUTO)]
    entries = [find_method(name, plugins) for name in METHODS] if is_auto else named
    spaces = spaces or build_spaces(
        list(methods_under(plugins).values()) if "all" in names else entries,
        options.set,
        options.space,
        plugins,
    )
    for space in spaces.values() if options.target_transform else ():
        for name in space.entry.config.in_target_units:
            if space.searches[name] != Choices(None):
                raise InputError(
                    f"{name} is in the target's units, so it cannot go with --target-transform. Drop one."
                )
    metrics = _check_metrics(split_commas(options.metric))
    seconds = parse_duration(options.time_budget) if options.time_budget is not None else None
    timeout = options.trial_timeout
    trial_timeout = None if timeout is None else parse_duration(timeout, "--trial-timeout")
    wait_for_nodes = parse_duration(options.wait_for_nodes, "--wait-for-nodes")
    checkpoint_seconds = parse_duration(options.checkpoint_every, "--checkpoint-every")
    address = options.address or os.environ.get("RAY_ADDRESS") or None
    _check_cluster_flags(options, address)
    tracking_uri = resolve_tracking_uri(options.tracking_uri)

    sizes, chooses_image_flags = SPLIT_SIZES if is_auto else None, is_auto and not _asks_for_a_trunk(spaces)
    dataset = build_dataset(options.data, options, conventions, cuts_test, sizes, chooses_image_flags)
    shape = _largest_shape(dataset, options.refit)
    numbers = len(dataset.layout.knots) if dataset.layout else 0
    recipe = recipe_for(shape, numbers, bool(dataset.options.frozen_backbone)) if is_auto else None
    if recipe:
        spaces = _recipe_spaces(recipe, spaces)
        options = options.model_copy(update={"stack": True})
    spaces = {name: replace(space, propagation=options.propagation) for name, space in spaces.items()}
    labels = shape.target, dataset.train.y_std is not None, conventions.searches_likelihood
    spaces = {name: space.for_target(*labels) for name, space in spaces.items()}
    skipped = {}
    for name, space in spaces.items():
        if reason := _why_unsuited(space, metrics, shape, options) or _why_labels_unsuited(space, dataset):
            if space.entry in named:
                raise InputError(f"{name} cannot run: {reason.rstrip('.')}.")
            skipped[name] = reason.rstrip(".")
    if not (spaces.keys() - skipped or is_of_study):
        name, reason = next(iter(skipped.items()))
        raise InputError(f"None of the methods can run. For {name}: {reason}.")
    return Plan(
        options=options,
        dataset=dataset,
        spaces={name: space for name, space in spaces.items() if name not in skipped},
        skipped=skipped,
        metrics=metrics,
        recipe=recipe,
        trials=options.trials or (None if seconds or recipe else DEFAULT_TRIALS),
        seconds=None if recipe else seconds,
        whole_seconds=seconds if recipe else None,
        drafted=drafted,
        trial_timeout=trial_timeout,
        wait_for_nodes=wait_for_nodes,
        checkpoint_seconds=checkpoint_seconds,
        epochs=options.epochs or default_epochs(len(dataset.train), images=bool(dataset.image)),
        address=None if address == "local" else address,
        tracking_uri=tracking_uri,
        # The backbone is no default of the ledger's: `sweep.results.folder.defaults_of` adds it.
        defaults={name: value for name, value in (defaults or {}).items() if name != "frozen_backbone"},
        as_given=as_given,
        labels={name: space.entry.name for name, space in spaces.items()},
        chose_backbone=chooses_image_flags and bool(dataset.image_set) and as_given.frozen_backbone is None,
    )
