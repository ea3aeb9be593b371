#!/usr/bin/env bash
# usage: cases.sh SCRATCH TOOLS, by run.sh alone.
set -eEuo pipefail
here=$(dirname -- "${BASH_SOURCE[0]}")
# shellcheck source=tests/kubernetes/cluster.sh
source "$here/cluster.sh"
trap 'echo "FAILED: ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2' ERR

shares=64
endless=1000000000

# check FUNCTION: its name says what must hold.
check() {
  echo "[$SECONDS s] ${1//_/ }"
  "$1"
}

# prints PATTERN COMMAND...: whatever its status.
prints() {
  output=$("${@:2}" 2>&1) || true
  # shellcheck disable=SC2053
  [[ $output == $1 ]]
}
expect() { prints "$@" || fail "${*:2}: expected '$1', got '$output'"; }

# pod NAMESPACE NAME SHARES IMAGE COMMAND...
pod() {
  jq --null-input --arg name "$2" --arg shares "$3" --arg image "$4" '{apiVersion: "v1", kind: "Pod", metadata: {$name},
    spec: {hostNetwork: true, restartPolicy: "Never", terminationGracePeriodSeconds: 1, containers: [{name: "main", $image,
    imagePullPolicy: "Never", command: $ARGS.positional, resources: {limits: {"clmux.dev/share": $shares}}}]}}' \
    --args -- "${@:5}" | kubectl create --namespace "$1" --filename - > /dev/null
}

phase() { kubectl get pod "$@" --output 'jsonpath={.status.phase}'; }
offered() { kubectl get node node --output 'jsonpath={.status.allocatable.clmux\.dev/share}'; }
ctl() { kubectl exec --namespace clmux daemonset/clmux-daemon -- clmuxctl "$@"; }
# status FILTER
status() { ctl status --json | jq --compact-output --raw-output "$1"; }

rounds_of() { kubectl logs "$@" --tail 1 | sed -n 's/ right$//p'; }
has_passed() { (($(rounds_of "${@:2}") > $1)); }
# await_progress POD [OPTION...]: a hundred more right results.
await_progress() {
  local before
  await "the first results of $1" has_passed 0 "$@"
  before=$(rounds_of "$@")
  await "more results of $1" has_passed "$before" "$@"
}

the_chart_installs_and_offers_the_shares() {
  helm install clmux "$here/../../deploy/kubernetes" --namespace clmux --create-namespace \
    --set "shares=$shares,hostNetwork=true,imagePullPolicy=Never,sharedNamespaces={team}" > /dev/null
  await "the shares" prints "$shares" offered
  image=$(kubectl get --namespace clmux daemonset/clmux-daemon --output 'jsonpath={..image}')
  most_of_a_share=$(ctl devices --json | jq ".devices[0].memory_bytes / $shares * 0.6 / 1048576 | floor")
}

an_unchanged_program_gets_right_results_in_a_stock_image() {
  pod default steady 1 localhost/stock:1 pod_program "$most_of_a_share" "$endless"
  await_progress steady
  expect pod:default/steady/main status '.sessions[].grant'
  expect '{"landlock":true,"seccomp":true}' status '.workers[].confinement'
}

the_processes_of_a_pod_meet_their_common_limit_and_a_neighbour_does_not() {
  pod default neighbour 1 localhost/stock:1 sleep infinity
  await "the neighbour" prints Running phase neighbour
  expect '*failed with -4*' kubectl exec steady -- pod_program "$most_of_a_share" 100
  expect '100 right' kubectl exec steady -- pod_program 1 100
  expect '100 right' kubectl exec neighbour -- pod_program "$most_of_a_share" 100
}

root_in_a_pod_is_no_administrator_and_sees_only_its_own_grant() {
  pod default curious 1 "$image" clmuxctl top --count "$endless" --interval 3600
  await "the curious pod" prints Running phase curious
  local seen
  seen=$(kubectl exec curious -- clmuxctl status --json)
  expect '\[0,"pod:default/curious/main"\]' jq --compact-output '[(.sessions | length), .grants[].name]' <<< "$seen"
  expect '*at most*' kubectl exec curious -- clmuxctl limit --user "$(jq '.grants[0].uid' <<< "$seen")" user_memory=off
  expect '*only an administrator*' kubectl exec curious -- clmuxctl grant more
  expect $'granted\nsession.sock' kubectl exec neighbour -- ls -A /run/clmux
  expect '*Read-only*' kubectl exec neighbour -- rm /run/clmux/session.sock
}

one_pod_too_many_waits_until_another_ends_and_its_grant_with_it() {
  pod default large $((shares - 2)) localhost/stock:1 pod_program 1 100
  await "the scheduler's refusal" prints '*Insufficient clmux.dev/share*' kubectl describe pod large
  expect Pending phase large
  kubectl delete pod curious > /dev/null
  await "the large pod" prints Succeeded phase large
  await "the grants' end" prints $'pod:default/neighbour/main\npod:default/steady/main' status '.grants[].name'
  expect '*pod:default/large/main*' ctl accounts
}

# pod_of_two NAME SPEC: its containers have one share and two. SPEC, in jq, adds to its own.
pod_of_two() {
  jq --null-input --arg name "$1" 'def container($name; $shares): {$name, image: "localhost/stock:1",
      imagePullPolicy: "Never", command: ["pod_program", "1", "100"], resources: {limits: {"clmux.dev/share": $shares}}};
    {apiVersion: "v1", kind: "Pod", metadata: {$name}, spec: ({hostNetwork: true, restartPolicy: "Never",
      containers: [container("a"; 1), container("b"; 2)]} + '"$2"')}' | kubectl create --filename - > /dev/null
}

the_containers_of_a_pod_have_one_grant_whatever_their_user() {
  pod_of_two several '{securityContext: {runAsUser: 1234}, initContainers: [container("first"; 3)]}'
  await "the pod with several containers" prints Succeeded phase several
  expect 3 jq '.accounts[] | select(.grant == "pod:default/several/a,b").sessions' <<< "$(ctl accounts --json)"
}

a_pod_that_is_made_again_gets_a_grant_of_its_own() {
  local query='.grants[] | select(.name == "pod:default/neighbour/main").uid' before
  before=$(status "$query")
  kubectl delete pod neighbour > /dev/null
  pod default neighbour 1 localhost/stock:1 sleep infinity
  await "the next neighbour" prints Running phase neighbour
  expect "!($before|)" status "$query"
}

only_the_pods_of_a_chosen_namespace_share_a_context() {
  kubectl create namespace team > /dev/null
  for name in left right; do pod team "$name" 2 localhost/stock:1 pod_program 1 "$endless"; done
  for name in left right; do await_progress "$name" --namespace team; done
  expect '\[\[1\],\[2,2\]\]' status '.sessions | group_by(.worker_pid) | map(map(.limits.weight)) | sort'
}

# The node's status lags, and the kubelet refuses a pod that is scheduled before its shares are healthy again.
has_run() {
  if prints UnexpectedAdmissionError kubectl get pod "$1" --output 'jsonpath={.status.reason}'; then
    kubectl delete pod "$1"
    pod default "$1" 1 localhost/stock:1 pod_program 1 100
  fi
  prints Succeeded phase "$1"
}

# survives WHAT: the running pods go on, and a new one starts.
survives() {
  pod default "after-$1" 1 localhost/stock:1 pod_program 1 100
  await "a pod after the restart of the $1" has_run "after-$1"
  await_progress steady
  await_progress left --namespace team
}

registrations() { grep -c 'Got registration request' /var/log/kubelet.log; }
has_registered_since() { (($(registrations) > $1)); }

a_restart_of_the_plugin_costs_a_running_pod_nothing() {
  local before
  before=$(registrations)
  kubectl delete pod --namespace clmux --selector app.kubernetes.io/name=clmux-device-plugin > /dev/null
  await "the next plugin" has_registered_since "$before"
  survives plugin
}

a_restart_of_the_kubelet_costs_a_running_pod_nothing() {
  local before
  before=$(registrations)
  kill -KILL "$kubelet"
  wait "$kubelet" 2> /dev/null || true
  start_kubelet
  await "the plugin's return" has_registered_since "$before"
  survives kubelet
}

a_restart_of_the_daemon_costs_a_running_pod_nothing() {
  kubectl delete pod --namespace clmux --selector app.kubernetes.io/name=clmux-daemon > /dev/null
  await "the sessions' return" prints 3 status '.sessions | length'
  await_progress steady
  survives daemon
}

no_share_is_left_stuck() {
  kubectl delete pod --all > /dev/null
  kubectl delete pod --all --namespace team > /dev/null
  pod default whole "$shares" localhost/stock:1 pod_program 1 100
  await "a pod with every share" prints Succeeded phase whole
  await "the last grant's end" prints '\[\]' status '.grants + .workers'
}

a_pod_that_no_one_device_has_room_for_is_told_why() {
  kubectl set env --namespace clmux daemonset/clmux-daemon POCL_DEVICES='pthread basic' > /dev/null
  await "two devices' shares" prints $((2 * shares)) offered
  pod default spread $((shares + 1)) localhost/stock:1 pod_program 1 100
  await "the reason" prints '*shares would be on 2 devices*' kubectl describe pod spread
}

the_containers_of_a_pod_get_the_one_device_that_has_room_for_all() {
  pod default filler $((shares - 1)) localhost/stock:1 sleep infinity
  await "the pod that all but fills a device" prints Running phase filler
  pod_of_two pair '{}'
  await "the pod with two containers" prints Succeeded phase pair
}

start_cluster "$@"
check the_chart_installs_and_offers_the_shares
check an_unchanged_program_gets_right_results_in_a_stock_image
check the_processes_of_a_pod_meet_their_common_limit_and_a_neighbour_does_not
check root_in_a_pod_is_no_administrator_and_sees_only_its_own_grant
check one_pod_too_many_waits_until_another_ends_and_its_grant_with_it
check the_containers_of_a_pod_have_one_grant_whatever_their_user
check a_pod_that_is_made_again_gets_a_grant_of_its_own
check only_the_pods_of_a_chosen_namespace_share_a_context
check a_restart_of_the_plugin_costs_a_running_pod_nothing
check a_restart_of_the_kubelet_costs_a_running_pod_nothing
check a_restart_of_the_daemon_costs_a_running_pod_nothing
check no_share_is_left_stuck
check a_pod_that_no_one_device_has_room_for_is_told_why
check the_containers_of_a_pod_get_the_one_device_that_has_room_for_all
echo "[$SECONDS s] kubernetes-test passed"
