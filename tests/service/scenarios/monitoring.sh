# shellcheck shell=bash
# Other projects' clients read the service's metrics, health and reflection.
# shellcheck source=tests/service/checks.sh
source /usr/local/test/checks.sh

PATH+=:/usr/local/test/tools

# call ARGUMENT...: as a user who may not open sessions.
call() { as bob grpcurl -plaintext "$@"; }
control=unix:///run/clmux/control.sock
health() { json .status call -d "{\"service\": \"$1\"}" "$control" grpc.health.v1.Health/Check; }

metrics_pass_promtool() {
  begin as alice env CLMUX_DOMAIN=job-7 "$client" keep
  curl --silent --fail --output metrics.txt http://127.0.0.1:9464/metrics
  finish
  expect '*clmux_device_*clmux_label_*clmux_user_*' cat metrics.txt
  promtool check metrics < metrics.txt
}

grpcurl_finds_the_services_by_reflection() {
  expect '*clmux.v1.Control*grpc.health.v1.Health*' call "$control" list
  expect '*rpc ListDevices*' call "$control" describe clmux.v1.Control
  expect "$(json '.devices[0].name' clmuxctl devices --json)" \
    json '.devices[0].name | @base64d' call "$control" clmux.v1.Control/ListDevices
}

health_follows_a_drain() {
  expect SERVING health ''
  clmuxctl drain 0 > /dev/null
  expect NOT_SERVING health device/0
  clmuxctl resume 0
  expect SERVING health device/0
}

install_packages
add_users
configure '[metrics]' 'enabled = true'

check metrics_pass_promtool
if command -v grpcurl > /dev/null; then
  check grpcurl_finds_the_services_by_reflection
  check health_follows_a_drain
else
  echo "skipped: health and reflection, since there is no grpcurl"
fi
