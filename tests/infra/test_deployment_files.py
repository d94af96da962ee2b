"""What can be checked in infra/ without starting anything."""

import json
import re
import shlex
import tomllib
from pathlib import Path
from unittest import mock

import jsonschema
import pytest
import ray
import yaml
from packaging.requirements import Requirement
from ray.autoscaler._private import command_runner
from ray.autoscaler._private.auth_token import AUTH_TOKEN_REMOTE_PATH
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
IMAGE_ENV = dict(
    pair.split("=", 1) for line in re.findall("(?m)^ENV (.*)", DOCKERFILE) for pair in line.split()
)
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


def test_the_results_pod_mounts_the_jobs_volume():
    pod, head = load("kuberay/results.yaml")["spec"], CLUSTER["headGroupSpec"]["template"]["spec"]
    assert pod["volumes"] == head["volumes"]
    assert pod["containers"][0]["image"] == head["containers"][0]["image"]
    for spec in (pod, head):
        assert spec["containers"][0]["volumeMounts"][0]["mountPath"] == IMAGE_ENV["UQSWEEP_RESULTS"]


def docker_run(node_type):
    """The command by which Ray's own launcher starts a node's container. Only SSH is left out."""
    answers = {
        "command -v": "/usr/bin/docker",
        ".Config.Env": json.dumps([f"{name}={value}" for name, value in IMAGE_ENV.items()]),
    }
    commands = []

    def run(command, **_):
        commands.append(command)
        return next((answer for asked, answer in answers.items() if asked in command), "").encode()

    # As Ray's autoscaler merges them. Its own class for that would import boto3.
    config = LAUNCHER["docker"] | LAUNCHER["available_node_types"][node_type].get("docker", {})
    with mock.patch.object(command_runner, "SSHCommandRunner") as ssh:
        ssh.return_value.configure_mock(run=run, cluster_name="uqsweep")
        command_runner.DockerCommandRunner(config).run_init(
            as_head=node_type == "head", file_mounts={AUTH_TOKEN_REMOTE_PATH: "token"}, sync_run_yet=True
        )
    return next(command for command in commands if command.startswith("docker run"))


def test_the_launcher_mounts_the_token_where_the_images_user_looks():
    user = re.search(r"useradd .*--uid 1000 (\w+)", DOCKERFILE)[1]
    assert f":/home/{user}/.ray/auth_token " in docker_run("head")


def test_the_launcher_shows_gpus_to_workers_alone():
    assert "--gpus all" in docker_run("gpu") and "--gpus" not in docker_run("head")
    assert "NVIDIA_VISIBLE_DEVICES" not in IMAGE_ENV


def test_the_image_has_what_lightgbm_and_triton_need():
    packages = re.search("apt-get install ([^&]*)", DOCKERFILE)[1].split()
    assert {"gcc", "libc6-dev", "libgomp1"} <= set(packages)


def test_a_slurm_job_outlives_a_node_and_has_its_memory():
    # sbatch reads no further than the first command.
    header = re.match(r"(#.*\n)*", SLURM)[0]
    assert {"--no-kill", "--mem=0"} <= set(re.findall(r"(?m)^#SBATCH (\S+)", header))
    assert "--no-kill" in flags(re.search("(?m)^srun (.*) ray start", SLURM)[1])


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
    sources = "\n".join([SLURM, JOB["entrypoint"], text("../docs/cluster.md")])
    used = flags(" ".join(re.findall(r"(?:uqsweep launch|infra/slurm\.sh) (--[^`'\n]*)", sources)))
    assert "--out" in used
    assert used <= {f"--{name.replace('_', '-')}" for name in LaunchOptions.model_fields}
