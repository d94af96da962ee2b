import contextlib
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from sweep.tuning.janitor import clear_up

# The fake provider knows the head by these.
FAKE_HEAD, HEAD_TYPE = "f" * 51 + "0" * 5, "ray.head.default"
WAIT_UNTIL_EMPTY = """
import sys, time
from ray.autoscaler.v2.sdk import get_cluster_status

while True:
    status = get_cluster_status(sys.argv[1])
    asked = status.resource_demands.cluster_constraint_demand + status.resource_demands.placement_group_demand
    if len(status.active_nodes + status.idle_nodes) == 1 and not asked:
        break
    time.sleep(0.5)
"""


class AutoscalingCluster:
    """Ray's own autoscaler, adding nodes on this machine to a head with no CPU.

    `ray.cluster_utils` has one too, but it ends every Ray process on the machine.
    """

    def __init__(self, node_types):
        # Ray's sockets need a short path.
        self.folder = Path(tempfile.mkdtemp(prefix="uq-", dir="/tmp"))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.address = f"127.0.0.1:{port}"
        provider = {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "launch_multiple": True,
            "head_node_id": FAKE_HEAD,
            "gcs_address": self.address,
        }
        kinds = {
            name: {
                "resources": resources | {"object_store_memory": 100 << 20},
                "node_config": {},
                "min_workers": 0,
                "max_workers": most,
            }
            for name, (resources, most) in (node_types | {HEAD_TYPE: ({"CPU": 0}, 0)}).items()
        }
        config = {
            "cluster_name": "test",
            "provider": provider,
            "head_node_type": HEAD_TYPE,
            "available_node_types": kinds,
            "max_workers": sum(kind["max_workers"] for kind in kinds.values()),
            "idle_timeout_minutes": 0.25,
            "cluster_synced_files": [],
            "initialization_commands": [],
            "worker_start_ray_commands": [],
            "file_mounts": {},
            **{f"{kind}setup_commands": [] for kind in ("", "head_", "worker_")},
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        # This file keeps Ray from asking cloud metadata addresses.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": str(self.folder),
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD,
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        }
        flags = (
            f"--block --head --port={port} --num-cpus=0 --num-gpus=0 --include-dashboard=false "
            f"--object-store-memory={100 << 20} --temp-dir={self.folder} --dashboard-agent-listen-port=0 "
            f"--min-worker-port=0 --max-worker-port=0 --autoscaling-config={self.folder}/config.yaml"
        )
        log = self.folder / "head.log"
        with log.open("w") as output:
            self._head = psutil.Popen(
                [Path(sys.executable).with_name("ray"), "start", *flags.split()],
                env=os.environ | environment,
                stdout=output,
                stderr=subprocess.STDOUT,
            )

    def wait_for_head(self):
        log = self.folder / "head.log"
        while "Ray runtime started" not in log.read_text():
            assert self._head.poll() is None, log.read_text()
            time.sleep(0.2)

    def wait_until_empty(self):
        """In a process of its own, because Ray reads its token once in each."""
        subprocess.run([sys.executable, "-c", WAIT_UNTIL_EMPTY, self.address], check=True, timeout=200)

    def shut_down(self):
        alive = self._head.poll() is None
        for process in [*self._head.children(recursive=True), self._head] if alive else []:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._head.wait()

        clear_up(str(self.folder))


@pytest.fixture
def autoscaling_cluster(monkeypatch):
    """Takes each node type's name, with its resources and its most nodes."""
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with contextlib.ExitStack() as stack:

        def start(**node_types):
            cluster = AutoscalingCluster(node_types)
            stack.callback(cluster.shut_down)
            cluster.wait_for_head()
            return cluster

        yield start
