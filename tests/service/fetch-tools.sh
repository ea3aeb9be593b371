#!/usr/bin/env bash
# usage: fetch-tools.sh DIR
# Puts promtool and grpcurl there, unless they are there. Nothing is installed in the system.
set -euo pipefail
mkdir -p -- "$1"
tools=$(realpath -- "$1")

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
cd -- "$scratch"

# Installing Debian's package would start a server.
if [[ ! -x $tools/promtool ]]; then
  download=(apt-get download -qq -o APT::Sandbox::User="$(id -un)" prometheus)
  "${download[@]}" || { apt-get update -qq && "${download[@]}"; }
  dpkg-deb --extract prometheus_*.deb prometheus
  mv -- prometheus/usr/bin/promtool "$tools"
fi

if [[ ! -x $tools/grpcurl ]]; then
  if command -v micromamba > /dev/null; then
    micromamba create --yes --quiet --prefix "$scratch/grpcurl" --override-channels -c conda-forge grpcurl
    cp -- grpcurl/bin/grpcurl "$tools"
  else
    echo "grpcurl comes from conda-forge, and micromamba is not on PATH: its checks will be skipped" >&2
  fi
fi
