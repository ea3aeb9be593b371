#!/usr/bin/env bash
# usage: make-payload.sh BUILD_DIR CLIENT PAYLOAD_DIR
# Gathers all that the scenarios get from the checkout and the build.
set -euo pipefail
build=$1 client=$2 payload=$3
root=$(realpath -- "$(dirname -- "${BASH_SOURCE[0]}")/../..")

if ! command -v dpkg-shlibdeps > /dev/null; then
  echo "skipped: Debian's packaging tools are missing"
  exit 77
fi

rm -rf -- "$payload"
"$root/deploy/packaging/make-packages.sh" "$build" "$payload/packages"
DESTDIR=$payload/plain cmake --install "$build" --prefix '/opt/100% clmux' > /dev/null
cp -- "$client" "$payload/client"
cp -- "$root/client/examples/hello.cpp" "$payload"
