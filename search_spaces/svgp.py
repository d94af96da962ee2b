from search_spaces.catalog import register
from search_spaces.likelihoods import LocationOnlyConfig
from search_spaces.shared_gp import SparseGpConfig
from search_spaces.space import Range, tunable


@register("svgp", "Gaussian process")
class SvgpConfig(LocationOnlyConfig, SparseGpConfig):
    """A sparse variational Gaussian process."""

    lr: float = SparseGpConfig.retuned("lr", 0.1, Range(0.01, 0.2, log=True))
    batch_size: int = SparseGpConfig.retuned("batch_size", 1024, Range(512, 2048, log=True))
    max_epochs: int = tunable(100, None, "Most epochs.", ge=1)
