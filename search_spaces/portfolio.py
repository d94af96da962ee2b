"""The configurations that a search tries after the defaults. benchmarks/portfolio.py chooses them."""

import functools
import json
from pathlib import Path
from typing import Any

from search_spaces.catalog import Entry
from search_spaces.shared import NetworkConfig

# A network with no list of its own takes this method's, as far as it has the same hyperparameters.
_FOR_NETWORKS = "deep_ensemble_gmm"


@functools.cache
def _portfolios() -> dict[str, list[dict[str, Any]]]:
    return json.loads(Path(__file__).with_name("portfolios.json").read_text())


def portfolio(entry: Entry) -> list[dict[str, Any]]:
    """Changes to the defaults. A list of values means the first that the search has."""
    if not entry.is_plug_in and entry.name in _portfolios():
        return _portfolios()[entry.name]
    return _portfolios()[_FOR_NETWORKS] if issubclass(entry.config, NetworkConfig) else []
