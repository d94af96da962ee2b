import numpy as np
import pytest
import torch
from pydantic import ValidationError
from sklearn.metrics import mean_pinball_loss

from methods.core.batch import Batch
from methods.core.loss import average
from methods.core.testing import MethodContract, as_trial_data, fit_method
from methods.qr import Qr
from search_spaces.qr import QrConfig
from search_spaces.space import Shape


class TestQr(MethodContract):
    name = "qr"

    def test_quantiles_never_cross_however_far_from_the_data(self):
        x = torch.tensor(np.concatenate([scale * self.unseen.x[:50] for scale in (1, 10, 1e3, 1e6)]))
        with torch.no_grad():
            values = self.fitted.method.predict(x).quantiles(torch.linspace(0.001, 0.999, 200).double())
        assert (values.diff(dim=0) > 0).all()


def test_the_loss_is_scikit_learns_pinball_loss():
    rng, config = np.random.default_rng(0), QrConfig(quantiles=[0.1, 0.5, 0.8])
    x, y = torch.tensor(rng.normal(size=(40, 3))), torch.tensor(rng.normal(size=40))
    network = Qr.build(config, Shape(40, 3), seed=0).double().requires_grad_(False).network
    losses = [
        mean_pinball_loss(y, q, alpha=level) for q, level in zip(network(x).T, config.levels, strict=True)
    ]
    assert average(network.loss(Batch(x, y), None)).item() == pytest.approx(np.mean(losses))


def test_skewed_noise_gives_its_own_quantiles():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 3000)
    fitted = fit_method("qr", as_trial_data(x, x + rng.exponential(size=3000)), 15)
    asked = np.linspace(-0.8, 0.8, 20)
    columns = fitted.predict(asked, level=0.8)
    assert np.mean(columns["lower"] - asked) == pytest.approx(-np.log(0.9), abs=0.05)
    assert np.mean(columns["upper"] - asked) == pytest.approx(-np.log(0.1), abs=0.2)


def test_the_default_levels_hold_the_papers_and_the_90_percent_interval():
    assert {0.05, 0.1, 0.5, 0.9, 0.95} <= set(QrConfig().levels)


@pytest.mark.parametrize("pin", ["0.1,0.5,0.9", "[0.9, 0.1, .5]", [0.5, 0.1, 0.9, 0.9]])
def test_levels_can_be_pinned_as_text_or_as_a_list(pin):
    assert QrConfig(quantiles=pin).quantiles == "0.1,0.5,0.9"


@pytest.mark.parametrize("pin", [0.5, "10,50,90", [0, 0.5], "low,high", [None, 0.5], "nan,0.5", ""])
def test_unusable_levels_are_refused_with_an_example(pin):
    with pytest.raises(ValidationError, match="two or more levels between 0 and 1"):
        QrConfig(quantiles=pin)
