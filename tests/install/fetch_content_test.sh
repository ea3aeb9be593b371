#!/usr/bin/env bash
# usage: fetch_content_test.sh CHECKOUT CLMUXCTL
# Builds the example in a project that takes the checkout's last commit through FetchContent, and runs it.
# That compiles the whole library, so it is part of `./run package-test` and not of ctest.
set -euo pipefail
checkout=$(realpath -- "$1") clmuxctl=$(realpath -- "$2")

scratch=$(mktemp -d)
trap 'rm -rf -- "$scratch"' EXIT
cd -- "$scratch"
git clone --quiet --bare -- "$checkout" clmux.git
cp -- "$checkout/client/examples/hello.cpp" .

cat > CMakeLists.txt << END
cmake_minimum_required(VERSION 3.25)
project(hello CXX)

include(FetchContent)
FetchContent_Declare(clmux GIT_REPOSITORY "file://$scratch/clmux.git" GIT_TAG $(git -C clmux.git rev-parse HEAD))
FetchContent_MakeAvailable(clmux)

add_executable(hello hello.cpp)
target_link_libraries(hello PRIVATE clmux::clmux)

if(CMAKE_BUILD_TYPE OR TARGET unit_test OR EXISTS "\${CMAKE_BINARY_DIR}/CPackConfig.cmake")
  message(FATAL_ERROR "clmux has set this project's build type, or added its tests or its packages")
endif()
END
cmake -S . -B build -G Ninja --log-level=WARNING
cmake --build build --target hello

output=$("$clmuxctl" run -- build/hello)
echo "$output"
[[ $output == '10 20 30 40 from '?* ]] || {
  echo "that is not the example's result" >&2
  exit 1
}
