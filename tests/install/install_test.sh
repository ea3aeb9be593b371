#!/usr/bin/env bash
# usage: install_test.sh BUILD_DIR EXAMPLE LIBDIR OPENCL_TEST
# Installs clmux, builds the example against the install in both documented ways, and runs it there. Then it runs an
# OpenCL program through the install, in both documented ways.
set -euo pipefail
build=$1 example=$2 libdir=$3 opencl_test=$4

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
cd -- "$scratch"
cp -- "$example" hello.cpp
unset DESTDIR LD_LIBRARY_PATH

# expect_result PREFIX COMMAND...
expect_result() {
  local output
  output=$("$1/bin/clmuxctl" run -- "${@:2}")
  echo "$output"
  [[ $output == '10 20 30 40 from '?* ]] || {
    echo "that is not the example's result" >&2
    exit 1
  }
}

echo "With find_package:"
prefix="$scratch/a prefix"
cmake --install "$build" --prefix "$prefix" > /dev/null
cat > CMakeLists.txt << 'END'
cmake_minimum_required(VERSION 3.16)
project(hello CXX)
find_package(clmux REQUIRED)
add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE clmux::clmux)
END
cmake -S . -B with-cmake -G Ninja -DCMAKE_PREFIX_PATH="$prefix"
grep -F "clmux_DIR:PATH=$prefix/" with-cmake/CMakeCache.txt
cmake --build with-cmake
expect_result "$prefix" with-cmake/hello

echo "An OpenCL program, wrapped and through the ICD file:"
[[ $("$prefix/bin/clmuxctl" run --opencl -- "$opencl_test" --role compute) == '11 12' ]]
[[ $("$prefix/bin/clmuxctl" run -- env OCL_ICD_VENDORS="$prefix/share/clmux" "$opencl_test" --role list_platforms) == 'clmux: '* ]]
rm -r -- "$prefix"

echo "With pkg-config:"
# No space this time: the shell would split pkg-config's output there.
prefix=$scratch/prefix
cmake --install "$build" --prefix "$prefix" > /dev/null
export PKG_CONFIG_PATH=$prefix/$libdir/pkgconfig
# shellcheck disable=SC2046
"${CXX:-g++}" hello.cpp $(pkg-config --cflags --libs clmux) -o with-pkg-config
expect_result "$prefix" env LD_LIBRARY_PATH="$prefix/$libdir" ./with-pkg-config
