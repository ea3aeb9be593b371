#!/usr/bin/env bash
# usage: make-packages.sh BUILD_DIR OUTPUT_DIR
# Makes the Debian packages of a finished build, in place of any older ones, and prints their paths.
set -euo pipefail
build=$1 output=$2

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
cpack --config "$build/CPackConfig.cmake" -B "$scratch" >&2

mkdir -p -- "$output"
rm -f -- "$output"/*clmux*.deb
mv -- "$scratch"/*.deb "$output"
printf '%s\n' "$output"/*clmux*.deb
