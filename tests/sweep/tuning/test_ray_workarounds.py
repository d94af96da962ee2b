"""A workaround does nothing once Ray renames what it patches. These fail instead."""

import inspect
import signal

import pytest

from sweep.tuning import ray_workarounds


def test_a_private_ray_starts_no_api_server_and_stays_on_loopback(tmp_path, monkeypatch):
    import ray
    from ray._private import node, ray_constants, services

    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    assert "self.start_api_server(" in inspect.getsource(node.Node.start_head_processes)
    with ray_workarounds.private_start(tmp_path) as keywords:
        assert node.Node.start_api_server(None) is None
        assert ray_constants.ENABLE_RAY_CLUSTER is False
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    assert all(f'"{keyword}"' in inspect.getsource(ray.init) for keyword in keywords)


def test_ray_shuts_down_without_waiting_for_servers_that_are_deaf_to_sigterm():
    from ray._private import node, services

    assert "ConsolePopen(" in inspect.getsource(services.start_ray_process)
    assert "process.terminate()" in inspect.getsource(node.Node._kill_process_impl)
    with services.ConsolePopen(["sleep", "60"]) as server, ray_workarounds.servers_killed_at_once():
        server.terminate()
    assert server.returncode == -signal.SIGKILL


@pytest.mark.parametrize(
    "use",
    [
        "self._maybe_reuse_cached_actor(",
        "self._trial_to_actor[",
        "self._resetting_trials",
        "self._actor_manager.is_actor_started(",
        "self.on_step_end()",
        "self._staged_trials",
        "self._unstage_trial_with_resources(trial)",
        "self._actor_cache.cache_object(",
        "self._maybe_update_trial_queue()",
        "self._maybe_add_actors()",
        "self._cleanup_cached_actors(force_all=True)",
    ],
)
def test_tunes_controller_has_what_we_patch_and_call(use):
    from ray.tune.execution.tune_controller import TuneController

    assert use in inspect.getsource(TuneController)


def test_a_failed_training_run_tells_its_workers_errors():
    from ray.train.v2.api.exceptions import WorkerGroupError

    assert WorkerGroupError("failed", {0: (cause := ValueError())}).worker_failures == {0: cause}
