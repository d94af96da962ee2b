"""The trainer, and not a method, weighs the rows and sums over the models."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from methods.core.loss import Loss, average
from methods.core.plan import TrialPlan
from methods.core.predictive.base import Point
from methods.core.rows import Rows, TrialData
from methods.core.stage import BatchStage, Members
from methods.core.testing import as_trial_data, fit_method
from methods.core.training import Trainer
from search_spaces.shared import GradientConfig
from search_spaces.target import TargetScale


@pytest.mark.parametrize(("axes", "weight_axes"), [("r", "r"), ("sr", "r"), ("mr", "mr"), ("msr", "mr")])
def test_a_weight_reaches_its_own_model_and_row_in_every_sample(axes, weight_axes):
    # Equal sizes, so that a weight on the wrong axis would broadcast.
    rng = np.random.default_rng(0)
    terms, weight = rng.random([3] * len(axes)), rng.random([3] * len(weight_axes))
    penalty = rng.random(3 if "m" in axes else ())
    found = average(Loss(torch.tensor(terms), torch.tensor(penalty)), torch.tensor(weight))
    expected = np.einsum(f"{axes},{weight_axes}->", terms, weight) / terms.size + penalty.mean()
    assert found.item() == pytest.approx(expected)


def test_each_model_reaches_the_weighted_mean_that_its_own_penalty_shrinks():
    rng = np.random.default_rng(0)
    rows = Rows(np.zeros((40, 1), np.float32), rng.normal(1, 1, 40), weight=rng.integers(0, 4, 40) * 1.0)
    model, strengths = nn.ParameterDict({"centre": torch.zeros(2, 1)}), torch.tensor([0.0, 3.0])

    def loss(batch, noise):
        return Loss((model["centre"] - batch.y).square(), strengths * model["centre"][:, 0].square())

    members = Members(2, lambda batch: Point(model["centre"].expand(-1, len(batch))))
    stage = BatchStage("train", loss, GradientConfig(lr=0.1, optimizer="sgd"), 200, members=members)
    Trainer(TrialPlan(), len(rows)).run(model, TrialData(rows, rows, TargetScale()), stage)
    expected = np.average(rows.y, weights=rows.weight) / (1 + strengths.numpy())
    np.testing.assert_allclose(model["centre"].detach()[:, 0], expected, rtol=1e-3)


def with_masked_rows(shift):
    """Every third row has no weight, and its target is moved by `shift`."""
    x = np.random.default_rng(0).uniform(-1, 1, 150)
    data = as_trial_data(x, np.sin(3 * x))

    def masked(rows):
        is_masked = np.arange(len(rows)) % 3 == 0
        return replace(rows, y=rows.y + shift * is_masked, weight=1.0 - is_masked)

    return replace(data, train=masked(data.train), val=masked(data.val))


@pytest.mark.parametrize("name", ["deterministic", "deep_ensemble", "qr"])
def test_a_row_of_no_weight_moves_neither_the_steps_nor_the_choice_of_epoch(name):
    x = np.linspace(-1, 1, 9)
    clean, spoilt = (fit_method(name, with_masked_rows(shift), 8, lr=0.1).predict(x) for shift in (0, 5))
    np.testing.assert_equal(spoilt, clean)


def test_a_loss_that_is_one_number_refuses_weights():
    with pytest.raises(ValueError, match="cannot weigh"):
        average(torch.tensor(1.0), weight=torch.ones(3))
