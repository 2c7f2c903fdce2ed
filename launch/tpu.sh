#!/usr/bin/env bash
# Takes a Cloud TPU slice from nothing to a finished run, and makes it again whenever it is preempted.
#
#   export TPU_NAME=gan ZONE=us-east5-b TPU_TYPE=v6e-16 SPOT=1
#   launch/tpu.sh [--print] train --config=NAME --config.data.source=gs://... --workdir=gs://... [more for main.py]
#   launch/tpu.sh [--print] logs | stop | delete
#
# train watches the job, and deletes the slice when the job finishes or fails, unless KEEP=1. Leaving it with Ctrl-C
# leaves the job running, and the same command watches again. stop makes the job save and exit.
# RUNTIME is needed only for a type other than v4, v5e, v5p and v6e. The project is gcloud's current one.
# Each host keeps the decoded data in CACHE_DIR (on its boot disk), which has CACHE_GB (80) of room.
# DATA_ON_HOSTS=1 says that the data is on a disk of theirs, which cannot be checked from here.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $PRINT ]] && shift
action=${1-}
[[ $action =~ ^(train|logs|stop|delete)$ ]] || usage
shift
need TPU_NAME ZONE
poll=${POLL_SECONDS:-60}

queued() { run gcloud compute tpus queued-resources "$@" --zone="$ZONE"; }
on() { run gcloud compute tpus tpu-vm ssh "$TPU_NAME" --zone="$ZONE" --worker="$1" --command="$2"; }
delete() { queued delete "$TPU_NAME" --force --quiet; }

# Empty if there is no such slice. Unlike `describe`, `list` tells that from a failed call.
slice_state() { queued list --filter="name~/$TPU_NAME\$" --format='value(state.state)'; }
job_state() { on 0 'bash circlegan/launch/tpu_worker.sh state 2>/dev/null || echo absent' 2>/dev/null; }

create() {
  queued create "$TPU_NAME" --node-id="$TPU_NAME" --accelerator-type="$TPU_TYPE" --runtime-version="$RUNTIME" ${SPOT:+--spot}
}

start() {
  run gcloud compute tpus tpu-vm scp "$archive" "$TPU_NAME:circlegan.tar.gz" --zone="$ZONE" --worker=all &&
    on all 'mkdir -p circlegan && tar -xzf circlegan.tar.gz -C circlegan && bash circlegan/launch/tpu_worker.sh install' &&
    on all "$(quoted ${CACHE_DIR:+env "CIRCLEGAN_CACHE=$CACHE_DIR"} bash circlegan/launch/tpu_worker.sh start "$@")"
}

finish() {
  on all 'tail -n 30 circlegan/job.log' || true
  if [[ ${KEEP-} ]]; then echo "The slice is still there, and still billed: $0 delete"; else delete; fi
  exit "$1"
}

watch() {
  local slice job failures=0 healthy=0 started=
  while true; do
    slice=$(slice_state) || slice=UNKNOWN
    job=
    case $slice in
      "") create || ((++failures <= 4)) || fail "the slice could not be requested." ;;
      SUSPENDED) if delete; then failures=0 && echo "The slice was preempted. Asking for another."; fi ;;
      FAILED) queued describe "$TPU_NAME" && delete && fail "the slice could not be made." ;;
      ACTIVE) job=$(job_state) || job=unreachable ;;
    esac
    echo "$(date +%T) slice: ${slice:-requested}${job:+, job: $job}"
    case $job in
      "" | unreachable) ;;
      running) started=1 && if ((++healthy >= 60)); then failures=0; fi ;;
      *)
        if [[ $started && $job == "exit 0" ]]; then finish 0; fi
        if [[ $started && $job == stopped ]]; then KEEP=1 finish 0; fi
        # Maintenance or a lost host ends the job too, so it gets a few more tries.
        healthy=0
        ((++failures <= 4)) || finish 1
        if start "$@"; then started=1; fi
        ;;
    esac
    sleep "$poll"
  done
}

# gcloud refuses to reach several hosts through an ssh agent that lacks its key. With no agent, it reads the key.
if [[ ${SSH_AUTH_SOCK-} && ! $PRINT ]]; then ssh-add -T ~/.ssh/google_compute_engine.pub 2>/dev/null || unset SSH_AUTH_SOCK; fi

case $action in
  logs) on all 'tail -n 100 -F circlegan/job.log' ;;
  stop) on all 'bash circlegan/launch/tpu_worker.sh stop' ;;
  delete) delete ;;
  train)
    need TPU_TYPE
    need_bucket_workdir "$@"
    case $TPU_TYPE in
      v4-*) : "${RUNTIME:=tpu-ubuntu2204-base}" ;;
      v5litepod-*) : "${RUNTIME:=v2-alpha-tpuv5-lite}" ;;
      v5p-*) : "${RUNTIME:=v2-alpha-tpuv5}" ;;
      v6e-*) : "${RUNTIME:=v2-alpha-tpuv6e}" ;;
    esac
    need RUNTIME
    SLICES=1 check_for_tpus 80 "$@"
    # Packed once, so that a restart days later runs the same code.
    scratch=$(mktemp -d)
    trap 'rm -rf "$scratch"' EXIT
    archive=$scratch/circlegan.tar.gz
    run tar -czf "$archive" -C "$ROOT" --exclude=__pycache__ \
      circlegan_jax configs launch .python-version main.py Makefile README.md pyproject.toml setup.py uv.lock
    if [[ $PRINT ]]; then create && start "$@" && delete; else watch "$@"; fi
    ;;
esac
