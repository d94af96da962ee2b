from search_spaces.catalog import register
from search_spaces.qr import QrConfig
from search_spaces.space import Range, tunable


@register("cqr", "quantile", has_density=False, reads_target_std=False)
class CqrConfig(QrConfig):
    """Conformalised quantile regression: intervals with a guarantee of coverage."""

    batchable = True

    calibration_fraction: float = tunable(
        0.2,
        Range(0.2, 0.4),
        "Share of the training rows that calibrate the intervals and do not train the network.",
        gt=0,
        lt=1,
    )
