# shellcheck shell=bash
# clmuxctl's tools from the packages, and a client in a container.
# shellcheck source=tests/service/checks.sh
source /usr/local/test/checks.sh

node=/dev/full

doctor_finds_nothing_wrong() {
  expect ok json '.checks[] | select(.check == "kernel").result' as alice clmuxctl doctor --json
}

profile_lists_the_kernels() {
  serves as alice clmuxctl profile --json --output profile.json --
  expect true jq 'any(.kernels[]; .name == "advance" and .calls > 0 and .total_ns > 0)' profile.json
}

trace_writes_a_timeline() {
  expect 'right*Wrote*' as alice clmuxctl trace --output trace.json -- "$client" known
  expect true jq 'any(.traceEvents[]; .name == "advance")' trace.json
}

top_and_why_show_a_waiting_client() {
  local pid
  begin as alice "$client" hold_accessor
  pid=$(json '.processes[] | select(.name == "client").pid' clmuxctl top --json --interval 0.05)
  expect alice ps -o user= -p "$pid"
  expect '*host accessor*held by the program*' as alice clmuxctl why "$pid"
  finish
}

# contained "MOUNT..." COMMAND...: as alice, with the programs and libraries of /usr and nothing else.
contained() {
  # shellcheck disable=SC2016
  unshare --mount --pid --ipc --net --uts --fork bash -euc '
    mount -t tmpfs -o mode=755 image /mnt
    cp -P /bin /lib* /mnt
    for path in /usr $1; do
      mkdir -p "/mnt${path%/*}"
      if [[ -d $path ]]; then mkdir "/mnt$path"; else touch "/mnt$path"; fi
      mount --bind -o ro "$path" "/mnt$path"
    done
    exec env -i /usr/sbin/chroot --userspec="$(id -u alice):$(id -g alice)" --groups="$(id -g clmux)" /mnt "${@:2}"' \
    - "$@"
}

a_container_needs_only_the_socket_directory() {
  serves contained /run/clmux
}

a_container_also_needs_the_node_if_one_is_configured() {
  configure '[[device]]' "node = \"$node\"" 'memory = "discrete"'
  restart
  refused "error *$node*" contained /run/clmux "$client" known
  serves contained "/run/clmux $node"
}

a_container_outlives_a_restart_of_the_service_and_its_sockets() {
  local pid space
  begin contained "/run/clmux $node" "$client" keep
  pid=$(json '.sessions[0].pid' clmuxctl status --json)
  for space in mnt pid ipc net; do
    [[ -e /proc/$pid/ns/$space && ! /proc/$pid/ns/$space -ef /proc/1/ns/$space ]] || fail "it shares $space"
  done
  restart clmuxd.socket
  finish
}

a_container_with_a_grant_needs_no_node_and_outlives_a_restart() {
  local directory
  configure '[[device]]' "node = \"$node\"" 'memory = "discrete"' 'multi_user = true'
  restart
  directory=$(clmuxctl grant box --device 0)
  refused "error *may not use*" as alice env CLMUX_DIR="$directory" "$client" known
  begin contained "$directory" env CLMUX_DIR="$directory" "$client" keep
  expect box json '.sessions[0].grant' clmuxctl status --json
  restart clmuxd.socket
  finish
  clmuxctl revoke box
}

install_packages
add_users

check doctor_finds_nothing_wrong
check profile_lists_the_kernels
check trace_writes_a_timeline
check top_and_why_show_a_waiting_client
check a_container_needs_only_the_socket_directory
check a_container_also_needs_the_node_if_one_is_configured
check a_container_outlives_a_restart_of_the_service_and_its_sockets
check a_container_with_a_grant_needs_no_node_and_outlives_a_restart
