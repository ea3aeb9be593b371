#!/usr/bin/env bash
# Installs the programs of "./run bench --apps" from conda-forge, with a Python of their own. They use the system's
# OpenCL drivers.
set -euo pipefail

if [[ $# -ne 1 || -z $1 || $1 == -* ]]; then
  echo "usage: $0 DIR    (installs DIR/bin/python)" >&2
  exit 2
fi
prefix=$(realpath --canonicalize-missing -- "$1")
packages=(python=3.12 openmm=8.6 pyopencl=2026.1 silx-base=2.2 ocl-icd-system)

# Written last, so that an interrupted install is done again.
stamp=$prefix/.installed
if [[ -e $stamp && $(< "$stamp") == "${packages[*]}" ]]; then exit 0; fi

if ! command -v micromamba > /dev/null; then
  echo "The programs come from conda-forge, and micromamba is not on PATH. It is a single file that needs no root:" >&2
  echo "get it as \"Micromamba Installation\" in the Mamba project's manual says, put it on PATH and run this again." >&2
  exit 1
fi
mkdir -p -- "$(dirname -- "$prefix")"
micromamba create --yes --prefix "$prefix" --override-channels -c conda-forge "${packages[@]}"
echo "${packages[*]}" > "$stamp"
