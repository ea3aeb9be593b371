# shellcheck shell=bash
# A cluster of one node, for cases.sh. It changes the namespaces that run.sh has made, and nothing outside them.

if (($$ != 1)); then
  echo "this changes the machine that it runs on: start it with run.sh" >&2
  exit 2
fi

address=10.99.0.1
patience=180

fail() {
  echo "FAILED: $*" >&2
  kubectl --request-timeout 10s get events --all-namespaces > /var/log/events.log 2>&1 || true
  exit 1
}

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + patience))
  until "${@:2}" > /dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "waited $patience s for $1"
    sleep 0.5
  done
}

# start PROGRAM ARGUMENT...
start() { "$@" >> "/var/log/${1##*/}.log" 2>&1 & }

prepare_machine() {
  local folder controllers setting
  hostname node
  ip link set lo up
  ip address add "$address/32" dev lo
  mount -t tmpfs tmpfs /run
  for folder in lib log; do
    mkdir -p "$scratch/$folder"
    mount --bind "$scratch/$folder" "/var/$folder"
  done
  umount --recursive --lazy /sys/fs/cgroup
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ -n $controllers ]] || continue
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done < /proc/self/cgroup
  # The kubelet would set these for the whole machine, so it is shown files that say what it wants.
  mount --bind -o ro /proc/sys /proc/sys
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    echo "${setting#*=}" > "/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  mount --make-rshared /
}

start_containerd() {
  mkdir /run/cni
  # Every pod has the node's network, but the node is not ready without a configuration.
  echo '{"cniVersion": "0.3.1", "name": "none", "type": "loopback"}' > /run/cni/none.conf
  cat > /run/containerd.toml << 'END'
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/stock:1"
restrict_oom_score_adj = true
disable_apparmor = true
cni.conf_dir = "/run/cni"
END
  start containerd --config /run/containerd.toml
  await containerd ctr version
  for image in stock clmux; do ctr --namespace k8s.io images import "$scratch/$image.tar" > /dev/null; done
}

start_api_server() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" > /run/tokens.csv
  openssl genrsa -out /run/accounts.key 2048 2> /dev/null
  export KUBECONFIG=/run/kubeconfig
  # Over a WebSocket, kubectl can discard the first output of a brief command.
  export KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false
  jq --null-input --arg token "$token" '{apiVersion: "v1", kind: "Config", "current-context": "test",
    clusters: [{name: "test", cluster: {server: "https://127.0.0.1:6443", "insecure-skip-tls-verify": true}}],
    users: [{name: "test", user: {$token}}], contexts: [{name: "test", context: {cluster: "test", user: "test"}}]}' > "$KUBECONFIG"
  start "$tools/bin/etcd" --data-dir /run/etcd
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir /run/certificates --advertise-address "$address" \
    --token-auth-file /run/tokens.csv --service-cluster-ip-range 10.98.0.0/24 --service-account-issuer https://node \
    --service-account-key-file /run/accounts.key --service-account-signing-key-file /run/accounts.key \
    --disable-admission-plugins ServiceAccount,TaintNodesByCondition --kubelet-preferred-address-types InternalIP
}

start_kubelet() {
  cat > /run/kubelet.yaml << 'END'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: []
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
failSwapOn: false
makeIPTablesUtilChains: false
nodeStatusUpdateFrequency: 2s
oomScoreAdj: 0
protectKernelDefaults: true
resolvConf: ""
volumePluginDir: /run/volume-plugins
END
  start kubelet --config /run/kubelet.yaml --kubeconfig "$KUBECONFIG" --node-ip "$address"
  # shellcheck disable=SC2034
  kubelet=$!
}

# start_cluster SCRATCH TOOLS
start_cluster() {
  scratch=$1 tools=$2
  prepare_machine
  start_api_server
  start_containerd
  await "the API server" kubectl get --raw /readyz
  start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
  start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 --controllers daemonset \
    --flex-volume-plugin-dir /run/volume-plugins
  start_kubelet
}
