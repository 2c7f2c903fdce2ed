#!/usr/bin/env bash
# Builds the image, pushes it, and runs it on a GKE cluster through xpk. GKE restarts the job after a preemption.
#
#   export CLUSTER=gans WORKLOAD=circlegan TPU_TYPE=v6e-16 IMAGE=REGISTRY/circlegan:v1
#   launch/gke.sh [--print] train --config=NAME --config.data.source=gs://... --workdir=gs://... [more for main.py]
#   launch/gke.sh [--print] logs | delete
#
# SLICES (1), MAX_RESTARTS (100), and STORAGE (the name of an xpk storage to mount) can be set too.
# Each host keeps the decoded data in CACHE_DIR, which has CACHE_GB (96) of room. It is in memory (/dev/shm/circlegan)
# by default, since a node's disk is too small for ImageNet. With STORAGE or DATA_ON_HOSTS=1, the data is not checked.
# The project and the zone are gcloud's current ones.
set -euo pipefail
# shellcheck source=launch/common.sh
source "$(dirname "$0")/common.sh"
[[ $PRINT ]] && shift
action=${1-}
[[ $action =~ ^(train|logs|delete)$ ]] || usage
shift
need CLUSTER WORKLOAD

case $action in
  logs) run kubectl logs --follow --selector="jobset.sigs.k8s.io/jobset-name=$WORKLOAD" --prefix --max-log-requests=256 ;;
  delete) run xpk workload delete --cluster="$CLUSTER" --workload="$WORKLOAD" ;;
  train)
    need TPU_TYPE IMAGE
    need_bucket_workdir "$@"
    # xpk pastes the command into YAML, line for line, and Kubernetes rewrites $$ and $(NAME) in it.
    [[ $* != *$'\n'* ]] || fail "an argument holds a line break, which xpk cannot pass on."
    DATA_ON_HOSTS=${DATA_ON_HOSTS:-${STORAGE-}} check_for_tpus 96 "$@"
    # A node never pulls a tag again, so each launch gets its own.
    if [[ ${IMAGE##*/} == *:* ]]; then IMAGE+=-; else IMAGE+=:; fi
    IMAGE+=$(date -u +%Y%m%d-%H%M%S)-$$
    command=$(quoted env "CIRCLEGAN_CACHE=${CACHE_DIR:-/dev/shm/circlegan}" /app/.venv/bin/python /app/main.py "$@")
    run docker build --platform=linux/amd64 --file="$ROOT/launch/Dockerfile" --tag="$IMAGE" "$ROOT"
    run docker push "$IMAGE"
    # With exec, the SIGTERM that xpk forwards reaches the trainer rather than a shell.
    run xpk workload create --cluster="$CLUSTER" --workload="$WORKLOAD" --tpu-type="$TPU_TYPE" \
      --num-slices="${SLICES:-1}" --docker-image="$IMAGE" --max-restarts="${MAX_RESTARTS:-100}" \
      --termination-grace-period-seconds=300 ${STORAGE:+"--storage=$STORAGE"} \
      --command="CIRCLEGAN_DISTRIBUTED=1 exec ${command//\$/\$\'\'}"
    ;;
esac
