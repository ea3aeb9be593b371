#!/usr/bin/env bash
# Usage: rusticl.sh FOLDER
# Unpacks Debian's build of Mesa's rusticl there, and prints the library's path. If the package were installed, every
# OpenCL program on the node would get two more platforms.
set -euo pipefail

folder=$1
if [[ ! -d $folder ]]; then
  mkdir -p -- "$(dirname -- "$folder")"
  draft=$(mktemp --directory -- "$folder.XXXXXX")
  trap 'rm -rf -- "$draft"' EXIT
  download() { (cd -- "$draft" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" mesa-opencl-icd >&2); }
  download || {
    echo "Mesa's package could not be downloaded: as root, run apt-get update" >&2
    exit 1
  }
  dpkg-deb --extract "$draft"/*.deb "$draft/files"
  mv -- "$draft/files" "$folder"
fi
echo "$folder"/usr/lib/*/libRusticlOpenCL.so.1
