#!/usr/bin/env bash
# The batch script that slurm.sh submits. Its arguments are each task's command.
set -uo pipefail

# scancel passes the signal to the tasks. A SIGTERM to srun itself would kill them unsaved.
out_of_time=
trap 'out_of_time=1; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$@" &
step=$!
while kill -0 "$step" 2>/dev/null; do wait "$step"; done
wait "$step"
status=$?

if [[ $out_of_time && $status != 0 ]]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
