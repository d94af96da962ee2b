"""A sparse Gaussian process and the network beneath it, trained together (appendix, Algorithm 1)."""

import torch
from torch import Tensor, nn

from methods.core.batch import Batch
from methods.core.label_noise import likeliest_noise, squared_errors
from methods.core.likelihood import MIN_STD
from methods.core.loss import Loss
from methods.core.noise import Noise
from methods.core.rows import TrialData
from methods.core.stage import BatchStage
from methods.core.training import Trainer
from methods.parts.gp.any_likelihood import AnyLikelihoodGp
from methods.parts.gp.prior import at_most, mean_distance
from search_spaces.shared_gp import DeepKernelConfig

_START_ROWS = 1000
# Of the burn-in's rate: features that move fast leave the inducing points behind.
_JOINT_RATE = 0.3


class DeepKernel(AnyLikelihoodGp[DeepKernelConfig]):
    # At a network's rate, the noise would take longer to find its size than training lasts.
    prior_pace = 10.0

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        config = self.config
        regressor = nn.Sequential(self.extractor, nn.Linear(config.feature_size, 1)).to(trainer.device)

        def mean(batch: Batch) -> Tensor:
            return regressor[-1](self.extract(batch))[:, 0]

        def squared_error(batch: Batch, noise: Noise) -> Loss:
            return Loss(squared_errors(mean(batch), batch))

        epochs = int(config.burn_in * trainer.epochs)
        burn_in = BatchStage("burn_in", squared_error, config, epochs, after_step=self.after_step)
        trainer.run(regressor, data, burn_in)
        self.place_inducing_points(data.train)
        some = trainer.batch(at_most(data.train, _START_ROWS, self.seed))
        with torch.no_grad():
            noise_variance = float(likeliest_noise((mean(some) - some.y).square(), some)) + 2 * MIN_STD**2
            self.prior.start_at(mean_distance(self.features(some)), noise_variance)
        self.maximise_elbo(data, trainer, _JOINT_RATE * config.lr, trainer.epochs_left)
