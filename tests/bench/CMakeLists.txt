find_package(benchmark CONFIG REQUIRED)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
include_directories("${PROJECT_SOURCE_DIR}")

# Each tenant links what a real program of its kind would and no more, because its start-up is measured.
add_executable(bench-direct-tenant direct_tenant.cpp)
target_link_libraries(bench-direct-tenant PRIVATE OpenCL::OpenCL)
add_executable(bench-clmux-tenant clmux_tenant.cpp)
target_link_libraries(bench-clmux-tenant PRIVATE clmux::clmux)

add_executable(clmux-bench main.cpp rows.cpp)
target_link_libraries(clmux-bench PRIVATE clmux_test_support CLI11::CLI11 fmt::fmt)
add_dependencies(clmux-bench bench-direct-tenant bench-clmux-tenant clmuxd clmux-worker)

add_executable(clmux-scaling scaling.cpp)
target_link_libraries(clmux-scaling PRIVATE clmux::clmux clmux_test_support benchmark::benchmark)
add_dependencies(clmux-scaling clmuxctl clmuxd clmux-worker)

add_test(NAME bench.every_row_runs_and_checks_its_results COMMAND clmux-bench --runs 1 --seconds 0.05)
add_test(NAME bench.the_small_scaling_cases_run_and_check_their_results
  COMMAND clmux-scaling "--benchmark_filter=/(10000|2000)/")
set_tests_properties(
  bench.every_row_runs_and_checks_its_results bench.the_small_scaling_cases_run_and_check_their_results
  PROPERTIES TIMEOUT 300)
