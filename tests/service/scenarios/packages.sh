# shellcheck shell=bash
# The packages' life: install, use, upgrade, remove and purge, with the system's service and a user's.
# shellcheck source=tests/service/checks.sh
source /usr/local/test/checks.sh

field() { dpkg-query --show --showformat="\${$2}" "$1"; }
user_control() { as bob systemctl --user "$@"; }
user_daemon() { user_control show --value --property=MainPID clmuxd.service; }
sample_settings() { sed -E 's/^#([^#])/\1/' /etc/clmux/clmux.toml; }

installing_gives_a_service_that_starts_for_its_first_client() {
  install_packages
  add_users
  expect '*render*' id clmux
  expect enabled systemctl is-enabled clmuxd.socket
  expect inactive property ActiveState
  expect $'clmux 660\nclmux 666' stat --format='%G %a' /run/clmux/{session,control}.sock
  serves as alice
  expect active property ActiveState
  expect clmux ps -o user= -p "$(property MainPID)"
  refused '*ask to join the group*' as bob clmuxctl status
}

the_packages_are_stripped_and_name_what_they_need() {
  local package version
  version=$(field clmux Version)
  expect "clmuxd $version" clmuxd --version
  expect "clmuxctl $version" clmuxctl --version
  expect '*libclmux0 (= *libgrpc++*libopencl1*' field clmux Depends
  expect '*opencl-icd*' field clmux Recommends
  if field libclmux0 Depends | grep opencl; then fail "the library needs a driver"; fi
  for package in clmux libclmux0 libclmux-dev; do
    test -s "/usr/share/doc/$package/copyright"
    if dpkg --listfiles "$package" | file --files-from - | grep 'not stripped'; then fail "$package has symbols"; fi
  done
}

the_icd_file_names_the_driver_and_is_not_switched_on() {
  test -s "$(< /usr/share/clmux/clmux.icd)"
  refused '' grep -rl clmux /etc/OpenCL
}

a_program_builds_against_the_development_files() {
  # shellcheck disable=SC2046
  g++ /usr/local/test/hello.cpp $(pkg-config --cflags --libs clmux) -o hello
  expect '10 20 30 40 from ?*' as alice ./hello
}

the_sample_is_valid_and_shows_the_defaults() {
  expect '*is valid.' clmuxctl check /etc/clmux/clmux.toml
  sample_settings > uncommented.toml
  expect '*is valid.' clmuxctl check uncommented.toml
  expect "$(clmuxctl limit)" clmuxctl run --config uncommented.toml -- clmuxctl limit
}

the_sample_and_its_manual_page_have_every_key() {
  local table keys key manual
  manual=$(man 5 clmux.toml)
  # The daemon answers an unknown key with those that it knows.
  for table in '' $(sample_settings | grep '^\['); do
    printf '%s\nunknown = 1\n' "$table" > unknown.toml
    keys=$(clmuxctl check unknown.toml 2>&1 | sed -n 's/.*use one of //p' | tr -d ,) || true
    [[ -n $keys ]] || fail "the daemon named no keys for $table"
    set -f
    for key in $keys; do
      grep -qF "#$key" /etc/clmux/clmux.toml || fail "the sample lacks $key"
      [[ $manual == *"$key"* ]] || fail "clmux.toml(5) lacks $key"
    done
    set +f
  done
}

# completions PROGRAM WORD...
completions() {
  local COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)) COMPREPLY
  # shellcheck source=/dev/null
  source "/usr/share/bash-completion/completions/$1"
  "_$1" "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" 2> /dev/null || true
  echo "${COMPREPLY[*]}"
}

completion_and_the_manual_pages_know_every_command_and_option() {
  local page word option manual
  expect 'resume reload revoke' completions clmuxctl re
  expect '--evict' completions clmuxctl drain --e
  expect 'kernel_time=' completions clmuxctl limit ker
  expect 0 completions clmuxctl resume 0
  expect '--state-dir --system' completions clmuxd --s
  for page in clmuxd clmuxctl clmux.toml; do
    [[ -z $(man --warnings "$page" 2>&1 > /dev/null) ]] || fail "$page's manual page has mistakes"
  done
  manual=$(man --no-hyphenation 8 clmuxd)
  for option in $(completions clmuxd --); do [[ $manual == *"$option"* ]] || fail "clmuxd(8) lacks $option"; done
  manual=$(man --no-hyphenation 1 clmuxctl)
  for word in $(completions clmuxctl ''); do
    for option in "$word" $(completions clmuxctl "$word" --); do
      [[ $manual == *"$option"* ]] || fail "clmuxctl(1) lacks $option"
    done
  done
}

a_user_can_have_a_service_of_their_own() {
  start_manager bob
  expect '' as bob sh -c 'systemd-analyze --user --recursive-errors=no verify clmuxd.socket clmuxd.service 2>&1'
  user_control --quiet enable --now clmuxd.socket
  serves as bob
  expect bob ps -o user= -p "$(user_daemon)"

  as bob mkdir -p /home/bob/.config/clmux
  echo 'limits.weight = 7' > /home/bob/.config/clmux/clmux.toml
  user_control reload clmuxd.service
  expect 7 json .limits.weight as bob clmuxctl limit --json
  echo 'limits.weight = 0' > /home/bob/.config/clmux/clmux.toml
  refused '*' user_control reload clmuxd.service
  rm /home/bob/.config/clmux/clmux.toml
}

an_upgrade_restarts_the_daemons_and_keeps_clients_and_settings() {
  local before users_before
  configure 'limits.weight = 5'
  before=$(property MainPID) users_before=$(user_daemon)
  begin as alice "$client" keep
  install_packages
  finish
  expect "!(0|$before)" property MainPID
  expect "!(0|$users_before)" user_daemon
  expect 5 json .limits.weight clmuxctl limit --json
  expect 1 json '.accounts[0].sessions' as bob clmuxctl accounts --json
}

removing_leaves_nothing_running() {
  # It asks for the next daemon as soon as this one stops.
  begin as alice "$client" keep
  dpkg --remove clmux > /dev/null
  refused '' pgrep '^clmux'
  expect inactive property ActiveState clmuxd.socket
  expect '' find /run -path '*clmux/*.sock'
  test -s /var/lib/clmux/accounts.pb
  test -s /etc/clmux/clmux.toml
  echo >&"$to_paused"
  wait "$paused_job" || true
}

installing_again_brings_the_service_back() {
  install_packages
  expect 5 json .limits.weight as alice clmuxctl limit --json
}

an_upgrade_leaves_a_disabled_service_alone() {
  systemctl --quiet disable --now clmuxd.socket
  install_packages
  refused disabled systemctl is-enabled clmuxd.socket
  expect inactive property ActiveState clmuxd.socket
}

purging_leaves_no_files() {
  systemctl --quiet enable --now clmuxd.service
  dpkg --purge clmux libclmux-dev libclmux0 > /dev/null
  refused '' pgrep '^clmux'
  expect '' find /etc /var/lib/systemd -name '*clmux*'
  expect '' find /run /var/{lib,cache} /usr/{bin,include,lib,libexec,share,share/doc} -maxdepth 1 -name '*clmux*'
}

check installing_gives_a_service_that_starts_for_its_first_client
check the_packages_are_stripped_and_name_what_they_need
check the_icd_file_names_the_driver_and_is_not_switched_on
check a_program_builds_against_the_development_files
check the_sample_is_valid_and_shows_the_defaults
check the_sample_and_its_manual_page_have_every_key
check completion_and_the_manual_pages_know_every_command_and_option
check a_user_can_have_a_service_of_their_own
check an_upgrade_restarts_the_daemons_and_keeps_clients_and_settings
check removing_leaves_nothing_running
check installing_again_brings_the_service_back
check an_upgrade_leaves_a_disabled_service_alone
check purging_leaves_no_files
