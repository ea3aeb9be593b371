# Builds on its own against an installed clmux: cmake -S . -B build -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(clmux-heat LANGUAGES CXX)

if(NOT TARGET clmux::clmux)
  find_package(clmux REQUIRED)
endif()
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED)

add_executable(clmux-heat heat.cpp)
target_link_libraries(clmux-heat PRIVATE clmux::clmux MPI::MPI_CXX)
