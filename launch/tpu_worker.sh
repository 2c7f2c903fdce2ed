#!/usr/bin/env bash
# What tpu.sh runs on each host of a slice: install, start ARGUMENTS..., state or stop.
set -euo pipefail
cd "$(dirname "$0")/.."
action=$1
shift

running() { [[ -f job.pid ]] && kill -0 "$(cat job.pid)" 2>/dev/null; }

case $action in
  install)
    # The system's Python may be too old. It only has to install uv, which brings a newer one.
    python3 -m pip install --quiet --upgrade --target .tools uv
    make setup EXTRAS=tpu
    ;;
  start)
    if running; then kill -KILL "$(cat job.pid)" && sleep 5; fi # what is left of a job whose first host died
    rm -f job.status job.stopped
    # Detached, since gcloud runs a command again when its connection drops.
    # shellcheck disable=SC2016
    CIRCLEGAN_DISTRIBUTED=1 nohup bash -c \
      '.venv/bin/python main.py "$@" & echo $! >job.pid; wait $!; echo $? >job.status' job "$@" >>job.log 2>&1 </dev/null &
    ;;
  state)
    if running; then
      echo running
    elif [[ -f job.stopped ]]; then
      echo stopped
    elif [[ -f job.status ]]; then
      echo "exit $(cat job.status)"
    else
      echo absent
    fi
    ;;
  stop)
    touch job.stopped
    if running; then kill -TERM "$(cat job.pid)"; fi
    ;;
esac
