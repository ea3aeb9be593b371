#!/usr/bin/env bash
# Installs packages from conda-forge into a folder of their own, unless it has them already.
set -euo pipefail

if [[ $# -lt 2 || -z $1 || $1 == -* ]]; then
  echo "usage: $0 DIR PACKAGE..." >&2
  exit 2
fi
prefix=$(realpath --canonicalize-missing -- "$1")
shift

# Written last, so that an interrupted install is done again.
stamp=$prefix/.installed
if [[ -e $stamp && $(< "$stamp") == "$*" ]]; then exit 0; fi

if ! command -v micromamba > /dev/null; then
  echo "This needs $* from conda-forge, and micromamba is not on PATH. It is a single file that needs no root:" >&2
  echo "get it as \"Micromamba Installation\" in the Mamba project's manual says, put it on PATH and run this again." >&2
  exit 1
fi
mkdir -p -- "$(dirname -- "$prefix")"
micromamba create --yes --prefix "$prefix" --override-channels -c conda-forge "$@" >&2
echo "$*" > "$stamp"
