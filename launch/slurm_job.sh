#!/usr/bin/env bash
# The batch script that slurm.sh submits. Its arguments are each task's command.
set -uo pipefail

# scancel passes the signal to the tasks. A SIGTERM to srun itself would kill them unsaved.
out_of_time=
trap 'out_of_time=$SECONDS; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

srun --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$@" &
step=$!
wait "$step"
status=$?
[[ $out_of_time ]] || exit "$status"

# The tasks may be in a long scoring, which starts only after a save. The requeue must not wait past the time limit.
while kill -0 "$step" 2>/dev/null && ((SECONDS < out_of_time + 200)); do sleep 1; done
exec scontrol requeue "$SLURM_JOB_ID"
