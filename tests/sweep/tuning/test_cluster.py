"""Several Ray nodes on this machine, which the tests add and take away."""

import contextlib
import os
import shutil
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from mlflow import MlflowClient
from ray._raylet import GcsClient
from ray.core.generated import autoscaler_pb2
from safetensors.numpy import load_file

# It notes each gradient step, and makes the trial long without using a core.
SLOW_PLUGIN = """
import os, time

from methods import toolkit as uq
from methods.mve import Mve
from search_spaces.mve import MveConfig


@uq.register_method("slow", MveConfig)
class Slow(Mve):
    def loss(self, *arguments):
        with open({steps!r}, "a") as steps:
            print(os.getpid(), file=steps)
        time.sleep(0.1)
        while os.path.exists({steps!r} + ".hold") and len(open({steps!r}).readlines()) >= 60:
            time.sleep(0.1)
        return super().loss(*arguments)
"""


def test_a_long_trial_goes_on_after_its_node_is_killed_and_after_an_interruption(
    ray_cluster, launch, workdir, inline_sweep, mlflow_runs
):
    def tracked():
        """The trial's one run: its status, and the steps of its validation curve."""
        for found in [found for found in mlflow_runs() if found.data.tags.get("trial") == "0"]:
            curve = MlflowClient("sqlite:///" + str(workdir / "mlflow.db")).get_metric_history
            yield found.info.status, sorted(point.step for point in curve(found.info.run_id, "val_crps"))

    def steps():
        return (workdir / "steps").read_text().split()

    (workdir / "steps").touch()
    # Else the trial could end before MLflow is seen to hold its curve.
    (workdir / "steps.hold").touch()
    Path("slow.py").write_text(SLOW_PLUGIN.format(steps=str(workdir / "steps")))
    node = ray_cluster.add_node(num_cpus=1)
    flags = f"--address {ray_cluster.address} --plugin slow.py --method slow --trials 1 --epochs 60"
    flags += " --no-early-stopping --checkpoint-every 1s --storage store"
    run = launch(flags)
    run.wait_until(lambda: len(steps()) >= 25)
    worker = psutil.Process(int(steps()[-1]))
    ray_cluster.remove_node(node, allow_graceful=False)
    with contextlib.suppress(psutil.NoSuchProcess):
        worker.kill()
    run.wait_until(lambda: "Waiting for the cluster to add nodes" in run.stderr)
    ray_cluster.add_node(num_cpus=1)
    run.wait_until(lambda: len(steps()) >= 60 and len(set(steps())) == 2)
    run.wait_until(lambda: any(status == "RUNNING" and curve for status, curve in tracked()))
    run.process.terminate()
    assert run.status() == 130
    [(status, live_curve)] = tracked()
    assert status == "KILLED"
    assert "slow trial 0 lost its worker" in run.stderr

    # As on a new cluster, whose disk is empty.
    shutil.rmtree("out")
    (workdir / "steps.hold").unlink()
    again = launch(flags)
    assert again.status() == 0, again.stderr
    assert "goes on from its checkpoint" in again.stderr
    assert not Path("out/.checkpoints").exists()
    [(status, curve)] = tracked()
    assert status == "FINISHED" and set(live_curve) < set(curve) and len(curve) == len(set(curve))
    # 48 epochs of 2 steps follow the burn-in. Each break may cost an interval, and the step that it cut.
    assert 96 <= len(steps()) <= 96 + 2 * (10 + 1) + 10

    inline_sweep(trials=1, epochs=60, no_early_stopping=True, out="undisturbed")
    weights = load_file("out/slow/model/weights.safetensors")
    for name, expected in load_file("undisturbed/mve/model/weights.safetensors").items():
        np.testing.assert_array_equal(weights[name], expected, err_msg=name)
    assert pd.read_csv("out/trials.csv").seconds[0] > 9.6


CRASHING_PLUGIN = """
import os, time

from methods import toolkit as uq
from methods.mve import Mve
from search_spaces.mve import MveConfig


@uq.register_method("crashing", MveConfig)
class Crashing(Mve):
    def fit(self, data, trainer):
        if not os.path.exists({mark!r}):
            open({mark!r}, "w").close()
            time.sleep(1000)
        os._exit(1)
"""


def test_a_preemption_is_not_among_the_three_crashes_that_fail_a_trial(ray_cluster, launch, workdir):
    Path("crashing.py").write_text(CRASHING_PLUGIN.format(mark=str(workdir / "began")))
    spot = ray_cluster.add_node(num_cpus=1)
    run = launch(f"--address {ray_cluster.address} --plugin crashing.py --method crashing --trials 1")
    run.wait_until((workdir / "began").exists)
    reason = autoscaler_pb2.DrainNodeReason.DRAIN_NODE_REASON_PREEMPTION
    assert GcsClient(ray_cluster.address).drain_node(spot.node_id, reason, "spot", 1)[0]
    ray_cluster.remove_node(spot, allow_graceful=True)
    ray_cluster.add_node(num_cpus=1)
    run.wait_until(lambda: run.events("finish"))
    assert run.stderr.count("lost its worker, and will run again") == 3
    assert run.events("finish")[0]["error"].startswith("its worker was lost 3 times: The actor died")


def test_the_wait_for_nodes_ends_with_what_was_asked_for_and_what_exists(ray_cluster, launch):
    flags = f"--address {ray_cluster.address} --method mve --wait-for-nodes 2s --cpus-per-trial 3"
    empty = launch(flags)
    assert empty.status() == 1
    assert "asks for 3 CPU, and the cluster has 1 node(s) with 0 CPU and 0 GPU" in empty.stderr
    ray_cluster.add_node(num_cpus=2)
    too_small = launch(flags)
    assert too_small.status() == 2
    assert "1 node(s) with 2 CPU and 0 GPU" in too_small.stderr
    assert too_small.events("start") == []


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_trees_keep_off_the_gpu_nodes_and_a_gpu_that_torch_cannot_use_is_named(ray_cluster, launch):
    gpu_node = ray_cluster.add_node(num_cpus=2, num_gpus=1)
    cpu_node = ray_cluster.add_node(num_cpus=1)
    flags = f"--address {ray_cluster.address} --max-concurrent 1 --epochs 2"
    run = launch(f"{flags} --method boosting,mve --trials 1 --set trees=5")
    run.wait_until(lambda: run.events("finish"))
    assert run.status() == 1
    assert f"The node {socket.gethostname()} granted a GPU that torch cannot use" in run.stderr
    assert gpu_node.node_id in run.stderr
    assert "Traceback" not in run.stderr
    [finish] = run.events("finish")
    assert (finish["method"], finish["device"]) == ("boosting", "cpu")
    # Ray names a worker's log after its process, and writes its node there.
    [log] = Path(cpu_node.get_logs_dir_path()).glob(f"python-core-worker-*_{finish['process']}.log")
    assert gpu_node.node_id not in log.read_text().partition("Initializing worker at address")[2][:300]
    assert cpu_node.node_id in log.read_text().partition("Initializing worker at address")[2][:300]


def test_a_node_with_another_version_is_named(ray_cluster, launch, workdir, monkeypatch):
    run = launch(f"--address {ray_cluster.address} --method mve")
    (workdir / "old/sweep").mkdir(parents=True)
    (workdir / "old/sweep/__init__.py").write_text("__version__ = '0.0.1'")
    monkeypatch.setenv("PYTHONPATH", os.fspath(workdir / "old"))
    ray_cluster.add_node(num_cpus=1)
    assert run.status() == 1
    assert "has uqsweep 0.0.1. Install uqsweep" in run.stderr
    assert "Traceback" not in run.stderr
    assert run.events("finish") == []
