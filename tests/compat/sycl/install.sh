#!/usr/bin/env bash
# Installs DPC++ from conda-forge, which brings Intel's OpenCL runtime for CPUs.
set -euo pipefail

if [[ $# -ne 1 || -z $1 || $1 == -* ]]; then
  echo "usage: $0 DIR    (installs DIR/bin/icpx)" >&2
  exit 2
fi
prefix=$(realpath --canonicalize-missing -- "$1")
package=dpcpp_linux-64=2025.3.2

# Written last, so that an interrupted install is done again.
stamp=$prefix/.installed
if [[ -e $stamp && $(< "$stamp") == "$package" ]]; then exit 0; fi

if ! command -v micromamba > /dev/null; then
  echo "DPC++ comes from conda-forge, and micromamba is not on PATH: install it (see the Mamba project's manual)" >&2
  exit 1
fi
mkdir -p -- "$(dirname -- "$prefix")"
micromamba create --yes --prefix "$prefix" --override-channels -c conda-forge "$package"
echo "$package" > "$stamp"
