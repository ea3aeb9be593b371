#!/usr/bin/env bash
# usage: run.sh BUILD_DIR
#
# Runs jobs through deploy/cluster on a Slurm cluster of two nodes, in namespaces that end with this script. It needs
# root, PoCL, CMake, a C++ compiler and the Debian packages in `packages`.
set -euo pipefail

here=$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")
export PATH=$PATH:/usr/sbin:/sbin

refuse() {
  echo "cluster-test: $*" >&2
  exit 2
}

(($# == 1)) || refuse "usage: $0 BUILD_DIR"
[[ -f $1/cmake_install.cmake ]] || refuse "$1 is not a build of clmux: make one with ./run build"
((EUID == 0)) || refuse "this needs root, to make namespaces and to run jobs as other users: use sudo"
for program in slurmctld slurmd sbatch munged mpicxx ip jq; do
  command -v "$program" > /dev/null || refuse "$program is missing: apt-get install $(xargs < "$here/packages")"
done
[[ -f /etc/OpenCL/vendors/pocl.icd ]] || refuse "PoCL is missing: apt-get install pocl-opencl-icd"
namespaces=(--mount --pid --net --ipc --uts --fork --mount-proc --kill-child)
unshare "${namespaces[@]}" true || refuse "root cannot make namespaces here: a container must be privileged"

umask 022
scratch=$(mktemp -d -t clmux-cluster.XXXXXX)
cluster=''
clean_up() {
  local status=$?
  if [[ -n $cluster ]]; then
    # Its child is the namespace's process 1, and the kernel ends all the others with that.
    kill -KILL "$cluster" && wait "$cluster"
  fi 2> /dev/null || true
  rm -rf -- "${scratch:?}"/{deploy,heat,usr}
  if ((status == 0)); then rm -rf -- "$scratch"; else echo "cluster-test: the logs are in $scratch/logs" >&2; fi
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

mkdir -m 1777 "$scratch/logs"
DESTDIR=$scratch cmake --install "$1" --prefix /usr/local > "$scratch/logs/install.log"
install "$here/task.sh" "$scratch/usr/local/bin/task"
cp -r "$here/../../deploy/cluster" "$scratch/deploy"
cp -r "$here/../../client/examples/heat" "$scratch/heat"

setpriv --pdeathsig KILL unshare "${namespaces[@]}" env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
  bash "$here/cases.sh" "$scratch" &
cluster=$!
status=0
wait "$cluster" || status=$?
cluster=''
((status == 0))
