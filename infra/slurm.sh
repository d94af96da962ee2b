#!/bin/bash
# One sweep on a Ray cluster that lives as long as the job. With uqsweep's environment active:
#   sbatch infra/slurm.sh --method all --data table.csv --target y --out sweeps/table
#SBATCH --job-name=uqsweep
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --exclusive
# All of each node's memory, which --exclusive does not grant.
#SBATCH --mem=0
# The job outlives a failed node, unless that node runs this script.
#SBATCH --no-kill
#SBATCH --time=04:00:00
# Only this script gets the early SIGTERM, so the driver stops while Ray is still up.
#SBATCH --signal=B:TERM@120
set -euo pipefail

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
# With usage reports off, Ray still sends one; this URL keeps it on the machine.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
port=${RAY_PORT:-6379}
address=$(hostname):$port
# Under /tmp, because Ray's sockets need a short path.
scratch=$(mktemp -d /tmp/uqsweep-XXXXXX)

services=()
clean_up() {
    trap '' TERM INT
    for pid in "${services[@]}"; do
        kill "$pid" 2>/dev/null || true
        wait "$pid" || true
    done
    rm -rf "$scratch"
}
trap clean_up EXIT

# Bash holds a trap back until a foreground command ends, so each step runs in the background.
step() {
    "$@" &
    current=$!
    trap 'kill "$current" && wait "$current" || true; exit 130' TERM INT
    wait "$current"
}

wait_for_nodes() {
    step timeout "${RAY_START_SECONDS:-600}" python -c '
import sys, time, ray
ray.init(sys.argv[1], logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)' "$address" "$1" || {
        echo "Ray did not come up at $address." >&2
        exit 1
    }
}

# Without this file in its HOME, the head asks the cloud providers' metadata addresses where it runs.
echo '{}' >"$scratch/ray_bootstrap_config.yaml"
# The head runs no trials. It shares this machine with a worker, so its other ports are left to chance.
HOME=$scratch ray start --block --head --port="$port" --num-cpus=0 --num-gpus=0 --temp-dir="$scratch" \
    --include-dashboard=false --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0 &
services=($!)
wait_for_nodes 1

# A node that fails takes only its own worker with it.
srun --ntasks="$SLURM_JOB_NUM_NODES" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    --no-kill --kill-on-bad-exit=0 --wait=0 \
    ray start --block --address="$address" --num-cpus="$SLURM_CPUS_PER_TASK" &
services=($! "${services[@]}")
# The head and one worker. The others are used as they join, and one that never does holds nothing up.
wait_for_nodes 2

step uqsweep launch --address "$address" "$@"
