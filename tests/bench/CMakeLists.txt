find_package(benchmark CONFIG REQUIRED)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
include_directories("${PROJECT_SOURCE_DIR}")

set(edges "${PROJECT_SOURCE_DIR}/client/examples/edges")
add_library(bench_tenant OBJECT tenant.cpp "${edges}/reference.cpp")

# Each tenant links what a real program of its kind would and no more, because its start-up is measured.
add_executable(bench-direct-tenant direct_tenant.cpp)
target_link_libraries(bench-direct-tenant PRIVATE bench_tenant OpenCL::OpenCL)
add_executable(bench-clmux-tenant clmux_tenant.cpp "${edges}/graph.cpp")
target_link_libraries(bench-clmux-tenant PRIVATE bench_tenant clmux::clmux)

add_library(bench_harness STATIC table.cpp team.cpp)
# What links it only gives orders, and optimising that takes longer than it saves.
target_compile_options(bench_harness PUBLIC -O0)
target_link_libraries(bench_harness PUBLIC clmux_test_support CLI11::CLI11 fmt::fmt)

add_executable(clmux-bench gauges.cpp main.cpp report.cpp rows.cpp)
target_link_libraries(clmux-bench PRIVATE bench_harness)
add_dependencies(clmux-bench bench-direct-tenant bench-clmux-tenant bench-loop-tenant clmux-icd clmuxctl clmuxd clmux-worker)

add_executable(bench-loop-tenant loops/loops.cpp loops/tenant.cpp loops/workbench.cpp)
target_link_libraries(bench-loop-tenant PRIVATE OpenCL::OpenCL)
add_executable(clmux-loops loops/comparison.cpp loops/main.cpp)
target_link_libraries(clmux-loops PRIVATE bench_harness)
add_dependencies(clmux-loops bench-loop-tenant clmux-icd clmuxctl clmuxd clmux-worker)

add_library(bench-no-launches MODULE no_launches.cpp)
add_executable(clmux-own-time own_time.cpp)
target_link_libraries(clmux-own-time PRIVATE clmux_test_support fmt::fmt OpenCL::OpenCL)
add_dependencies(clmux-own-time bench-no-launches clmux-icd clmuxctl clmuxd clmux-worker)

add_executable(clmux-scaling scaling.cpp)
target_link_libraries(clmux-scaling PRIVATE clmux::clmux clmux_test_support benchmark::benchmark OpenCL::OpenCL)
add_dependencies(clmux-scaling clmux-icd clmuxctl clmuxd clmux-worker)

add_test(NAME bench.every_row_runs_and_checks_its_results COMMAND clmux-bench --small --runs 1 --seconds 0.05)
add_test(NAME bench.the_direct_program_runs_through_clmux
  COMMAND clmux-bench --opencl --rows gjr --small --runs 1 --seconds 0.05)
add_test(NAME bench.every_loop_runs_and_checks_its_results COMMAND clmux-loops --small --runs 1 --seconds 0.01)
add_test(NAME bench.the_small_scaling_cases_run_and_check_their_results
  COMMAND clmux-scaling "--benchmark_filter=/(10000|2000)/")
set_tests_properties(
  bench.every_row_runs_and_checks_its_results bench.the_direct_program_runs_through_clmux
  bench.every_loop_runs_and_checks_its_results bench.the_small_scaling_cases_run_and_check_their_results
  PROPERTIES TIMEOUT 300)
