"""What can be tuned: each method's hyperparameters, with their ranges and sources."""

from typing import Any

__all__ = ["for_tune"]


def for_tune(method: str) -> dict[str, Any]:
    """The method's search space as a `param_space` for `ray.tune.Tuner`."""
    from ray import tune

    from search_spaces.catalog import all_methods
    from search_spaces.space import Range

    if method not in all_methods():
        raise ValueError(f"There is no method {method!r}. Choose from: {', '.join(all_methods())}.")
    space: dict[str, Any] = {}
    for name, hyperparameter in all_methods()[method].config.hyperparameters().items():
        search = hyperparameter.search
        if not hyperparameter.searched:
            space[name] = hyperparameter.default
        elif not isinstance(search, Range):
            space[name] = tune.choice(list(search.values))
        elif search.integer:
            space[name] = (tune.lograndint if search.log else tune.randint)(search.low, search.high + 1)
        else:
            space[name] = (tune.loguniform if search.log else tune.uniform)(search.low, search.high)
    return space
