"""The mixture density network (Bishop 1994).

One network gives each component's weight, mean and std, and minimises −log Σ πₖ(x) N(y | μₖ(x), σₖ(x)²).
"""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from methods.core.backbones import Network
from methods.core.batch import Batch
from methods.core.likelihood_families import GaussianMixture
from methods.core.predictive.mixture import Mixture
from methods.core.rows import TrialData
from methods.core.training import Trainer
from methods.parts.held_out_rows import MOST_HELD_OUT, hold_out, last_epochs, on_all_rows
from methods.parts.likelihood_network import LikelihoodNetwork
from methods.parts.widening import likeliest_widening
from methods.running.trainable import make_trainable
from search_spaces.mdn import MdnConfig
from search_spaces.space import Shape


class Mdn(LikelihoodNetwork[MdnConfig]):
    output: GaussianMixture

    def __init__(self, config: MdnConfig, shape: Shape, seed: int) -> None:
        super().__init__(config, shape, seed)
        self.network = Network(config, shape, self.output.width)
        # Of every component's std.
        self.widening: Tensor = nn.Buffer(torch.tensor(1.0))

    def fit(self, data: TrialData, trainer: Trainer) -> None:
        rest, held_out = hold_out(data, self.seed)
        self.burn_in(rest, trainer)
        stage = self.main_stage(max(1, trainer.epochs_left - last_epochs(trainer)))
        stage = replace(stage, config=self.config.with_prior_as_decay(self.shape.rows))
        trainer.run(self, rest, stage)
        rows = trainer.batch(held_out).at_most(MOST_HELD_OUT)
        with torch.no_grad():
            predict = partial(self.output.predictive, self.network(rows), y_std=rows.y_std)
        self.widening.fill_(likeliest_widening(predict, self.output, rows))
        trainer.run(self, data, on_all_rows(stage, trainer))

    def predict_batch(self, batch: Batch) -> Mixture:
        return self.output.predictive(self.network(batch), self.widening)


trainable = make_trainable(Mdn, MdnConfig)
