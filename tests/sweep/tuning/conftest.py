import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from sweep.tuning.janitor import clear_up

FAKE_HEAD = "f" * 51 + "0" * 5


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
            for name, (resources, most) in (node_types | {"head": ({"CPU": 0}, 0)}).items()
        }
        config = {
            "cluster_name": "test",
            "provider": provider,
            "head_node_type": "head",
            "available_node_types": kinds,
            "max_workers": sum(kind["max_workers"] for kind in kinds.values()),
            "idle_timeout_minutes": 0.25,
        }
        (self.folder / "config.yaml").write_text(json.dumps(config))
        # This file keeps Ray from asking cloud metadata addresses.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "HOME": str(self.folder),
            "RAY_AUTH_MODE": "disabled",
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

    def status(self):
        from ray.autoscaler.v2.sdk import get_cluster_status

        return get_cluster_status(self.address)

    def workers(self):
        status = self.status()
        return len(status.active_nodes + status.idle_nodes) - 1

    def shut_down(self):
        alive = self._head.poll() is None
        for process in [*self._head.children(recursive=True), self._head] if alive else []:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._head.wait()

        clear_up(str(self.folder))


@pytest.fixture
def autoscaling_cluster():
    """Takes each node type's name, with its resources and its most nodes."""
    with contextlib.ExitStack() as stack:

        def start(**node_types):
            cluster = AutoscalingCluster(node_types)
            stack.callback(cluster.shut_down)
            cluster.wait_for_head()
            return cluster

        yield start
