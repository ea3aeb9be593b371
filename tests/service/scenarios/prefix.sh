# shellcheck shell=bash
# The units of a plain `cmake --install`, under an awkward prefix and with no configuration.
# shellcheck source=tests/service/checks.sh
source /usr/local/test/checks.sh

prefix='/opt/100% clmux'

the_system_units_work() {
  cp "$prefix"/lib/systemd/system/* /etc/systemd/system
  systemd-sysusers "$prefix/lib/sysusers.d/clmux.conf" 2> /dev/null
  add_users
  systemctl --quiet enable --now clmuxd.socket
  expect '*ok*ran a kernel*' as alice "$prefix/bin/clmuxctl" doctor
  expect "$prefix/bin/clmuxd" readlink "/proc/$(property MainPID)/exe"
  systemctl reload clmuxd.service
}

the_user_units_work() {
  cp "$prefix"/share/systemd/user/* /etc/systemd/user
  start_manager bob
  as bob systemctl --user --quiet enable --now clmuxd.socket
  expect '*DEVICE*' as bob "$prefix/bin/clmuxctl" devices
  as bob systemctl --user reload clmuxd.service
}

cp -r /usr/local/test/plain/opt/* /opt

check the_system_units_work
check the_user_units_work
