"""The input noise that one prediction is asked to account for. This module needs no torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from search_spaces.propagation import DEFAULT_RULE, RULES, Rule, refusal
from sweep.common.errors import InputError, suggest
from sweep.common.flags import as_key
from sweep.data.encode import Encoder, Numeric
from sweep.data.input_std import resolve_stds
from sweep.data.options import as_entries
from sweep.models.saved_model import SavedModel
from sweep.tables.table import Table


@dataclass(frozen=True)
class NoiseRequest:
    """As the user gave it. What it leaves open is as the model was launched."""

    stds: Mapping[str, float | str] | Iterable[str] | None = None
    rule: str | None = None
    covariance: pd.DataFrame | ArrayLike | None = None
    degrees_of_freedom: float | None = None


@dataclass(frozen=True)
class NoisePlan:
    """`encoder` adds the stds to each row. `covariance`, standardised, takes their place if given."""

    encoder: Encoder
    rule: Rule | None
    columns: tuple[int, ...]
    covariance: NDArray[np.float64] | None = None
    degrees_of_freedom: float | None = None

    @classmethod
    def as_launched(cls, saved: SavedModel) -> "NoisePlan":
        return cls(saved.encoder_in_use, saved.propagation, saved.encoder.noisy_columns)


def _find_rule(name: str) -> Rule:
    key = as_key(name)
    if key not in RULES:
        raise InputError(f"There is no propagation rule {name!r}. {suggest(key, RULES)}")
    return cast(Rule, key)


def plan_noise(saved: SavedModel, table: Table, request: NoiseRequest) -> NoisePlan:
    """Check the request against the model and the table. Caveats become the table's notes."""
    asks_for_rule = request.rule or request.covariance is not None or request.degrees_of_freedom is not None
    if not (request.stds or asks_for_rule):
        return NoisePlan.as_launched(saved)
    configs = [part.entry.config(**part.config) for part in saved.parts]
    # A rule serves these parts. Any others take the stds themselves.
    propagated = [config for config in configs if config.input_std == "ignored"]
    takes_stds = len(propagated) < len(configs)
    if saved.encoder.image:
        raise InputError("--input-std and --propagation do not work with images. Leave them out.")
    if asks_for_rule and not propagated:
        raise InputError(
            f"{saved.method} accounts for input noise itself, so propagating it would count it twice. "
            "Give only --input-std, with a std for each noisy feature."
        )
    if request.stds and request.covariance is not None:
        raise InputError("Give input_std or input_covariance, not both.")

    rule = None
    if propagated:
        rule = _find_rule(request.rule) if request.rule else saved.propagation or DEFAULT_RULE
    encoder, covariance = saved.encoder, None
    if request.covariance is not None:
        if takes_stds:
            raise InputError("Part of this model accounts for input noise itself, and takes only input_std.")
        encoder = encoder.with_stds({})
        columns, covariance = _standardised_covariance(encoder, request.covariance, len(table))
    else:
        if request.stds:
            entries = [request.stds] if isinstance(request.stds, str) else as_entries(request.stds)
            encoder = encoder.with_stds(saved.encoder_in_use.input_std | _by_feature(entries, encoder, table))
        columns = encoder.noisy_columns
        if not columns:
            raise InputError("There is no noise to propagate. Give --input-std, such as depth=0.5.")
    if rule:
        for config in propagated:
            reason = refusal(rule, config, len(columns))
            if reason:
                raise InputError(f"--propagation {rule} cannot serve {saved.method}: {reason.rstrip('.')}.")
        if request.degrees_of_freedom is not None:
            _check_student_t(rule, request.degrees_of_freedom)
        _check_against_launch(saved, columns, table)
    newly_noisy = sorted(encoder.input_std.keys() - saved.encoder.input_std.keys())
    if takes_stds and newly_noisy:
        table.note(
            f"{saved.method} trained with no std for {', '.join(map(repr, newly_noisy))}, so its own spread "
            "holds whatever noise those rows had. Unless it is nigp, give only the noise beyond that; "
            "heteroscedastic_gp ignores such a std."
        )
    return NoisePlan(encoder, rule, columns, covariance, request.degrees_of_freedom)


def _check_student_t(rule: Rule, degrees_of_freedom: float) -> None:
    if rule != "monte_carlo":
        raise InputError(f"Only monte_carlo takes Student t inputs; {rule} assumes Gaussians.")
    if not 2 < degrees_of_freedom < np.inf:
        raise InputError("input_degrees_of_freedom must be above 2, or the inputs have no variance.")


def _check_against_launch(saved: SavedModel, columns: tuple[int, ...], table: Table) -> None:
    if (saved.is_conformal or saved.calibration) and not saved.has_spread:
        # Its scores are in the target's units, and would be taken for multiples of the new spread.
        raise InputError(
            f"{saved.method} is a point forecast with intervals of one width, which cannot take "
            "input noise. Use it without --conformal or recalibration, or use another method."
        )
    if saved.propagation:
        return
    encoder = saved.encoder
    names = [repr(name) for name in encoder.input_std if encoder.numeric_column(name)[0] in columns]
    if names:
        table.note(
            f"{saved.method} was trained on rows with noise in {', '.join(names)}, so its own spread holds "
            "that much already. Propagate only the noise beyond it, or it counts twice."
        )


def _by_feature(entries: Iterable[str], encoder: Encoder, table: Table) -> dict[str, float | str]:
    """The table may spell a feature in another letter case than the model."""
    names = {table.find(name): name for name in encoder.feature_names if table.has(name)}
    return {names.get(name, name): std for name, std in resolve_stds(entries, table).items()}


def _standardised_covariance(
    encoder: Encoder, given: Any, rows: int
) -> tuple[tuple[int, ...], NDArray[np.float64]]:
    """The encoded columns that are noisy, and their covariance [rows, columns, columns]."""
    names = encoder.feature_names
    if isinstance(given, pd.DataFrame):
        if set(given.index) != set(given.columns) or not given.columns.is_unique:
            raise InputError("input_covariance needs the same features, once each, on its rows and columns.")
        names, given = [str(name) for name in given.columns], given.loc[given.columns]
    size = len(names)
    try:
        matrix = np.asarray(given, float)
    except (TypeError, ValueError):
        raise InputError("input_covariance must be a matrix of numbers: a DataFrame or an array.") from None
    if matrix.shape not in ((size, size), (rows, size, size)):
        raise InputError(
            f"input_covariance has the shape {matrix.shape}. Give {(size, size)} or {(rows, size, size)} "
            f"over {', '.join(names)}, or a DataFrame that names its features."
        )
    # A feature without noise may be of any kind.
    noisy = [at for at in range(size) if matrix[..., at, :].any() or matrix[..., at].any()]
    numeric = {feature.name for feature in encoder.features if type(feature) is Numeric}
    may_be_noisy = [at for at, name in enumerate(names) if name in numeric]
    if matrix.ndim == 3:
        # The columns place a quadrature's nodes, so one row's must not depend on the other rows' matrices.
        noisy = sorted({*noisy, *may_be_noisy})
    # A matrix of zeros still needs a column.
    noisy = noisy or may_be_noisy[:1] or [0]
    columns, scales = zip(*(encoder.numeric_column(names[at]) for at in noisy), strict=True)
    matrix = matrix.reshape(-1, size, size)[:, noisy][:, :, noisy] / np.outer(scales, scales)
    tolerance = 1e-8 * np.abs(matrix).max((1, 2))
    sound = np.isfinite(tolerance) & (np.abs(matrix - matrix.mT).max((1, 2)) <= tolerance)
    sound[sound] = np.linalg.eigvalsh(matrix[sound])[:, 0] >= -tolerance[sound]
    if not sound.all():
        where = f" of row {sound.argmin()} (from 0)" if len(matrix) > 1 else ""
        raise InputError(f"The input_covariance{where} is not finite, symmetric and positive semidefinite.")
    return columns, np.broadcast_to(matrix, (rows, *matrix.shape[1:]))
