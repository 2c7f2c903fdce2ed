#!/usr/bin/env bash
# Builds the image, pushes it, and runs it on a GKE cluster through xpk. GKE restarts the job after a preemption.
#
#   export CLUSTER=gans WORKLOAD=circlegan TPU_TYPE=v6e-16 IMAGE=REGISTRY/circlegan:v1
#   launch/gke.sh [--print] train --config=NAME --config.data.source=gs://... --workdir=gs://... [more for main.py]
#   launch/gke.sh [--print] logs | delete
#
# SLICES (1), MAX_RESTARTS (100), and STORAGE (the name of an xpk storage to mount) can be set too.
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
    check_config "$@"
    command=$(quoted "$@")
    run docker build --platform=linux/amd64 --file="$ROOT/launch/Dockerfile" --tag="$IMAGE" "$ROOT"
    run docker push "$IMAGE"
    # With exec, the SIGTERM that xpk forwards reaches the trainer rather than a shell.
    run xpk workload create --cluster="$CLUSTER" --workload="$WORKLOAD" --tpu-type="$TPU_TYPE" \
      --num-slices="${SLICES:-1}" --docker-image="$IMAGE" --max-restarts="${MAX_RESTARTS:-100}" \
      --termination-grace-period-seconds=300 ${STORAGE:+"--storage=$STORAGE"} \
      --command="CIRCLEGAN_DISTRIBUTED=1 exec /app/.venv/bin/python /app/main.py ${command//\$/\$\'\'}"
    ;;
esac
