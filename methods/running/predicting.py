"""A fitted method's predictions for rows, with their input noise and in bounded memory."""

from collections.abc import Callable

from methods.core.batch import Batch
from methods.core.calibration.forecasts import Forecasts
from methods.core.columns import in_chunks
from methods.core.method import Method
from methods.core.metrics import Column
from methods.core.predictive.base import Predictive
from methods.core.predictive.units import in_units
from methods.core.rows import Rows
from methods.propagation.input_noise import InputNoise
from methods.propagation.rules import propagate
from search_spaces.propagation import Rule
from search_spaces.target import TargetScale


def predict_rows(
    method: Method, batch: Batch, rule: Rule | None = None, noise: InputNoise | None = None
) -> Predictive:
    """`rule` propagates `noise`, unless the method accounts for `batch.x_std` itself."""
    if rule is None or noise is None or method.config.input_std != "ignored":
        # Rows that are scored have their targets, which no prediction may see.
        return method.predict_batch(Batch(batch.x, x_std=batch.x_std, image=batch.image))
    return propagate(method, batch.x, noise, rule)


def _in_chunks(
    method: Method,
    rows: Rows,
    columns_of: Callable[[Predictive, slice], dict[str, Column]],
    rule: Rule | None,
) -> dict[str, Column]:
    like = next(tensor for tensor in method.state_dict().values() if tensor.is_floating_point())

    def chunk(some: slice) -> dict[str, Column]:
        batch = Batch.of(rows.take(some), like.device, like.dtype)
        noise = InputNoise.independent(method.shape.noisy, batch.x_std_or_zero) if rule else None
        return columns_of(predict_rows(method, batch, rule, noise), some)

    return in_chunks(len(rows), chunk)


def tabulate(
    method: Method,
    rows: Rows,
    scale: TargetScale,
    columns_of: Callable[[Predictive, slice], dict[str, Column]],
    rule: Rule | None = None,
) -> dict[str, Column]:
    """Join `columns_of(predictive in the target's units, which of the rows it is for)` over all `rows`."""
    return _in_chunks(
        method, rows, lambda predictive, some: columns_of(in_units(predictive, scale), some), rule
    )


def forecast(method: Method, rows: Rows, rule: Rule | None = None) -> Forecasts:
    return Forecasts(
        **_in_chunks(
            method, rows, lambda predictive, _: Forecasts.of(predictive, method.shape.target).columns(), rule
        ),
        incomplete=rows.incomplete,
    )


def standardised_means(method: Method, rows: Rows) -> Column:
    return _in_chunks(method, rows, lambda p, _: {"mean": p.mean.numpy(force=True)}, None)["mean"]
