#!/usr/bin/env bash
# Submits a Slurm job with one task per GPU. It saves and requeues itself before its time runs out.
#
#   [NODES=1] [GPUS_PER_NODE=8] [TIME=24:00:00] launch/slurm.sh [--print] --config=... [other arguments of main.py]
#
# sbatch reads SBATCH_PARTITION, SBATCH_ACCOUNT and the like by itself. CPUS_PER_GPU is 8 and PYTHON is .venv/bin/python.
# The checkout and the workdir must be on a disk that all nodes share. The data is checked from here first, unless
# DATA_ON_HOSTS=1 says that only the nodes can see it.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $PRINT ]] && shift
(($#)) || usage

# Each task must see all of its node's GPUs: JAX picks one by the task's local rank, and --gpus-per-task breaks that.
gpus=${GPUS_PER_NODE:-8}
tasks=$((${NODES:-1} * gpus))
if [[ $1 != train && $1 != -* ]]; then
  : # Only training has a dry run.
elif [[ ${DATA_ON_HOSTS-} ]]; then
  check "$tasks" "$@"
else
  check "$tasks" "$@" --check_data --processes="$tasks"
fi
run sbatch --job-name=circlegan --nodes="${NODES:-1}" --ntasks-per-node="$gpus" --gres="gpu:$gpus" \
  --cpus-per-task="${CPUS_PER_GPU:-8}" --time="${TIME:-24:00:00}" --requeue --open-mode=append --signal=B:USR1@300 \
  "$ROOT/launch/slurm_job.sh" "${PYTHON:-$ROOT/.venv/bin/python}" "$ROOT/main.py" "$@"
