# shellcheck shell=bash
# What the scenarios share. They run as root on machine.sh's machine, where alice may use clmux and bob may not.
set -eEuo pipefail

if ! [[ -d /usr/local/test/packages ]]; then
  echo "a scenario changes the machine that it runs on: start it with machine.sh" >&2
  exit 2
fi

client=/usr/local/test/client
patience=120

fail() {
  echo "FAILED: $*" >&2
  exit 1
}
trap 'echo "FAILED: ${BASH_SOURCE[0]}:$LINENO: $BASH_COMMAND" >&2' ERR
trap '(($? == 0)) || journalctl --no-pager --lines=60 >&2' EXIT

# check FUNCTION: its name says what must hold.
check() {
  echo "[$SECONDS s] ${1//_/ }"
  "$1"
}

# is EXPECTED COMMAND...: whether it prints that.
is() { [[ $("${@:2}") == "$1" ]]; }

# expect PATTERN COMMAND...: it succeeds, and the pattern matches all that it prints.
expect() {
  local output
  output=$("${@:2}") || fail "${*:2}: status $?: $output"
  # shellcheck disable=SC2053
  [[ $output == $1 ]] || fail "${*:2}: expected '$1', got '$output'"
}

# refused PATTERN COMMAND...: it fails, and the pattern matches all that it prints.
refused() {
  local output
  if output=$("${@:2}" 2>&1); then fail "${*:2}: succeeded: $output"; fi
  # shellcheck disable=SC2053
  [[ $output == $1 ]] || fail "${*:2}: expected '$1', got '$output'"
}

# eventually COMMAND...: for states that announce themselves in no other way.
eventually() {
  local deadline=$((SECONDS + patience))
  until "$@" > /dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "not within $patience s: $*"
    sleep 0.05
  done
}

# json FILTER COMMAND...
json() { "${@:2}" | jq --raw-output "$1"; }

# as USER COMMAND...
as() {
  setpriv --reuid "$1" --regid "$1" --init-groups env HOME="/home/$1" XDG_RUNTIME_DIR="/run/user/$(id -u "$1")" "${@:2}"
}

# property NAME [UNIT]
property() { systemctl show --value --property="$1" "${2:-clmuxd.service}"; }

# logged PATTERN [MATCH...]: whether a message of the service matches.
logged() { journalctl --quiet --output=cat --unit=clmuxd.service --grep="$1" "${@:2}"; }

# override UNIT LINE...: with no lines, undoes that.
override() {
  mkdir -p "/etc/systemd/system/$1.d"
  printf '%s\n' "${@:2}" > "/etc/systemd/system/$1.d/test.conf"
  systemctl daemon-reload
}

configure() { printf '%s\n' "$@" > /etc/clmux/clmux.toml; }

# These tests restart it more often than systemd would let it.
restart() {
  systemctl reset-failed clmuxd.service 2> /dev/null || true
  systemctl restart "$@" clmuxd.service
}

install_packages() { dpkg --install /usr/local/test/packages/*.deb > /dev/null; }

add_users() {
  useradd --create-home --user-group --groups clmux alice
  useradd --create-home --user-group bob
}

# start_manager USER: as a login would.
start_manager() {
  local uid
  uid=$(id -u "$1")
  install -d -m 700 -o "$1" -g "$1" "/run/user/$uid"
  override user@.service '[Service]' 'PAMName=' 'Environment=XDG_RUNTIME_DIR=/run/user/%i'
  override user-runtime-dir@.service '[Service]' 'ExecStart=' 'ExecStart=true' 'ExecStop='
  systemctl start "user@$uid.service"
}

# begin COMMAND...: starts a client whose step pauses, and waits for the pause.
begin() {
  coproc paused { "$@"; }
  # Bash closes a coprocess's own descriptors as soon as it ends.
  exec {from_paused}<&"${paused[0]}" {to_paused}>&"${paused[1]}"
  paused_job=$!
  hear ready
}

hear() {
  local line=''
  read -r -t "$patience" -u "$from_paused" line || true
  [[ $line == "$1" ]] || fail "expected '$1' from the client, got '$line'"
}

# finish: lets that client go on, to the right result.
finish() {
  echo >&"$to_paused"
  hear right
  wait "$paused_job"
  exec {from_paused}<&- {to_paused}>&-
}

# serves COMMAND...: a client that is started through this command gets the right result.
serves() { expect right "$@" "$client" known; }

cd /tmp
eventually systemctl is-active test.target
# The real machine may have clmux installed.
if dpkg-query --show clmux > /dev/null 2>&1; then dpkg --purge clmux libclmux-dev libclmux0 > /dev/null 2>&1; fi
