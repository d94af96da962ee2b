"""Several Ray nodes on this machine, with logical GPUs."""

import contextlib
import os

import pandas as pd
import psutil
import pytest

from sweep.common.errors import InputError
from sweep.planning.options import LaunchOptions
from sweep.tuning.resources import Node, make_request


def test_gpus_are_shared_a_lost_node_costs_no_trial_and_a_new_node_is_used(ray_cluster, launch):
    first = ray_cluster.add_node(num_cpus=2, num_gpus=1)
    address = f"--address {ray_cluster.address} --method mve"
    refused = launch(f"{address} --cpus-per-trial 3")
    assert (refused.status(), "can never give" in refused.stderr) == (2, True)

    run = launch(f"{address} --epochs 60 --trials 1000")
    run.wait_until(lambda: len({event["process"] for event in run.events("finish")}) == 2)
    assert "Running up to 2 at once: a trial takes 1 CPU and 0.5 GPU" in run.stderr
    workers = {event["process"] for event in run.events("finish")}
    # Frozen first, so that no trial slips through in the moment that a worker outlives its node.
    frozen = [psutil.Process(pid) for pid in workers]
    for worker in frozen:
        worker.suspend()
    ray_cluster.remove_node(first, allow_graceful=False)
    for worker in frozen:
        with contextlib.suppress(psutil.NoSuchProcess):
            worker.kill()
    run.wait_until(lambda: "Waiting for the cluster" in run.stderr)
    begun = {event["trial"] for event in run.events("start")}
    ray_cluster.add_node(num_cpus=1, num_gpus=1)
    run.wait_until(lambda: begun <= {event["trial"] for event in run.events("finish")})
    run.process.terminate()
    assert run.status() == 130

    trials = pd.read_csv("out/trials.csv")
    assert trials.trial.is_unique
    assert "failed" not in set(trials.state)
    assert trials.device.str.startswith("gpu 0").all()
    assert run.events("finish")[-1]["process"] not in workers
    assert "lost its worker, and will run again" in run.stderr


def test_an_autoscaling_cluster_is_waited_for_and_a_node_with_another_version_is_named(
    ray_cluster, launch, workdir, monkeypatch
):
    from ray._raylet import GcsClient
    from ray.core.generated.autoscaler_pb2 import ClusterConfig, NodeGroupConfig

    config = ClusterConfig(
        node_group_configs=[NodeGroupConfig(name="big", resources={"CPU": 3}, max_count=2)]
    )
    GcsClient(ray_cluster.address).report_cluster_config(config.SerializeToString())
    run = launch(f"--address {ray_cluster.address} --method mve --cpus-per-trial 3")
    run.wait_until(lambda: "Waiting for the cluster to add nodes" in run.stderr)

    (workdir / "old/sweep").mkdir(parents=True)
    (workdir / "old/sweep/__init__.py").write_text("__version__ = '0.0.1'")
    monkeypatch.setenv("PYTHONPATH", os.fspath(workdir / "old"))
    ray_cluster.add_node(num_cpus=3)
    assert run.status() == 1
    assert "has uqsweep 0.0.1. Install uqsweep" in run.stderr
    assert "Traceback" not in run.stderr
    assert run.events("finish") == []


@pytest.mark.parametrize(
    ("nodes", "flags", "gpus", "slots"),
    [
        ([Node(8, 0)], {}, 0, 8),
        ([Node(0, 0), Node(64, 4), Node(64, 4)], {}, 0.25, 32),
        ([Node(12, 4)], {}, 0.33, 12),
        ([Node(2, 4)], {}, 1, 2),
        ([Node(8, 2)], {"gpus_per_trial": 0.1}, 0.1, 8),
        ([Node(8, 2)], {"gpus_per_trial": 0}, 0, 8),
        ([Node(8, 3), Node(8, 3)], {"workers_per_trial": 2}, 1, 3),
    ],
)
def test_the_default_request_fills_the_cluster(nodes, flags, gpus, slots):
    request = make_request(LaunchOptions(**flags), nodes)
    assert (request.gpus, request.slots(nodes)) == (gpus, slots)


@pytest.mark.parametrize("flags", [{"cpus_per_trial": 5}, {"gpus_per_trial": 0.5}, {"workers_per_trial": 9}])
def test_a_request_is_checked_against_each_node_and_not_their_sum(flags):
    with pytest.raises(InputError, match="can never give"):
        make_request(LaunchOptions(**flags), [Node(4, 0), Node(4, 0)])
