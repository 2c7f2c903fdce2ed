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

# A typo should not cost a slice. Only configs/ is sent to the hosts, so a config of your own belongs there.
check_config() {
  local python=${PYTHON:-$ROOT/.venv/bin/python}
  [[ $PRINT || -x $python ]] || fail "run \`make setup\` first, or set PYTHON: the config is checked here before anything is billed."
  if [[ ! $PRINT ]]; then JAX_PLATFORMS=cpu "$python" "$ROOT/main.py" "$@" --dry_run | tail -n 4; fi
}
