"""A Bayesian neural network by full-batch Hamiltonian Monte Carlo (Neal 1996; Izmailov et al. 2021).

The chains draw weights w from the untempered posterior, whose negative logarithm is

    U(w) = −Σ log N(y | μ(x, w), σ(x, w)²) + ‖w‖² / (2 · prior_std²)

The prediction is the mixture over the draws.
"""

import math
import time
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from methods.core.backbones import Network, stacked
from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot
from methods.core.learner import deadline_for
from methods.core.likelihood_families import likelihood_for
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.plan import History
from methods.core.predictive.base import Predictive
from methods.core.rows import TrialData
from methods.core.stage import Members
from methods.core.training import Trainer
from methods.parts.mean_training import burn_in
from methods.parts.sampling.hamiltonian import Chains, split_r_hat
from methods.parts.sampling.posterior import Posterior, with_linear_path
from methods.parts.sampling.stacked_models import StackedModels
from methods.running.trainable import make_trainable
from search_spaces.hmc import HmcConfig
from search_spaces.space import Shape

# Short trajectories, ever longer, that find the step size and the masses before any long one is spent.
_PROBES, _PROBE_ACCEPTANCE = 24, 0.9
# The share of the warm-up in which masses adapt. The step size needs the rest to settle.
_MASS_SHARE = 0.6
# A short run needs this many trajectories, or half of them, to find a step size that is ever accepted.
_LEAST_WARM_UP = 20
_R_HAT_ROWS = 256
# That of a chain which never moved is not finite, and could not be stored.
_MOST_R_HAT = 99.0


class Hmc(Method[HmcConfig]):
    def __init__(self, config: HmcConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        output = likelihood_for(config, shape.target, config.chains)
        network = Network(config, shape.features, output.width, stacked(config.chains))
        self.models = StackedModels(output, network)
        self.draws: Tensor = nn.Buffer(torch.empty(0))
        # Each draw's linear path.
        self.slopes: Tensor = nn.Buffer(torch.empty(0))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        config, models = self.config, self.models
        members = Members(config.chains, self._predict_each_start)
        models.output.start(*burn_in(self, cast(Network, models.network), data, trainer, members))
        posterior = Posterior(models, trainer.batch(data.train), config)
        positions = self._sample(self._start_chains(posterior), trainer)
        draws = [posterior.weights(position) for position in positions]
        self._report_r_hat(draws, trainer.batch(data.val).at_most(_R_HAT_ROWS).x, trainer.history)
        count = min(len(draws), math.ceil(config.test_samples / config.chains))
        kept = [draws[at] for at in torch.linspace(len(draws) - 1, 0, count).round().long().tolist()]
        self.draws, self.slopes = map(torch.cat, zip(*kept, strict=True))

    def _predict_each_start(self, batch: Batch) -> Predictive:
        return self.models(batch.x, self.models.output.predictive)

    def _start_chains(self, posterior: Posterior) -> Chains:
        start = posterior.start()
        noise = Noise(torch.Generator(start.device).manual_seed(self.seed), batch_rows=1)
        chains = Chains(posterior, start, 0.05 / math.sqrt(self.shape.rows), noise)
        for steps in range(1, _PROBES + 1):
            chains.adapt(chains.move(min(steps, self.config.leapfrog_steps)), _PROBE_ACCEPTANCE)
            chains.adapt_masses()
        chains.restart_adaptation()
        return chains

    def _sample(self, chains: Chains, trainer: Trainer) -> list[Tensor]:
        """One trajectory for each epoch that is left, until the deadline. Each draw is every chain's."""
        config, history, moves = self.config, trainer.history, trainer.epochs_left
        warm_up = max(int(config.warm_up * moves), min(_LEAST_WARM_UP, moves // 2))
        deadline = trainer.plan.deadline
        warm_until = deadline_for(warm_up / moves, deadline) if warm_up else 0
        draws: list[Tensor] = []
        chances: list[Tensor] = []
        first_epoch = history.epochs

        def snapshot() -> Snapshot:
            return {"chains": chains.snapshot(), "history": history.snapshot(), "kept": [draws, chances]}

        saved = trainer.checkpoints.resume_stage()
        if saved:
            chains.resume(saved["chains"])
            history.resume(saved["history"])
            draws, chances = ([item.to(trainer.device) for item in kept] for kept in saved["kept"])
        for move in range(history.epochs - first_epoch, moves):
            if draws and time.time() > deadline:
                break
            trainer.checkpoints.save_if_due(snapshot)
            is_warming_up = not draws and move < warm_up and time.time() < warm_until
            if not (is_warming_up or draws):
                chains.end_adaptation()
            chance = chains.move(config.leapfrog_steps)
            history.epochs += 1
            if is_warming_up:
                chains.adapt(chance, config.target_acceptance)
                if move < _MASS_SHARE * warm_up:
                    chains.adapt_masses()
                history.record("step_size", float(chains.step_size.mean()))
            else:
                draws.append(chains.position)
                chances.append(chance)
                history.record("acceptance", float(torch.stack(chances).mean()))
        return draws

    @torch.no_grad()
    def _report_r_hat(self, draws: list[tuple[Tensor, Tensor]], x: Tensor, history: History) -> None:
        """Of the predicted means: chains that agree on every function still differ in their weights."""
        if len(draws) >= 4:
            means = [
                with_linear_path(self.models.at(vectors, x, lambda outputs: outputs), x, slopes)[..., 0]
                for vectors, slopes in draws
            ]
            r_hat = split_r_hat(torch.stack(means)).nan_to_num(_MOST_R_HAT).clamp(max=_MOST_R_HAT)
            history.record("r_hat", float(r_hat.median()))
            history.record("r_hat_max", float(r_hat.max()))

    def import_state(self, state: Mapping[str, Tensor]) -> None:
        """Format 1's models have no linear path."""
        super().import_state({"slopes": self.slopes, **state})

    def predict(self, x: Tensor) -> Predictive:
        def mixture(outputs: Tensor) -> Predictive:
            return self.models.output.mixture(with_linear_path(outputs, x, self.slopes))

        return self.models.at(self.draws, x, mixture)


trainable = make_trainable(Hmc, HmcConfig)
