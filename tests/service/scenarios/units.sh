# shellcheck shell=bash
# The system's units: hardening, the journal, reloads, restarts and the watchdog.
# shellcheck source=tests/service/checks.sh
source /usr/local/test/checks.sh

weight() { json .limits.weight clmuxctl limit --json; }
sessions_of_alice() { json '[.accounts[].sessions] | add' as alice clmuxctl accounts --json; }
queued_at_least() { (($(ss --no-header --unix --listening src /run/clmux/session.sock | awk '{ print $3 }') >= $1)); }
changed() { ! is "$2" property "$1"; }

# The successor of the daemon with this pid is serving.
await_successor() {
  eventually changed MainPID "$1"
  eventually is running property SubState
}

the_units_are_clean_and_hardened() {
  expect '' sh -c 'systemd-analyze --recursive-errors=no verify clmuxd.socket clmuxd.service 2>&1'
  systemd-analyze security --threshold=30 clmuxd.service | tail -n 1
}

workers_confine_themselves_inside_the_hardening() {
  begin as alice env CLMUX_DOMAIN=job-7 "$client" keep
  local own
  own=$(json '.checks[] | select(.check == "confinement").text' clmuxctl run -- clmuxctl doctor --json)
  [[ $own == *seccomp* ]]
  expect "$own" json '.checks[] | select(.check == "confinement").text' as alice clmuxctl doctor --json
  expect $'*CapBnd:\t0000000000000000*NoNewPrivs:\t1*Seccomp:\t2*' cat "/proc/$(property MainPID)/status"
}

an_ended_session_is_one_entry_with_fields() {
  local pid
  pid=$(json '.sessions[] | select(.label == "job-7").pid' clmuxctl status --json)
  finish
  eventually logged ended CLMUX_LABEL=job-7
  expect "clmuxd clmuxd.service ended $pid $(id -u alice) client 0 2 4 4 true" json \
    '[.SYSLOG_IDENTIFIER, ._SYSTEMD_UNIT, .CLMUX_ENDING, .CLMUX_PID, .CLMUX_UID, .CLMUX_NAME, .CLMUX_DEVICE,
      .CLMUX_LAUNCHES, .CLMUX_UPLOADED_BYTES, .CLMUX_DOWNLOADED_BYTES,
      ([.CLMUX_SESSION, .CLMUX_LENGTH_NS, .CLMUX_DEVICE_TIME_NS, .CLMUX_WAITING_NS] | all(test("^[0-9]+$")))] | join(" ")' \
    journalctl --output=json MESSAGE_ID=6f1c0b5e9a7d4c38b2e4d1a90c57f3e6 CLMUX_LABEL=job-7
}

a_reload_applies_a_good_file_and_survives_a_bad_one() {
  local daemon
  daemon=$(property MainPID)
  configure "$discrete" '[limits]' 'weight = 4'
  systemctl reload clmuxd.service
  expect 4 weight

  configure '[limits]' 'wieght = 9'
  refused '*' systemctl reload clmuxd.service
  eventually logged 'clmux.toml:2: unknown key .wieght.*the old settings stand' --priority=err
  expect 4 weight
  expect "$daemon" property MainPID
  configure "$discrete" '[limits]' 'drain_time = "2 min"'
  systemctl reload clmuxd.service
}

metrics_are_served_once_a_reload_enables_them() {
  refused '*' curl --silent http://127.0.0.1:9464/metrics
  printf '[metrics]\nenabled = true\n' >> /etc/clmux/clmux.toml
  systemctl reload clmuxd.service
  expect '*clmux_user_launches_total{*user="alice"*' curl --silent --fail http://127.0.0.1:9464/metrics
}

clients_wait_through_a_restart_and_keep_their_buffers() {
  local daemon worker early late directory
  daemon=$(property MainPID) directory=$(stat --format=%i /run/clmux)
  mkfifo /run/gate
  override clmuxd.service '[Service]' 'ExecStartPre=+cat /run/gate'
  begin as alice "$client" keep

  # The old daemon cannot leave before its worker, and the new one cannot start before the gate opens.
  worker=$(json '.sessions[0].worker_pid' clmuxctl status --json)
  kill -STOP "$worker"
  restart --no-block
  eventually logged '^stopping$' "_PID=$daemon"
  serves as alice &
  early=$!
  eventually queued_at_least 1
  kill -CONT "$worker"

  eventually is start-pre property SubState
  as alice clmuxctl devices > /dev/null &
  late=$!
  eventually queued_at_least 2
  : > /run/gate
  wait "$early"
  wait "$late"
  finish
  override clmuxd.service
  eventually logged moved CLMUX_ENDING=moved
  expect "$directory" stat --format=%i /run/clmux
}

accounts_outlive_a_restart() {
  local before
  before=$(sessions_of_alice)
  ((before > 0))
  override clmuxd.service '[Service]' 'WatchdogSec=4' 'RestartSec=0'
  restart
  expect "$before" sessions_of_alice
}

the_watchdog_is_fed_and_replaces_a_daemon_that_hangs() {
  local daemon
  daemon=$(property MainPID)
  eventually changed WatchdogTimestampMonotonic "$(property WatchdogTimestampMonotonic)"
  expect "$daemon" property MainPID
  override clmuxd.service '[Service]' 'RestartSec=0'
  kill -STOP "$daemon"
  await_successor "$daemon"
  eventually logged 'Watchdog timeout'
  serves as alice
}

a_killed_daemon_is_restarted() {
  local daemon
  daemon=$(property MainPID)
  kill -KILL "$daemon"
  await_successor "$daemon"
  serves as alice
}

a_bad_file_fails_the_start_and_then_clients_do_not_wait() {
  configure '[limits]' 'weight = "heavy"'
  refused '*' restart
  eventually logged 'clmux.toml:2: .*weight'
  refused 'clmuxctl: *' as alice clmuxctl devices
  configure "$discrete"
  restart
  expect '*DEVICE*' as alice clmuxctl devices
}

the_socket_can_be_given_to_another_group() {
  local directory
  directory=$(stat --format=%i /run/clmux)
  systemctl stop clmuxd.socket
  expect "$directory" stat --format=%i /run/clmux
  # As after a boot.
  rm -r /run/clmux
  override clmuxd.socket '[Socket]' 'SocketGroup=bob'
  restart
  expect '*DEVICE*' as bob clmuxctl devices
  refused '*ask to join the group*' as alice clmuxctl devices
}

install_packages
add_users
# Results are then only on the device, as on a GPU.
discrete='device = [{ memory = "discrete" }]'
configure "$discrete"

check the_units_are_clean_and_hardened
check workers_confine_themselves_inside_the_hardening
check an_ended_session_is_one_entry_with_fields
check a_reload_applies_a_good_file_and_survives_a_bad_one
check metrics_are_served_once_a_reload_enables_them
check clients_wait_through_a_restart_and_keep_their_buffers
check accounts_outlive_a_restart
check the_watchdog_is_fed_and_replaces_a_daemon_that_hangs
check a_killed_daemon_is_restarted
check a_bad_file_fails_the_start_and_then_clients_do_not_wait
check the_socket_can_be_given_to_another_group
