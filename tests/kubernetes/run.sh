#!/usr/bin/env bash
# usage: run.sh BUILD_DIR TOOLS_DIR
#
# Runs pods through the Helm chart on a cluster of one node, in namespaces and cgroups that end with this script.
# It needs root, the image in BUILD_DIR, and Kubernetes, etcd and Helm in TOOLS_DIR.
set -euo pipefail
shopt -s inherit_errexit

here=$(dirname -- "$(realpath -- "${BASH_SOURCE[0]}")")
export PATH=$PATH:/usr/sbin:/sbin
# shellcheck source=deploy/image/oci.sh
source "$here/../../deploy/image/oci.sh"

refuse() {
  echo "kubernetes-test: $*" >&2
  exit 2
}

(($# == 2)) || refuse "usage: $0 BUILD_DIR TOOLS_DIR"
build=$(realpath -- "$1")
tools=$(realpath -- "$2")
[[ -f $build/clmux-image.tar ]] || refuse "$1 has no image: make one with ./run image"
((EUID == 0)) || refuse "this needs root, to make namespaces and cgroups: use sudo"
[[ -d /sys/fs/cgroup/memory ]] ||
  refuse "this needs cgroup v1: boot a test machine with systemd.unified_cgroup_hierarchy=0"
namespaces=(--mount --pid --net --ipc --uts --cgroup --fork --mount-proc --kill-child)
unshare "${namespaces[@]}" true || refuse "root cannot make namespaces here: a container must be privileged"

umask 022
scratch=$(mktemp -d -t clmux-kubernetes.XXXXXX)
cluster=''
cgroups=()
clean_up() {
  local status=$? each tries
  if [[ -n $cluster ]]; then
    # Its child is the namespace's process 1, and the kernel ends all the others with that.
    kill -KILL "$cluster" && wait "$cluster"
  fi 2> /dev/null || true
  # A cgroup stays busy until its last process has been reaped.
  for each in "${cgroups[@]}"; do
    for ((tries = 0; tries < 100; ++tries)); do
      if find "$each" -depth -type d -delete 2> /dev/null; then break; fi
      sleep 0.1
    done
  done
  find "$scratch" -mindepth 1 -maxdepth 1 ! -name log -exec rm -rf -- {} +
  if ((status == 0)); then rm -rf -- "$scratch"; else echo "kubernetes-test: the logs are in $scratch/log" >&2; fi
}
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM HUP

# A pod's image has an OpenCL loader, and neither a driver nor any of clmux.
install -D "$build/tests/pod_program" "$scratch/stock/usr/local/bin/pod_program"
tar --create --file "$scratch/program.tar" --directory "$scratch/stock" usr
stock=$(debian_layer base-files coreutils libstdc++6 ocl-icd-libopencl1)
write_image "$scratch/stock.tar" localhost/stock:1 'sleep infinity' "$stock" "$scratch/program.tar"
ln -s "$build/clmux-image.tar" "$scratch/clmux.tar"

# One below this process's own in each hierarchy, which the cluster takes for the root.
while IFS=: read -r _ controllers path; do
  [[ -n $controllers ]] || continue
  parent=/sys/fs/cgroup/${controllers#name=}${path%/}
  cgroups+=("$parent/${scratch##*/}")
  mkdir "${cgroups[-1]}"
  if [[ $controllers == cpuset ]]; then
    for file in cpuset.{cpus,mems}; do cat "$parent/$file" > "${cgroups[-1]}/$file"; done
  fi
done < /proc/self/cgroup

(
  for each in "${cgroups[@]}"; do echo "$BASHPID" > "$each/cgroup.procs"; done
  exec setpriv --pdeathsig KILL unshare "${namespaces[@]}" \
    env -i HOME="$scratch" PATH="/usr/sbin:/usr/bin:/sbin:/bin:$tools/bin" bash "$here/cases.sh" "$scratch" "$tools"
) &
cluster=$!
status=0
wait "$cluster" || status=$?
cluster=''
((status == 0))
