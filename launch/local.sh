#!/usr/bin/env bash
# Runs one job as N processes on this machine.
#
#   launch/local.sh [--print] N --config=... [any other arguments of main.py]
#
# With GPUS=1, process i takes GPU i. Otherwise the processes run on the CPU, with DEVICES simulated devices each (1).
# PYTHON (.venv/bin/python) and PORT (a free one) can be set too.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $PRINT ]] && shift
[[ ${1-} =~ ^[1-9][0-9]*$ ]] || usage
count=$1
shift

python=${PYTHON:-$ROOT/.venv/bin/python}
port=${PORT:-$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')}
pids=()
for ((index = 0; index < count; index++)); do
  command=(env JAX_COORDINATOR_ADDRESS="127.0.0.1:$port" JAX_COORDINATOR_BIND_ADDRESS="127.0.0.1:$port")
  command+=(JAX_NUM_PROCESSES="$count" JAX_PROCESS_ID="$index")
  if [[ ${GPUS-} ]]; then
    command+=(JAX_LOCAL_DEVICE_IDS="$index")
  else
    command+=(JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES="${DEVICES:-1}")
  fi
  command+=("$python" "$ROOT/main.py" "$@")
  if [[ $PRINT ]]; then
    run "${command[@]}"
  else
    "${command[@]}" &
    pids+=($!)
  fi
done
[[ $PRINT ]] && exit

trap 'kill -TERM "${pids[@]}" 2>/dev/null || true' INT TERM
status=0
for pid in "${pids[@]}"; do
  # A signal ends `wait` early, while the process is still saving.
  while kill -0 "$pid" 2>/dev/null; do wait "$pid" || true; done
  wait "$pid" || status=$?
done
exit "$status"
