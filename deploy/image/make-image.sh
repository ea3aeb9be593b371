#!/usr/bin/env bash
# Makes the image of the Helm chart: the daemon, clmuxctl, the device plugin and PoCL, on Debian 12.
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=deploy/image/oci.sh
source "$(dirname -- "${BASH_SOURCE[0]}")/oci.sh"

if (($# != 2)) || ! [[ -f $1/cmake_install.cmake ]]; then
  echo "usage: $0 BUILD_DIR ARCHIVE    (./run image does this)" >&2
  exit 2
fi

umask 022
stage=$(mktemp -d)
trap 'rm -rf -- "$stage"' EXIT
prefix=$stage/usr/local
for component in daemon library kubernetes; do
  DESTDIR=$stage cmake --install "$1" --prefix /usr/local --component "$component" --strip > /dev/null
done
rm -r -- "${prefix:?}"/{share/{doc,man,bash-completion,systemd},lib/{systemd,sysusers.d}}

# The packages that hold the libraries which the programs link. dpkg knows some by /lib, and some by /usr/lib.
mapfile -t packages < <(
  find "$prefix"/{bin,lib,libexec} -type f -exec readelf --dynamic {} + |
    sed -n 's|.*(NEEDED).*\[\(.*\)\]|*-linux-gnu/\1|p' | grep -v /libclmux | sort -u |
    xargs dpkg-query --search | cut -d : -f 1 | sort -u
)
base=$(debian_layer base-files pocl-opencl-icd binutils libc6-dev "${packages[@]}")

# Pods get the library from this folder, and their images need not have its one unusual dependency.
library=$(find "$prefix" -type f -name 'libclmux.so.*')
cp --dereference -- "$(ldd "$library" | awk '/libnghttp2/ { print $3 }')" "${library%/*}"
# shellcheck disable=SC2016
patchelf --set-rpath '$ORIGIN' "$library"

tar --create --file "$stage/layer.tar" --owner 0 --group 0 --numeric-owner --directory "$stage" usr
name=localhost/clmux:$("$prefix/bin/clmuxd" --version | cut -d ' ' -f 2)
write_image "$2" "$name" clmuxd "$base" "$stage/layer.tar"
echo "$2 holds $name"
