"""A Bayesian neural network by full-batch Hamiltonian Monte Carlo (Neal 1996; Izmailov et al. 2021).

The chains draw weights w from the untempered posterior, whose negative logarithm is

    U(w) = −Σ log N(y | μ(x, w), σ(x, w)²) + ‖w‖² / (2 · prior_std²)

The prediction is the mixture over the draws.
"""

import math

import torch
from torch import Tensor, nn

from methods.core.backbones import Network, stacked
from methods.core.checkpoints import Snapshot
from methods.core.gaussian import GaussianOutput, burn_in, gaussian_nll
from methods.core.method import Method
from methods.core.noise import Noise
from methods.core.plan import History
from methods.core.predictive.mixture import Mixture
from methods.core.predictive.normal import Normal
from methods.core.rows import TrialData
from methods.core.stage import Members
from methods.core.training import Trainer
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
        constant = config.noise == "constant" or config.noise_std is not None
        self.output = GaussianOutput(constant, config.chains)
        self.network = Network(config, shape.features, self.output.width, stacked(config.chains))
        self._shapes = {name: value.shape[1:] for name, value in self.named_parameters()}
        if config.noise_std is not None:
            del self._shapes["output.offset"]
        self._sizes = [size.numel() for size in self._shapes.values()]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.output(self.network(x))

    def vectors(self) -> Tensor:
        """What is sampled, [chains, weights]. The noise's offset comes first, unless it is fixed."""
        return torch.cat([self.get_parameter(name).detach().flatten(1) for name in self._shapes], dim=1)

    def at(self, vectors: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and std [samples, rows] with each of `vectors` [samples, weights]."""
        pieces = zip(self._shapes.items(), vectors.split(self._sizes, dim=1), strict=True)
        weights = {name: piece.unflatten(1, size) for (name, size), piece in pieces}
        weights.setdefault("output.offset", self.output.offset[:1])
        return torch.func.functional_call(self, weights, x, tie_weights=False)


class Hmc(Method[HmcConfig]):
    draws: Tensor

    def __init__(self, config: HmcConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.models = StackedModels(config, shape)
        self.register_buffer("draws", torch.empty(0))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        config, models = self.config, self.models
        if config.noise_std is not None:
            models.output.fix(config.noise_std / data.target_scale.std)
        members = Members(config.chains, self._predict_each_start)
        burn_in(self, models.network, models.output, config, data, trainer, members)
        x, y = trainer.tensors(data.train)
        draws = self._sample(self._start_chains(x, y), trainer)
        self._report_r_hat(draws, x[:: math.ceil(len(x) / _R_HAT_ROWS)], trainer.history)
        kept = min(len(draws), math.ceil(config.test_samples / config.chains))
        self.draws = draws[torch.linspace(len(draws) - 1, 0, kept).round().long()].flatten(0, 1)

    def _predict_each_start(self, x: Tensor) -> Normal:
        mean, std = self.models(x)
        return Normal(mean, aleatoric=std.square())

    def _start_chains(self, x: Tensor, y: Tensor) -> Chains:
        start = self.models.vectors()
        prior_std = torch.full_like(start[0], self.config.prior_std)
        if self.config.noise_std is None:
            prior_std[0] = _OFFSET_PRIOR_STD

        def potential(vectors: Tensor) -> Tensor:
            # The Metropolis test takes a small difference of two large sums.
            nll = gaussian_nll(*self.models.at(vectors, x), y).sum(1, dtype=torch.float64)
            return nll + (vectors / prior_std).square().sum(1) / 2

        noise = Noise(torch.Generator(x.device).manual_seed(self.seed), batch_rows=1)
        chains = Chains(potential, start, 0.05 / math.sqrt(len(y)), noise)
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
                _record(history, "step_size", chains.step_size.mean())
            else:
                draws.append(chains.position)
                chances.append(chance)
                _record(history, "acceptance", torch.stack(chances).mean())
        return torch.stack(draws)

    @torch.no_grad()
    def _report_r_hat(self, draws: Tensor, x: Tensor, history: History) -> None:
        """Of the predicted means: chains that agree on every function still differ in their weights."""
        if len(draws) >= 4:
            r_hat = split_r_hat(torch.stack([self.models.at(vectors, x)[0] for vectors in draws]))
            _record(history, "r_hat", r_hat.median())
            _record(history, "r_hat_max", r_hat.max())

    def predict(self, x: Tensor) -> Mixture:
        return Mixture(*self.models.at(self.draws, x))


def _record(history: History, name: str, value: Tensor) -> None:
    # R̂ is infinite if no chain moved, and the ledger's JSON has no such number.
    if value.isfinite():
        history.curves.setdefault(name, []).append((history.epochs, float(value)))


trainable = make_trainable(Hmc, HmcConfig)
