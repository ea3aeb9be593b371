#!/usr/bin/env bash
# usage: machine.sh PAYLOAD_DIR SCENARIO [TOOLS_DIR]
# Runs a scenario on a throwaway copy of this machine: an overlay on its root, in namespaces of its own, with systemd as
# process 1. All that it adds outside is a temporary directory and a cgroup below the caller's, and it removes both.
set -euo pipefail
here=$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")
payload=$(realpath --canonicalize-missing -- "$1") scenario=$2 tools=${3:-}
time_limit=500

skip() {
  echo "skipped: $*"
  exit 77
}

((EUID == 0)) || skip "only root can make the machine"
[[ -d $payload/packages ]] || skip "there are no packages"
[[ -x /lib/systemd/systemd ]] || skip "systemd is not installed"
grep -qw overlay /proc/filesystems || skip "Linux has no overlay file system"
unshare --mount --pid --net --cgroup --fork true || skip "namespaces are not allowed here"
hierarchy=$(findmnt --noheadings --first-only --types cgroup2 --output TARGET) || skip "cgroup v2 is not mounted"
group=$hierarchy$(sed -n 's/^0:://p' /proc/self/cgroup)/clmux-test-$$
mkdir -- "$group" || skip "cgroups cannot be made here"

scratch=$(mktemp -d)
machine=''
clean_up() {
  if [[ -n $machine ]]; then
    kill -KILL "$machine" 2> /dev/null || true
    wait "$machine" 2> /dev/null || true
  fi
  local deadline=$((SECONDS + 30))
  while grep -qx 'populated 1' "$group/cgroup.events" && ((SECONDS < deadline)); do sleep 0.02; done
  find "$group" -depth -type d -delete
  rm -rf --one-file-system -- "$scratch"
}
trap clean_up EXIT

mkdir -- "$scratch/layers"
mkfifo -- "$scratch/verdict"
(
  echo "$BASHPID" > "$group/cgroup.procs"
  exec setpriv --pdeathsig KILL unshare --mount --pid --net --ipc --uts --cgroup --fork --kill-child \
    "$here/boot.sh" "$scratch/layers" "$payload" "$scenario" "$tools" 3> "$scratch/verdict"
) &
machine=$!

if ! read -r -t "$time_limit" status < "$scratch/verdict"; then
  echo "the machine did not start, or the scenario did not end in $time_limit s" >&2
  exit 1
fi
((status == 0))
