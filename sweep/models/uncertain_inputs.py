"""The input noise that one prediction is asked to account for. This module needs no torch."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from search_spaces.propagation import DEFAULT_RULE, RULES, Rule, refusal
from sweep.common.catalog import find_method
from sweep.common.errors import InputError, suggest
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


def find_rule(name: str) -> Rule:
    spelt = name.strip().lower().replace("-", "_")
    if rule := next((rule for rule in RULES if rule == spelt), None):
        return rule
    raise InputError(f"There is no propagation rule {name!r}. {suggest(spelt, RULES)}")


def plan_noise(saved: SavedModel, table: Table, request: NoiseRequest) -> NoisePlan:
    configs = [find_method(part.method).config(**part.config) for part in saved.parts]
    plain = [config for config in configs if config.input_std == "ignored"]
    asks_for_rule = request.rule or request.covariance is not None or request.degrees_of_freedom is not None
    if saved.encoder.image and (request.stds or asks_for_rule):
        raise InputError("--input-std and --propagation do not work with images. Leave them out.")
    if asks_for_rule and not plain:
        raise InputError(
            f"{saved.method} accounts for input noise itself, so propagating it would count it twice. "
            "Give only --input-std, with a std for each noisy feature."
        )
    if request.stds and request.covariance is not None:
        raise InputError("Give input_std or input_covariance, not both.")
    if not (request.stds or asks_for_rule):
        return NoisePlan.as_launched(saved)

    rule = (find_rule(request.rule) if request.rule else saved.propagation or DEFAULT_RULE) if plain else None
    encoder, covariance = saved.encoder, None
    if request.covariance is not None:
        if len(plain) < len(configs):
            raise InputError("Part of this model accounts for input noise itself, and takes only input_std.")
        encoder = encoder.with_stds({})
        columns, covariance = _standardised_covariance(encoder, request.covariance, len(table))
    else:
        if request.stds:
            entries = [request.stds] if isinstance(request.stds, str) else as_entries(request.stds)
            encoder = encoder.with_stds(saved.encoder_in_use.input_std | _by_feature(entries, encoder, table))
        if not (columns := encoder.noisy_columns):
            raise InputError("There is no noise to propagate. Give --input-std, such as depth=0.5.")
    for config in plain:
        if rule and (reason := refusal(rule, config, len(columns))):
            raise InputError(f"--propagation {rule} cannot serve {saved.method}: {reason.rstrip('.')}.")
    if request.degrees_of_freedom is not None:
        if rule != "monte_carlo":
            raise InputError(f"Only monte_carlo takes Student t inputs; {rule} assumes Gaussians.")
        if not 2 < request.degrees_of_freedom < np.inf:
            raise InputError("input_degrees_of_freedom must be above 2, or the inputs have no variance.")
    if rule:
        _check_against_launch(saved, columns, table)
    if len(plain) < len(configs) and (new := encoder.input_std.keys() - saved.encoder.input_std.keys()):
        table.note(
            f"{saved.method} trained with no std for {', '.join(map(repr, sorted(new)))}, so its own spread "
            "holds whatever noise those rows had. Unless it is nigp, give only the noise beyond that; "
            "heteroscedastic_gp ignores such a std."
        )
    return NoisePlan(encoder, rule, columns, covariance, request.degrees_of_freedom)


def _check_against_launch(saved: SavedModel, columns: tuple[int, ...], table: Table) -> None:
    if saved.conformal_scores and all(find_method(part.method).spread == "none" for part in saved.parts):
        # Its scores are in the target's units, and would be taken for multiples of the new spread.
        raise InputError(
            f"{saved.method} is a point forecast with conformal intervals of one width, which cannot take "
            "input noise. Launch it without --conformal, or use another method."
        )
    if saved.propagation:
        return
    encoder = saved.encoder
    if names := [repr(name) for name in encoder.input_std if encoder.numeric_column(name)[0] in columns]:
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
    names = encoder.feature_names
    if isinstance(given, pd.DataFrame):
        if set(given.index) != set(given.columns) or not given.columns.is_unique:
            raise InputError("input_covariance needs the same features, once each, on its rows and columns.")
        names, given = [str(name) for name in given.columns], given.loc[given.columns]
    try:
        matrix, size = np.asarray(given, float), len(names)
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
    # The columns place a quadrature's nodes, so one row's must not depend on the other rows' matrices.
    noisy = (sorted({*noisy, *may_be_noisy}) if matrix.ndim == 3 else noisy) or may_be_noisy[:1] or [0]
    columns, scales = zip(*(encoder.numeric_column(names[at]) for at in noisy), strict=True)
    matrix = (matrix[..., noisy, :][..., noisy] / np.outer(scales, scales)).reshape(
        -1, len(noisy), len(noisy)
    )
    tolerance = 1e-8 * np.abs(matrix).max((1, 2))
    sound = np.isfinite(tolerance) & (np.abs(matrix - matrix.mT).max((1, 2)) <= tolerance)
    sound[sound] = np.linalg.eigvalsh(matrix[sound])[:, 0] >= -tolerance[sound]
    if not sound.all():
        where = f" of row {sound.argmin()} (from 0)" if len(matrix) > 1 else ""
        raise InputError(f"The input_covariance{where} is not finite, symmetric and positive semidefinite.")
    return columns, np.broadcast_to(matrix, (rows, *matrix.shape[1:]))
