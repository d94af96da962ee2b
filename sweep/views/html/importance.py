"""Which hyperparameters matter, by Optuna's PED-ANOVA (Watanabe et al. 2023)."""

import contextlib
import warnings
from typing import Any

from sweep.results.ledger import MethodRecord

FEWEST_TRIALS = 10
_BEST_SHARE = 0.25


def searched(record: MethodRecord) -> dict[str, dict[str, Any]]:
    space = record.space.items()
    return {name: search for name, search in space if "low" in search or len(search["choices"]) > 1}


def importances(record: MethodRecord, metric: str) -> dict[str, float]:
    """Shares that sum to 1, largest first. Empty if the trials are too few to tell."""
    complete = [trial for trial in record.finished if trial.state == "complete"]
    # The evaluator needs only an order, so pruned trials can count, as worse than every complete one.
    ordered = sorted(complete, key=lambda trial: trial.loss(metric))
    ordered += [trial for trial in record.finished if trial.state == "pruned"]
    if len(ordered) < FEWEST_TRIALS or len(complete) < 3 or not searched(record):
        return {}
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    distributions: dict[str, optuna.distributions.BaseDistribution] = {}
    for name, search in searched(record).items():
        if "choices" in search:
            distributions[name] = CategoricalDistribution(search["choices"])
        else:
            distributions[name] = (IntDistribution if is_whole(search) else FloatDistribution)(**search)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    for rank, trial in enumerate(ordered):
        params = {name: trial.config.get(name) for name in distributions}
        # A default may lie outside its range.
        with contextlib.suppress(ValueError):
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=rank))
    with warnings.catch_warnings(action="ignore"):
        best_share = min(_BEST_SHARE, len(complete) / len(ordered))
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=best_share)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def is_whole(search: dict[str, Any]) -> bool:
    return isinstance(search["low"], int) and isinstance(search["high"], int)
