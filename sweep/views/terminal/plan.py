"""The plan in words: a few lines before a sweep, and the whole of a dry run."""

from pathlib import Path

from sweep.common.catalog import hiding_notices
from sweep.common.own_files import LEDGER
from sweep.common.uris import redact
from sweep.data.dataset import Dataset
from sweep.data.target_kind import in_words
from sweep.planning.plan import Plan
from sweep.views.terminal.screen import Screen
from sweep.views.text import as_built, duration


def _folds_in_words(dataset: Dataset) -> str:
    count = dataset.options.folds
    if dataset.stops_final is None:
        return f"Each trial cross-validates the train and val rows in {count} folds, and mixes their models."
    return (
        f"Each trial validates on {count} forward folds of the train and val rows, "
        "and then trains its model up to the latest of them."
    )


def _trials(count: int) -> str:
    return "1 trial" if count == 1 else f"{count} trials"


def _budgets_in_words(plan: Plan) -> str:
    names = ", ".join(plan.spaces)
    if plan.whole_seconds:
        most = f", with at most {_trials(plan.trials)} each" if plan.trials else ""
        return f"{names}: all within {duration(plan.whole_seconds)}{most}"
    if plan.recipe and not plan.trials:
        return ", ".join(f"{name} ({_trials(plan.recipe[name].trials)})" for name in plan.spaces)
    limits = [_trials(plan.trials) if plan.trials else "", duration(plan.seconds) if plan.seconds else ""]
    return f"{names}: {' or '.join(filter(None, limits))} each"


def show_plan(plan: Plan, folder: Path, screen: Screen) -> None:
    """A few lines before a sweep. For a dry run they are the result, and say more."""
    dataset, options = plan.dataset, plan.options
    write = screen.show if options.dry_run else screen.say
    data = dataset.describe()
    splits = ", ".join(f"{count:,} {name}" for name, count in data["splits"].items())
    rules = (
        ("your column", dataset.options.split_column),
        ("time", dataset.options.time),
        ("group", dataset.options.group),
    )
    rule = " and ".join(f"{word} {column!r}" for word, column in rules if column)
    count, image = len(dataset.encoder.features), dataset.encoder.image
    inputs = f"{count} features" if image is None else f"images and {count} feature(s)" if count else "images"
    write(
        f"Data: {dataset.name}, predicting {dataset.target!r} from {inputs}. "
        f"Rows: {splits}, split {f'by {rule}' if rule else 'at random'}."
    )
    is_stated = options.target_kind or options.bounds
    source = "by your flags" if is_stated else "as the training rows show; --target-kind overrides that"
    if dataset.conventions.judges_target_kind:
        write(f"  The target is {in_words(dataset.target_scale.support)}, {source}.")
    if dataset.folds is not None:
        write(f"  {_folds_in_words(dataset)} For one split, which is quicker, give --folds 1.")
    if dataset.options.series:
        write(f"  Every series of {dataset.options.series!r} is cut at the same times.")
    if dataset.labelling.weight:
        write(f"  Rows count by {dataset.labelling.weight!r}, in training, calibration and every score.")
    if dataset.labelling.target_std is not None:
        write(
            f"  Labels have the known error {dataset.labelling.target_std!r}. "
            "Predictions are of the true value, and scores add that error."
        )
    if plan.defaults:
        write("  An earlier release began this sweep, so it keeps its own split, encoding and defaults.")
    if image:
        frames = f", {image.frames} frames of each {image.group!r} together" if image.frames > 1 else ""
        use = (
            f"The frozen {image.frozen.backbone} turns each into {image.width} features"
            if image.frozen
            else "Every trial trains on them; --frozen-backbone resnet18 is far quicker"
        )
        write(f"  Images: {image.column!r}, at {image.size} pixels in {image.bands} band(s){frames}. {use}.")
        if plan.chose_backbone and options.frozen_backbone is not None:
            write("  That is what auto chose when this sweep began. With a new --out it chooses again.")
        if split := data["images"]["split"]:
            write(f"  NASA's set, {split}.")
    for note in dataset.notes:
        write(f"  {note}")
    write(
        f"Tuning {_budgets_in_words(plan)}, up to {plan.epochs} epochs, "
        f"for validation {' and '.join(plan.metrics)}."
    )
    if plan.recipe:
        calibrated = ", and the stack is calibrated" if options.calibrate == "auto" else ""
        write(f"  auto chose these for the data's size. Their best models are stacked{calibrated}.")
    for notice in hiding_notices(map(plan.entry_of, plan.labels)):
        write(f"  {notice}")
    for name, reason in plan.skipped.items():
        write(f"  Skipping {name}: {reason}.")
    for name, space in plan.spaces.items():
        if options.workers_per_trial > 1 and not space.entry.shardable:
            write(f"  {name} cannot split its training between workers, so its trials use one.")
    write(f"{'Resuming' if (folder / LEDGER).exists() else 'Folder:'} {folder}")
    if not options.dry_run:
        return
    for warning in dataset.leakage_warnings():
        write(f"Warning: {warning}")
    write(f"MLflow: {redact(plan.tracking_uri)}\n")
    screen.table(["column", "understood as"], dataset.column_roles.items(), prose=(1,))
    for name, space in plan.spaces.items():
        write("")
        first = as_built(space.first_trial(), data)
        rows = [
            [key, "pinned" if key in space.pins else search, first[key]]
            for key, search in space.searches.items()
        ]
        screen.table([name, "range", "trial 0"], rows, prose=(1, 2))
    write("\nThis was a dry run: nothing was started or written.")
