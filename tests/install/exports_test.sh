#!/usr/bin/env bash
# usage: exports_test.sh LIBRARY SONAME HEADERS_DIR
# The library has its soname, and exports nothing but what its public headers declare, and its OpenCL driver.
set -euo pipefail
library=$1 soname=$2 headers=$3

fail() {
  echo "$*" >&2
  exit 1
}

[[ $(readelf --dynamic "$library") == *"Library soname: [$soname]"* ]] || fail "its soname is not $soname"

names=$(nm --dynamic --defined-only --demangle --format=just-symbols "$library" |
  sed -E 's/^(typeinfo( name)? for|vtable for|VTT for|(non-)?virtual thunk to) //; /^clmux_opencl_driver$/d')
grep -qx clmux::exception <<< "$names" || fail "clmux::exception's type is not exported"
if grep -v '^clmux::' <<< "$names"; then fail "those names are not clmux's"; fi

# Every namespace, class and function that is part of a name, leaving out its parameters.
private=$(comm -23 <(grep -oE '^[[:alnum:]_:~]+' <<< "$names" | grep -oE '\w+' | sort -u) \
  <(grep -rhoE '\w+' "$headers" | sort -u))
[[ -z $private ]] || fail "no public header has these exported names: $private"
