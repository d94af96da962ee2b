"""--target A,B as a launch for each target."""

import re

from sweep.common.errors import InputError
from sweep.planning.options import LaunchOptions


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _stds_in_turn(entry: str | None, count: int) -> list[str]:
    """--target-std gives one for all targets, or one for each. An empty one is none."""
    entry = entry or ""
    if re.fullmatch(r"\d+,\d+", entry) and count == 2:
        first, second = entry.split(",")
        raise InputError(
            f"--target-std {entry} may be one number or two. Write {first}.{second} or {first}.0,{second}.0."
        )
    parts = [part.strip() for part in entry.split(",")]
    return parts if len(parts) == count else [entry] * count


def options_by_target(options: LaunchOptions, targets: list[str]) -> dict[str, LaunchOptions]:
    """No target is a feature of another, and nor is its column of errors."""
    stds = _stds_in_turn(options.target_std, len(targets))
    columns_of_stds = sorted({std for std in stds if std and not _is_number(std.replace(",", "."))})
    return {
        target: options.model_copy(
            update={
                "target": target,
                "target_std": std or None,
                "other_targets": sorted({*targets, *options.other_targets} - {target}),
                "drop": options.drop + columns_of_stds,
            }
        )
        for target, std in zip(targets, stds, strict=True)
    }
