# shellcheck shell=bash
# A Slurm cluster for run.sh: a controller, and the nodes n1 and n2 on a private network. Source it only as process 1 of
# new mount, pid, network, IPC and host name namespaces, since it mounts over the machine's directories.

nodes=(n1 n2)
patience=120
declare -A daemons

fail() {
  echo "cluster-test: $*" >&2
  exit 1
}

# await WHAT COMMAND...: polls until the command succeeds.
await() {
  local deadline=$((SECONDS + patience))
  until "${@:2}" > /dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "waited $patience s for $1"
    sleep 0.2
  done
}

as() { setpriv --reuid "$1" --regid "$1" --init-groups -- "${@:2}"; }
ctl() { CLMUX_DIR=/run/nodes/$1/clmux timeout "$patience" clmuxctl "${@:2}"; }

# overlay FILE: covers a file with the standard input.
overlay() {
  local copy=/run/${1##*/}
  cat > "$copy"
  mount --bind "$copy" "$1"
}

# make_machine SCRATCH: gives deploy/cluster the paths, users and device files that it expects.
make_machine() {
  local name
  cd -- "$1" || exit
  # By relative paths from here on, since the scratch directory may lie under one that is about to be covered.
  for name in /run /tmp /var/spool /etc/slurm /sys/fs/cgroup; do mount -t tmpfs tmpfs "$name"; done
  cp -r heat /tmp
  chmod 755 /run /etc/slurm
  mount --no-canonicalize --bind usr/local /usr/local
  mkdir /run/{clmux,dev,logs,munge,nodes}
  mount --no-canonicalize --bind logs /run/logs
  install -m 644 deploy/{gres.conf,cgroup.conf} /etc/slurm
  install -m 755 deploy/*.sh /etc/slurm
  install -m 644 deploy/clmux.toml /run/clmux-n1.toml
  # On n2 the driver lists the GPUs in the other order than Slurm does.
  sed 's/nvidia0/nvidia1/; t; s/nvidia1/nvidia0/' deploy/clmux.toml > /run/clmux-n2.toml
  # The machine's cgroups are not the test's to change, so jobs get none.
  grep -v '=.*/cgroup$' deploy/slurm.conf > /etc/slurm/clmux.conf
  echo CgroupPlugin=cgroup/v1 >> /etc/slurm/cgroup.conf
  cd /run/logs || exit

  # The GPUs' files are stand-ins, with the numbers of /dev/null and /dev/zero.
  mount -t tmpfs -o mode=755 tmpfs /run/dev
  cp -a /dev/{null,zero,random,urandom,fd,stdin,stdout,stderr} /run/dev
  cp -a /dev/null /run/dev/nvidia0
  cp -a /dev/zero /run/dev/nvidia1
  mkdir -m 1777 /run/dev/shm
  mount --move /run/dev /dev

  overlay /etc/passwd << 'END'
root:x:0:0::/root:/bin/sh
clmux:x:900:900::/:/bin/false
alice:x:1001:1001::/tmp:/bin/sh
bob:x:1002:1002::/tmp:/bin/sh
END
  printf '%s\n' root:x:0: clmux:x:900:alice,bob alice:x:1001: bob:x:1002: | overlay /etc/group
  printf '%s\n' '127.0.0.1 localhost' '10.0.0.254 head' '10.0.0.1 n1' '10.0.0.2 n2' | overlay /etc/hosts
  hostname head
  ip link set lo up
  ip link add switch up type bridge
  ip address add 10.0.0.254/24 dev switch
}

# make_node NAME: a host with its own name, address, /run/clmux and temporary files.
make_node() {
  local home=/run/nodes/$1
  install -d -o clmux -g clmux "$home"/{clmux,cache}
  mkdir -m 1777 "$home"/{tmp,shm}
  ip netns add "$1"
  ip link add "$1" up master switch type veth peer name eth0 netns "$1"
  ip -netns "$1" address add "10.0.0.${1#n}/24" dev eth0
  ip -netns "$1" link set eth0 up
  ip -netns "$1" link set lo up
}

# start_on NODE COMMAND...: in the background, as process $!.
start_on() {
  # shellcheck disable=SC2016
  nsenter --net="/run/netns/$1" unshare --mount --uts --ipc sh -ec '
    hostname "$0"
    mount --bind "/run/nodes/$0/clmux" /run/clmux
    mount --bind "/run/nodes/$0/tmp" /tmp
    mount --bind "/run/nodes/$0/shm" /dev/shm
    exec "$@"' "$@" &
}

# start_clmuxd NODE: as the service runs it, with two CPU devices for GPUs.
start_clmuxd() {
  start_on "$1" setpriv --reuid clmux --regid clmux --init-groups env POCL_DEVICES='pthread pthread' \
    OCL_ICD_VENDORS=/etc/OpenCL/vendors/pocl.icd CACHE_DIRECTORY="/run/nodes/$1/cache" \
    clmuxd --system --dir /run/clmux --config "/run/clmux-$1.toml" >> "clmuxd-$1.log" 2>&1
  daemons[$1]=$!
  await "clmuxd on $1" ctl "$1" devices
}

stop_clmuxd() {
  kill "${daemons[$1]}"
  await "clmuxd on $1 to stop" test ! -e "/proc/${daemons[$1]}"
}

nodes_are_idle() { [[ $(sinfo --noheader --format='%D %t') == "${#nodes[@]} idle" ]]; }

start_slurm() {
  cat > /etc/slurm/slurm.conf << 'END'
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdLogFile=/run/logs/slurmstepd-%n.log
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MessageTimeout=60
MailProg=/bin/true
Include /etc/slurm/clmux.conf
NodeName=n[1-2] CPUs=16
PartitionName=all Nodes=ALL Default=YES
END
  mungekey --create --keyfile /run/munge/key
  munged --foreground --force --key-file /run/munge/key --seed-file /run/munge/seed > munged.log 2>&1 &
  await munged munge --no-input
  slurmctld -D > slurmctld.log 2>&1 &
  local node
  for node in "${nodes[@]}"; do start_on "$node" slurmd -D > "slurmd-$node.log" 2>&1; done
  await "the nodes to register" nodes_are_idle
}

# start_cluster SCRATCH, which holds deploy/, heat/, usr/local/ and logs/.
start_cluster() {
  (($$ == 1)) || fail "the cluster needs namespaces of its own"
  make_machine "$1"
  local node
  for node in "${nodes[@]}"; do
    make_node "$node"
    start_clmuxd "$node"
  done
  start_slurm
}
