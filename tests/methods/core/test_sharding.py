"""Every method that says it can be sharded, on two real DDP processes."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from methods.core.plan import TrialPlan
from methods.core.testing import CPU, MethodContract, method_class, suited_to
from methods.running.trial import run_trial
from search_spaces.catalog import all_methods

SHARDABLE = [name for name, entry in all_methods().items() if entry.shardable]
# SGD, because Adam turns the rounding of a gradient near 0 into a whole step. An odd batch splits unevenly.
PINS = {"optimizer": "sgd", "batch_size": 67, "layer_type": "flipout"}


def trial(name, lightning_options=dict, pruning_thresholds=None):
    config_class = all_methods()[name].config
    config = config_class(**{key: value for key, value in PINS.items() if key in config_class.model_fields})
    plan = TrialPlan(epochs=5, pruning_thresholds=pruning_thresholds or {})
    return run_trial(
        method_class(name), config, suited_to(name, MethodContract.small), plan, CPU, lightning_options
    )


def work(rank, folder):
    from lightning.fabric.plugins.environments import LightningEnvironment
    from lightning.pytorch.strategies import DDPStrategy

    class TwoProcesses(LightningEnvironment):
        creates_processes_externally = True

        def world_size(self):
            return 2

        def local_rank(self):
            return rank

    def options():
        return {
            "strategy": DDPStrategy(find_unused_parameters=True),
            "plugins": [TwoProcesses()],
            "devices": 2,
        }

    torch.distributed.init_process_group(
        "gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2
    )
    outcomes = {"pruned": trial("mve", options, {"train@1/3": 0.0})} | {
        name: trial(name, options) for name in SHARDABLE
    }
    sys.stdout.buffer.write(pickle.dumps(outcomes))


@pytest.fixture(scope="module")
def sharded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ddp")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        workers = [
            subprocess.Popen([sys.executable, __file__, str(rank), folder], stdout=subprocess.PIPE)
            for rank in (0, 1)
        ]
    try:
        return [pickle.loads(worker.communicate(timeout=600)[0]) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


@pytest.mark.parametrize("name", SHARDABLE)
def test_two_workers_reach_the_model_of_one(sharded, name):
    alone = trial(name)
    for outcomes in sharded:
        assert outcomes[name].state == "complete", outcomes[name].error
        assert outcomes[name].val["crps"] == pytest.approx(alone.val["crps"], rel=2e-3)
        for key, expected in alone.models[0].state.items():
            if key.endswith(("weight", "bias")):
                np.testing.assert_allclose(
                    outcomes[name].models[0].state[key], expected, atol=1e-3, err_msg=key
                )


def test_workers_prune_themselves_together(sharded):
    assert [(outcomes["pruned"].state, outcomes["pruned"].history.epochs) for outcomes in sharded] == [
        ("pruned", 3)
    ] * 2


if __name__ == "__main__":
    work(int(sys.argv[1]), sys.argv[2])
