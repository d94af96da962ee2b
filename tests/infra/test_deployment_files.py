"""What can be checked in infra/ without starting anything."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import jsonschema
import pytest
import ray
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

import sweep
from sweep.planning.options import LaunchOptions

ROOT = Path(__file__).parents[2]


def text(name):
    return (ROOT / "infra" / name).read_text().replace("\\\n", " ")


def load(name):
    return yaml.safe_load(text(name))


def flags(command):
    return set(re.findall(r"(?<!\S)--[a-z][a-z-]*", command))


DOCKERFILE, SLURM = text("Dockerfile"), text("slurm.sh")
LAUNCHER, SERVICES = load("ray-aws.yaml"), load("compose.yaml")["services"]
CLUSTER, JOB = load("kuberay/raycluster.yaml")["spec"], load("kuberay/rayjob.yaml")["spec"]
LAUNCHER_STARTS = LAUNCHER["head_start_ray_commands"] + LAUNCHER["worker_start_ray_commands"]
GROUPS = [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]]


def test_launcher_file_fits_rays_schema():
    schema = Path(ray.__file__).parent / "autoscaler" / "ray-schema.json"
    jsonschema.validate(LAUNCHER, json.loads(schema.read_text()))


def test_rays_autoscaler_finds_gpu_workers_in_the_kuberay_cluster():
    resource = {"metadata": {"name": "uqsweep", "namespace": "default"}, "spec": CLUSTER}
    config = _derive_autoscaling_config_from_ray_cr(resource)
    head, workers = (config["available_node_types"][name] for name in (config["head_node_type"], "gpu"))
    assert head["resources"]["CPU"] == 0
    assert workers["resources"]["GPU"] == 1
    assert workers["min_workers"] == 0 < workers["max_workers"]


def test_rayjob_runs_on_the_same_cluster_and_writes_to_the_volume():
    assert JOB["rayClusterSpec"] == CLUSTER
    head = CLUSTER["headGroupSpec"]["template"]["spec"]
    claim = head["volumes"][0]["persistentVolumeClaim"]["claimName"]
    assert claim == load("kuberay/volume.yaml")["metadata"]["name"]
    words = shlex.split(JOB["entrypoint"])
    out = Path(words[words.index("--out") + 1])
    assert out.is_relative_to(head["containers"][0]["volumeMounts"][0]["mountPath"])


def test_autoscaler_v2_is_on():
    assert CLUSTER["enableInTreeAutoscaling"] and CLUSTER["autoscalerOptions"]["version"] == "v2"
    assert "RAY_enable_autoscaler_v2=1 ray start --head" in LAUNCHER_STARTS[0]


def test_versions_agree_with_the_package():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    allowed = {need.name: need.specifier for need in map(Requirement, project["dependencies"])}
    pins = dict(re.findall(r'"(\w+)\[\w+\]==([\d.]+)"', DOCKERFILE))
    assert pins["ray"] in allowed["ray"] and pins["mlflow"] in allowed["mlflow"]
    assert CLUSTER["rayVersion"] == pins["ray"]
    images = [group["template"]["spec"]["containers"][0]["image"] for group in GROUPS]
    for image in [*images, LAUNCHER["docker"]["image"]]:
        assert image.endswith(f"uqsweep:{sweep.__version__}")


def test_image_is_built_from_every_package_and_nothing_else():
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    rules = [rule for rule in (ROOT / ".dockerignore").read_text().splitlines() if rule[0] != "#"]
    assert rules[0] == "*"
    admitted = {rule[1:] for rule in rules if rule[0] == "!"}
    assert admitted == {"pyproject.toml", "README.md", "LICENSE", *build["targets"]["wheel"]["packages"]}


def test_ray_asks_for_a_token():
    assert CLUSTER["authOptions"] == {"mode": "token"}
    assert LAUNCHER["auth_mode"] == "token"
    assert "RAY_AUTH_MODE=token" in DOCKERFILE and "RAY_AUTH_MODE=token" in SLURM
    assert re.findall(r"RAY_AUTH_TOKEN=(..)", SLURM + DOCKERFILE) == ["$("]


def test_usage_reports_are_off():
    for source in (DOCKERFILE, SLURM):
        assert "RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/" in source
    assert all("--disable-usage-stats" in command for command in LAUNCHER_STARTS)
    assert SERVICES["mlflow"]["environment"]["MLFLOW_DISABLE_TELEMETRY"] == "true"


@pytest.mark.parametrize("service", SERVICES)
def test_every_password_must_be_supplied(service):
    environment = SERVICES[service]["environment"]
    secrets = [value for name, value in environment.items() if re.search("PASSWORD|SECRET|TOKEN", name)]
    assert secrets and all(re.fullmatch(r"\$\{\w+:\?[^}]*\}", value) for value in secrets)
    assert not re.search(r"://[^/\s]*:[^/\s]*@", json.dumps(SERVICES[service]))


def test_no_port_is_open_to_the_world():
    published = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert published == ["${MLFLOW_BIND:-127.0.0.1}:5000:5000"]
    assert "--app-name=basic-auth" in SERVICES["mlflow"]["command"]
    assert CLUSTER["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert not re.search("hostPort|hostNetwork|enableIngress", json.dumps(CLUSTER))
    assert LAUNCHER["provider"]["use_internal_ips"] and "0.0.0.0" not in json.dumps(LAUNCHER) + SLURM
    assert all(node["node_config"]["SecurityGroupIds"] for node in LAUNCHER["available_node_types"].values())


def test_nothing_ends_processes_by_name():
    assert not re.search("ray stop|pkill|killall", SLURM + json.dumps(LAUNCHER))


def test_ray_start_has_every_flag_in_use():
    # Read, because importing Ray's command line takes seconds.
    source = (Path(ray.__file__).parent / "scripts" / "scripts.py").read_text()
    options = source.partition("\ndef start(")[0].rpartition("@cli.command")[2]
    used = flags(" ".join(re.findall("ray start (.*)", "\n".join([SLURM, *LAUNCHER_STARTS]))))
    used |= {f"--{name}" for group in GROUPS for name in group["rayStartParams"]}
    assert "--head" in used
    assert used <= set(re.findall(r'"(--[a-z-]+)"', options))


def test_launch_has_every_flag_in_use():
    sources = "\n".join([SLURM, JOB["entrypoint"], text("../docs/deploy.md")])
    used = flags(" ".join(re.findall(r"(?:uqsweep launch|infra/slurm\.sh) (--[^`'\n]*)", sources)))
    assert "--out" in used
    assert used <= {f"--{name.replace('_', '-')}" for name in LaunchOptions.model_fields}
