# shellcheck shell=bash
# Shared by the launchers. With --print as their first argument, they show each command instead of running it.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export ROOT
PRINT=
if [[ ${1-} == --print ]]; then PRINT=1; fi

# The arguments as one line that a shell reads back as the same arguments.
quoted() {
  local word words=() quote="'\\''"
  for word; do
    if [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]]; then words+=("$word"); else words+=("'${word//\'/$quote}'"); fi
  done
  printf '%s' "${words[*]}"
}

run() {
  if [[ $PRINT ]]; then quoted "$@" && echo; else "$@"; fi
}

fail() {
  echo "Error: $*" >&2
  exit 2
}

# The comment at the top of the calling script.
usage() {
  sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0" >&2
  exit 2
}

need() {
  local name
  for name; do [[ ${!name-} ]] || fail "set $name. Run $0 with no arguments for help."; done
}

# Machines that come and go take their disks with them.
need_bucket_workdir() {
  [[ " $* " == *" --workdir"[=\ ]gs://* ]] || fail "give --workdir=gs://BUCKET/RUN, which all hosts share and which outlives them."
}

# check DEVICES ARGUMENTS...: a typo, a missing file or a small disk should not cost a slice or a place in a queue.
check() {
  local devices=$1 python=${PYTHON:-$ROOT/.venv/bin/python}
  shift
  [[ $PRINT || -x $python ]] || fail "run \`make setup\` first, or set PYTHON: the job is checked here before anything is billed."
  if [[ ! $PRINT ]]; then JAX_PLATFORMS=cpu JAX_NUM_CPU_DEVICES=$devices "$python" "$ROOT/main.py" "$@" --dry_run | tail -n 4; fi
}

# check_for_tpus ROOM_GB ARGUMENTS...: only configs/ is sent to the hosts, so a config of your own belongs there.
check_for_tpus() {
  local devices=1 data=(--check_data "--host_gb=${CACHE_GB:-$1}")
  shift
  # v4 and v5p are named by their cores, and two of those make a device.
  if [[ $TPU_TYPE =~ ^[a-z0-9]+-([0-9]+)$ ]]; then devices=$((BASH_REMATCH[1] * ${SLICES:-1})); fi
  if [[ $TPU_TYPE =~ ^(v4|v5p)-[0-9]+$ ]]; then devices=$((devices / 2)); fi
  if [[ ${DATA_ON_HOSTS-} ]]; then check "$devices" "$@"; else check "$devices" "$@" "${data[@]}"; fi
}
