pkg_check_modules(stb REQUIRED IMPORTED_TARGET stb)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_executable(clmux-hello hello.cpp)
target_link_libraries(clmux-hello PRIVATE clmux::clmux)

add_executable(clmux-demo edges/clients.cpp edges/graph.cpp edges/main.cpp edges/picture.cpp edges/reference.cpp)
target_include_directories(clmux-demo PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(clmux-demo PRIVATE clmux::clmux CLI11::CLI11 fmt::fmt PkgConfig::stb)
add_dependencies(clmux-demo clmuxctl clmuxd clmux-worker)

foreach(case IN ITEMS eight_processes_agree_with_the_host bad_pictures_get_one_line_each_and_spare_the_rest)
  add_test(NAME demo.${case}
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/edges/demo_test.sh" $<TARGET_FILE:clmuxctl> $<TARGET_FILE:clmux-demo> ${case})
  set_tests_properties(demo.${case} PROPERTIES TIMEOUT 300)
endforeach()

# FindMPI fails outright, however QUIET, on a compiler wrapper whose headers are not installed.
find_program(MPI_CXX_COMPILER mpicxx)
execute_process(COMMAND "${MPI_CXX_COMPILER}" -E -include mpi.h -x c++ /dev/null
  RESULT_VARIABLE mpi_status OUTPUT_QUIET ERROR_QUIET)
if(mpi_status EQUAL 0)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI QUIET COMPONENTS CXX)
endif()
if(MPI_CXX_FOUND)
  add_subdirectory(heat)
endif()
