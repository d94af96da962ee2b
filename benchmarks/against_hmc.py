"""How close each Bayesian approximation comes to HMC: `python benchmarks/against_hmc.py`."""

from typing import Any

import cyclopts
import numpy as np
import pandas as pd
import torch
from measuring import markdown

from methods.core.plan import History, TrialPlan
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.testing import as_trial_data, method_class
from methods.core.training import Trainer
from methods.running.fitting import fit
from search_spaces.catalog import all_methods

NETWORK = {"width": 32, "depth": 1, "activation": "relu"}
# A N(0, 1) prior on every weight, no tempering, and one learnt noise: each method takes those that it has.
MODEL = {"prior_std": 1.0, "prior": "fixed", "beta": 1000.0, "noise": "constant", "linear_path": False}
REFERENCE = {"chains": 8, "leapfrog_steps": 70, "test_samples": 800, "burn_in": 0.5, "warm_up": 0.3}
APPROXIMATIONS = (
    "bnn_vi",
    "dvi",
    "laplace",
    "swag",
    "subspace",
    "sgld",
    "mc_dropout_gmm",
    "deep_ensemble_gmm",
)
REGIONS = {
    "inside": np.r_[np.linspace(-1.9, -0.9, 10), np.linspace(0.9, 1.9, 10)],
    "gap": np.linspace(-0.4, 0.4, 20),
}
LEVELS = (np.arange(50) + 0.5) / 50


def two_clusters(rows: int = 100) -> TrialData:
    rng = np.random.default_rng(0)
    x = rng.choice([-1, 1], rows) * rng.uniform(0.8, 2, rows)
    return as_trial_data(x, np.sin(2 * x) + 0.2 * rng.standard_normal(rows))


def fitted(name: str, data: TrialData, epochs: int, seed: int, **pins: Any) -> tuple[Predictive, History]:
    """The prediction for every region's points in turn."""
    config = all_methods()[name].config
    # Subspace's prior is on its own coordinates, not on the weights.
    shared = {"noise": MODEL["noise"]} if name == "subspace" else MODEL
    pins |= NETWORK | {key: value for key, value in shared.items() if key in config.model_fields}
    trainer = Trainer(TrialPlan(seed=seed, epochs=epochs), len(data.train))
    method, _ = fit(method_class(name), config(**pins), data, trainer)
    with torch.no_grad():
        return method.predict(torch.tensor(np.concatenate(list(REGIONS.values())))[:, None]), trainer.history


def closeness(found: Predictive, reference: Predictive) -> dict[str, float]:
    """The 1-Wasserstein distance in the reference's stds, and the ratio of the epistemic stds."""
    gaps = torch.stack([found.quantile(level) - reference.quantile(level) for level in LEVELS])
    by_point = {
        "distance": gaps.abs().mean(0) / reference.variance.sqrt(),
        "ratio": (found.epistemic_variance / reference.epistemic_variance).sqrt(),
    }
    sizes = [len(points) for points in REGIONS.values()]
    return {
        f"{measure}, {region}": float(part.mean())
        for measure, values in by_point.items()
        for region, part in zip(REGIONS, values.split(sizes), strict=True)
    }


def main(*, epochs: int = 600, hmc_epochs: int = 200) -> None:
    """A second run of HMC, with another seed, shows how much of a distance is sampling error."""
    data = two_clusters()
    reference, history = fitted("hmc", data, hmc_epochs, 0, **REFERENCE)
    rows = [
        {"method": "hmc, again"} | closeness(fitted("hmc", data, hmc_epochs, 1, **REFERENCE)[0], reference)
    ]
    rows += [
        {"method": name} | closeness(fitted(name, data, epochs, 0)[0], reference) for name in APPROXIMATIONS
    ]
    print(markdown(pd.DataFrame(rows)))
    print(
        ", ".join(f"{key} {history.curves[key][-1][1]:.2f}" for key in ("acceptance", "r_hat", "r_hat_max"))
    )


if __name__ == "__main__":
    cyclopts.run(main)
