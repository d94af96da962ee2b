"""What a gradient step does, and does not do."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from methods.core.optimizers import LeanAdam
from methods.core.plan import TrialPlan
from methods.core.testing import CPU, MethodContract, fit_method, method_class, suited_to
from methods.mve import Mve
from methods.running.trial import run_trial
from search_spaces.catalog import all_methods


def test_lean_adam_takes_torchs_steps_and_skips_a_parameter_without_a_gradient():
    torch.manual_seed(0)
    ours, x = nn.Linear(3, 2), torch.randn(8, 3)
    theirs = copy.deepcopy(ours)
    lean = LeanAdam([{"params": list(ours.parameters()), "weight_decay": 0.1}], 0.01)
    usual = torch.optim.Adam(theirs.parameters(), 0.01, weight_decay=0.1)
    for step in range(10):
        for layer, update in ((ours, lean.advance), (theirs, usual.step)):
            layer.zero_grad()
            (x @ layer.weight.T if step < 4 else layer(x)).square().mean().backward()
            update()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


class HostReads(TorchDispatchMode):
    """Counts the operations that would make a GPU's host wait."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += any(
            word in str(function)
            for word in ("_local_scalar_dense", "nonzero", "masked_select", "aten.equal")
        )
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "name",
    [
        "bnn_vi",
        "bnn_lv",
        "deep_ensemble_gmm",
        "mc_dropout_gmm",
        "der",
        "qr",
        "card",
        "dkl",
        "deep_gp",
        "gplvm",
    ],
)
def test_more_steps_in_an_epoch_read_no_more_values_on_the_host(name):
    counts = []
    for batch_size in (200, 50):
        with HostReads() as reads:
            fit_method(name, MethodContract.small, 2, batch_size=batch_size)
        counts.append(reads.count)
    assert counts[0] == counts[1] > 0


def crps_in(precision, name):
    data, plan = suited_to(name, MethodContract.small), TrialPlan(epochs=2, precision=precision)
    outcome = run_trial(method_class(name), all_methods()[name].config(), data, plan, CPU)
    assert outcome.state == "complete", outcome.error
    return outcome.val["crps"]


@pytest.mark.parametrize("name", all_methods())
def test_bf16_changes_a_network_a_little_and_a_plain_gp_not_at_all(name):
    exact, halved = crps_in("float32", name), crps_in("bf16", name)
    assert halved == pytest.approx(exact, rel=0 if name in ("gp", "svgp") else 0.1)
    assert name != "mve" or halved != exact


@pytest.mark.parametrize(("precision", "expected"), [("tf32", "tf32"), ("float32", "ieee"), ("bf16", "ieee")])
def test_steps_use_tf32_only_when_asked_and_it_is_switched_back(precision, expected, monkeypatch):
    """A CPU computes alike under either setting, so this reads the settings during each step."""
    settings = (torch.backends.cuda.matmul, torch.backends.cudnn.conv)
    before, during = [setting.fp32_precision for setting in settings], set()
    loss = Mve.loss

    def spying_loss(*arguments):
        during.update(setting.fp32_precision for setting in settings)
        return loss(*arguments)

    monkeypatch.setattr(Mve, "loss", spying_loss)
    crps_in(precision, "mve")
    assert during == {expected}
    assert [setting.fp32_precision for setting in settings] == before


def test_a_users_own_tf32_setting_survives_a_trial():
    matmul = torch.backends.cuda.matmul
    earlier, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        assert crps_in("float32", "mve") > 0
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = earlier
