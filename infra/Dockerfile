# From the root of the checkout: docker build -f infra/Dockerfile -t uqsweep:0.2.0 .
FROM python:3.11-slim AS base
ENV PIP_NO_CACHE_DIR=1 PYTHONUNBUFFERED=1 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_DISABLE_AGENT_HINT=1
RUN useradd --create-home --uid 1000 uqsweep

# The tracking server of compose.yaml, which needs no torch.
FROM base AS mlflow
RUN pip install "mlflow[auth]==3.19.0" "psycopg[binary]" boto3 && install -d -o uqsweep /mlflow
USER 1000
WORKDIR /mlflow

# Head, worker and driver. PyPI's torch brings CUDA, so a GPU host needs only its driver.
FROM base AS uqsweep
# KubeRay's probes call wget; the cluster launcher calls rsync and ssh, and boto3 for AWS.
# LightGBM needs libgomp1. On a GPU, torch compiles Triton's kernels with a C compiler as it runs.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*
COPY . /src
RUN pip install /src "ray[default]==2.61.0" boto3 && install -d -o uqsweep /sweeps
# With usage reports off, Ray still sends one; this URL keeps it on the machine.
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
# `ray job stop` would kill the driver 3 s after SIGTERM, before it has closed its MLflow runs.
ENV RAY_JOB_STOP_WAIT_TIME_S=60
# Where a job's results go in place of its temporary --working-dir.
ENV UQSWEEP_RESULTS=/sweeps
# NVIDIA_VISIBLE_DEVICES is left unset: on Kubernetes it would show a pod GPUs that it was not granted.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
# Ray's launcher reads HOME from the image. Without it, it mounts the cluster's token under /root.
ENV HOME=/home/uqsweep
# Docker would create the token's folder as root's.
RUN mkdir ~/.ray
# Without this file, Ray asks the cloud providers' metadata addresses where it runs.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
WORKDIR /sweeps
CMD ["uqsweep", "--help"]
