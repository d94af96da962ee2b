from dataclasses import replace

import numpy as np
import torch

from methods.core.method import BatchMethod
from methods.core.predictive.base import Point
from methods.core.rows import Rows
from methods.running.predicting import tabulate
from search_spaces.nigp import NigpConfig
from search_spaces.space import Shape
from search_spaces.target import TargetScale


class Spy(BatchMethod):
    """Predicts each row's input std."""

    def __init__(self):
        super().__init__(NigpConfig(), Shape(10, 1, noisy=(0,)), seed=0)
        self.like = torch.nn.Buffer(torch.zeros((), dtype=torch.float64))

    def fit(self, data, trainer):
        raise NotImplementedError

    def predict_batch(self, batch):
        assert batch.y is None
        return Point(batch.x_std_or_zero[:, 0])


def test_a_prediction_gets_each_rows_own_std_and_never_its_target():
    std = np.random.default_rng(0).random((1100, 1))
    rows = Rows(np.zeros_like(std), np.ones(len(std)), x_std=std)

    def means(rows, rule):
        return tabulate(Spy(), rows, TargetScale(), lambda p, _: {"mean": p.mean.numpy()}, rule)["mean"]

    # A method that takes the stds itself is never propagated through.
    np.testing.assert_array_equal(means(rows, "monte_carlo"), std[:, 0])
    np.testing.assert_array_equal(means(replace(rows, x_std=None), None), 0)
