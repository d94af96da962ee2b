"""How many models train as one. This module needs no torch."""

from search_spaces.shared import NetworkConfig
from search_spaces.space import Config, Shape

# The numbers in one layer of all models together. More fall out of a CPU's cache, or fill a GPU.
_MOST_ON_A_CPU, _MOST_ON_A_GPU = 1 << 19, 1 << 24
# Each model may hold an encoded copy of its rows, and each member holds its order of them.
MOST_CELLS, _MOST_ORDERED = 1 << 25, 1 << 22
# Each has a thread.
_MOST_MODELS = 512


def most_models(config: Config, shape: Shape, on_gpu: bool) -> int:
    if not config.batches_on(shape):
        return 1
    members = getattr(config, "ensemble_size", getattr(config, "chains", 1))
    width = getattr(config, "width", 1)
    inputs = config.most_inputs(shape) if isinstance(config, NetworkConfig) else shape.features
    rows = min(getattr(config, "batch_size", 1), shape.rows)
    numbers = members * getattr(config, "train_samples", 1) * width * max(rows, width, inputs)
    by_numbers = (_MOST_ON_A_GPU if on_gpu else _MOST_ON_A_CPU) // numbers
    by_rows = min(MOST_CELLS // max(1, inputs), _MOST_ORDERED // members) // shape.rows
    return max(1, min(by_numbers, by_rows, _MOST_MODELS))
