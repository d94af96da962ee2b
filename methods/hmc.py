"""A Bayesian neural network by full-batch Hamiltonian Monte Carlo (Neal 1996; Izmailov et al. 2021).

The chains draw weights w from the untempered posterior, whose negative logarithm is

    U(w) = −Σ log N(y | μ(x, w), σ(x, w)²) + ‖w‖² / (2 · prior_std²)

The prediction is the mixture over the draws.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from methods.core.backbones import Network, stacked
from methods.core.batch import Batch
from methods.core.checkpoints import Snapshot
from methods.core.label_noise import relative_weights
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
from methods.running.trainable import make_trainable
from search_spaces.hmc import HmcConfig
from search_spaces.space import Shape

# The noise's offset is no weight: a tight prior on the weights must not hold the noise near softplus(0).
_OFFSET_PRIOR_STD = 3.0
# Short trajectories that find the step size's order of magnitude before any long one is spent.
_PROBES, _PROBE_STEPS = 16, 2
_R_HAT_ROWS = 128


class StackedModels(nn.Module):
    """A network and its noise for each chain. It runs with any number of weight vectors in their place."""

    def __init__(self, config: HmcConfig, shape: Shape) -> None:
        super().__init__()
        self.output = likelihood_for(config, shape.target, config.chains)
        self.network = Network(config, shape.features, self.output.width, stacked(config.chains))
        self._shapes = {name: value.shape[1:] for name, value in self.named_parameters()}
        if config.noise_std is not None:
            del self._shapes["output.offset"]
        self._sizes = [size.numel() for size in self._shapes.values()]

    def forward(self, x: Tensor, read: Callable[[Tensor], Any]) -> Any:
        return read(self.network(x))

    def vectors(self) -> Tensor:
        """What is sampled, [chains, weights]. The noise's offset comes first, unless it is fixed."""
        return torch.cat([self.get_parameter(name).detach().flatten(1) for name in self._shapes], dim=1)

    def at(self, vectors: Tensor, x: Tensor, read: Callable[[Tensor], Any]) -> Any:
        """`read(outputs)`, while network and likelihood have each of `vectors` [samples, weights]."""
        pieces = zip(self._shapes.items(), vectors.split(self._sizes, dim=1), strict=True)
        weights = {name: piece.unflatten(1, size) for (name, size), piece in pieces}
        weights.setdefault("output.offset", self.get_parameter("output.offset")[:1])
        return torch.func.functional_call(self, weights, (x, read), tie_weights=False)


class Hmc(Method[HmcConfig]):
    def __init__(self, config: HmcConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.models = StackedModels(config, shape)
        self.draws: Tensor = nn.Buffer(torch.empty(0))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        config, models = self.config, self.models
        members = Members(config.chains, self._predict_each_start)
        models.output.start(*burn_in(self, models.network, data, trainer, members))
        rows = trainer.batch(data.train)
        draws = self._sample(self._start_chains(rows), trainer)
        self._report_r_hat(draws, rows.at_most(_R_HAT_ROWS).x, trainer.history)
        kept = min(len(draws), math.ceil(config.test_samples / config.chains))
        self.draws = draws[torch.linspace(len(draws) - 1, 0, kept).round().long()].flatten(0, 1)

    def _predict_each_start(self, batch: Batch) -> Predictive:
        return self.models(batch.x, self.models.output.predictive)

    def _start_chains(self, rows: Batch) -> Chains:
        row_nll = partial(self.models.output.nll, batch=rows)
        start, weight = self.models.vectors(), relative_weights(rows)
        prior_std = torch.full_like(start[0], self.config.prior_std)
        if self.config.noise_std is None:
            prior_std[0] = _OFFSET_PRIOR_STD

        def potential(vectors: Tensor) -> Tensor:
            # The Metropolis test takes a small difference of two large sums.
            nll = self.models.at(vectors, rows.x, row_nll).double() @ weight
            return nll + (vectors / prior_std).square().sum(1) / 2

        noise = Noise(torch.Generator(start.device).manual_seed(self.seed), batch_rows=1)
        chains = Chains(potential, start, 0.05 / math.sqrt(len(rows)), noise)
        for _ in range(_PROBES):
            chains.adapt(chains.move(_PROBE_STEPS), self.config.target_acceptance)
        return chains

    def _sample(self, chains: Chains, trainer: Trainer) -> Tensor:
        """One trajectory for each epoch that is left. Returns [draws, chains, weights]."""
        config, history, moves = self.config, trainer.history, trainer.epochs_left
        warm_up = int(config.warm_up * moves)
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
            trainer.checkpoints.save_if_due(snapshot)
            if move == warm_up:
                chains.end_adaptation()
            chance = chains.move(config.leapfrog_steps)
            history.epochs += 1
            if move < warm_up:
                chains.adapt(chance, config.target_acceptance)
                history.record("step_size", float(chains.step_size.mean()))
            else:
                draws.append(chains.position)
                chances.append(chance)
                history.record("acceptance", float(torch.stack(chances).mean()))
        return torch.stack(draws)

    @torch.no_grad()
    def _report_r_hat(self, draws: Tensor, x: Tensor, history: History) -> None:
        """Of the predicted means: chains that agree on every function still differ in their weights."""
        if len(draws) >= 4:
            means = [self.models.at(vectors, x, self.models.output)[0] for vectors in draws]
            r_hat = split_r_hat(torch.stack(means))
            history.record("r_hat", float(r_hat.median()))
            history.record("r_hat_max", float(r_hat.max()))

    def predict(self, x: Tensor) -> Predictive:
        return self.models.at(self.draws, x, self.models.output.mixture)


trainable = make_trainable(Hmc, HmcConfig)
