import os

import pytest

# Before Ray or MLflow is imported: no usage reports, and nothing but loopback.
os.environ.update(
    HF_HUB_OFFLINE="1",
    HF_HUB_CACHE=os.devnull,
    MLFLOW_DISABLE_TELEMETRY="true",
    MLFLOW_DISABLE_AGENT_HINT="1",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Ray lowers its workers' priority, and the tests that run beside them would starve them.
os.environ.setdefault("RAY_worker_niceness", "0")
for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
    os.environ.pop(name, None)

pytest.register_assert_rewrite("methods.core.testing")


def pytest_collection_modifyitems(items):
    """The files that start Ray take minutes each. Left to the end, they would keep one core idle."""
    slow = {item.path for item in items if "launch" in item.fixturenames or item.path.name == "test_wheel.py"}
    items.sort(key=lambda item: item.path not in slow)
