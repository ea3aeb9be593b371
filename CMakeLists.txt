if(CMAKE_VERSION VERSION_LESS 3.25)
  message(FATAL_ERROR "clmux needs CMake 3.25, g++ 12, protobuf 3.21 and gRPC 1.51, as in Debian 12 or Ubuntu 24.04, "
    "and this is CMake ${CMAKE_VERSION}: build it on such a system, or in a container of one")
endif()
cmake_minimum_required(VERSION 3.25)
project(clmux VERSION 0.1.0 DESCRIPTION "Many processes share one OpenCL device" LANGUAGES C CXX)

option(CLMUX_BUILD_TESTS "Build the tests, benchmarks and examples" ${PROJECT_IS_TOP_LEVEL})
option(CLMUX_WERROR "Treat compiler warnings as errors" OFF)
set(CLMUX_SANITIZE "" CACHE STRING "Sanitizers to build with, as for -fsanitize=")

include(GNUInstallDirs)
include(cmake/compiler.cmake)
include(cmake/dependencies.cmake)

# The build tree has the shape of an install, so programs find each other by the same relative paths in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}")
set(CLMUX_WORKER_DIR "${CMAKE_INSTALL_LIBEXECDIR}/clmux")
# Each component is a Debian package. The others are `library` and `development`.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME daemon)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(client)
add_subdirectory(deploy)

if(CLMUX_BUILD_TESTS)
  enable_testing()
  add_subdirectory(client/examples)
  add_subdirectory(tests)
endif()
