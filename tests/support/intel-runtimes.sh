#!/usr/bin/env bash
# Installs Intel's OpenCL runtimes from conda-forge, for the tests that need channels, device binaries or SPIR-V.
# Nothing is registered with the system: OCL_ICD_VENDORS selects a runtime by its library.
set -euo pipefail

if [[ $# -ne 1 || -z $1 || $1 == -* ]]; then
  echo "usage: $0 DIR    (installs into DIR/fpga-emulator and DIR/cpu)" >&2
  exit 2
fi
root=$(realpath --canonicalize-missing -- "$1")

# Neither runtime starts from a real path with a space in it, but a link from such a path is fine.
store=$root
if [[ $root == *[[:space:]]* ]]; then
  store=$(realpath --canonicalize-missing -- "${XDG_CACHE_HOME:-$HOME/.cache}/clmux/intel")
  if [[ $store == *[[:space:]]* ]]; then
    echo "Intel's runtimes cannot start from a path with a space: set XDG_CACHE_HOME to a folder without one" >&2
    exit 1
  fi
  echo "Intel's runtimes cannot start from a path with a space, so $root will link to $store"
fi

# install_runtime FOLDER VERSION LIBRARY
install_runtime() {
  local prefix=$store/$1 version=$2
  local library=$prefix/lib/intel-ocl-cpu/$3
  # Written last, so that an interrupted install is done again.
  local stamp=$prefix/.installed-$version

  if [[ ! -e $stamp || ! -e $library ]]; then
    if ! command -v micromamba > /dev/null; then
      echo "micromamba is not on PATH: install it (see the Mamba project's manual) and run this again" >&2
      exit 1
    fi
    mkdir -p -- "$store"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "intel-opencl-rt=$version"
    if [[ ! -e $library ]]; then
      echo "intel-opencl-rt $version did not bring $library: remove $prefix and run this again" >&2
      exit 1
    fi
    touch -- "$stamp"
  fi
  if [[ $store != "$root" ]]; then
    mkdir -p -- "$root"
    ln --symbolic --force --no-target-directory -- "$prefix" "$root/$1"
  fi
  # They need a newer C++ library than Debian 12's, which a C++ program has already loaded.
  echo "$1: OCL_ICD_VENDORS=$root/$1/lib/intel-ocl-cpu/$3 LD_PRELOAD=$root/$1/lib/libstdc++.so.6"
}

install_runtime fpga-emulator 2023.2.0 libintelocl_emu.so
install_runtime cpu 2025.3.2 libintelocl.so
