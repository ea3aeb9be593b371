#!/usr/bin/env bash
# Installs Kubernetes, etcd and Helm from conda-forge.
set -euo pipefail

if [[ $# -ne 1 || -z $1 || $1 == -* ]]; then
  echo "usage: $0 DIR    (installs DIR/bin/kubelet)" >&2
  exit 2
fi
prefix=$(realpath --canonicalize-missing -- "$1")
packages=(kubernetes-{server,node,client}'=1.34' etcd kubernetes-helm)

# Written last, so that an interrupted install is done again.
stamp=$prefix/.installed
if [[ -e $stamp && $(< "$stamp") == "${packages[*]}" ]]; then exit 0; fi

if ! command -v micromamba > /dev/null; then
  echo "Kubernetes comes from conda-forge, and micromamba is not on PATH: install it (see the Mamba project's manual)" >&2
  exit 1
fi
mkdir -p -- "$(dirname -- "$prefix")"
micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "${packages[@]}"
echo "${packages[*]}" > "$stamp"
