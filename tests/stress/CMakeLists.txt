set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_executable(stress-client client_main.cpp graph_client.cpp latency_client.cpp opencl_client.cpp puppet_client.cpp)
target_link_libraries(stress-client PRIVATE clmux_random_commands clmux_random_graphs)

add_executable(clmux-stress figures.cpp fleet.cpp footprint.cpp main.cpp site.cpp soak.cpp)
target_link_libraries(clmux-stress PRIVATE clmux_test_support CLI11::CLI11 fmt::fmt)
add_dependencies(clmux-stress stress-client clmuxctl clmuxd clmux-worker)

foreach(target stress-client clmux-stress)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

function(add_stress_run name)
  add_test(NAME stress.${name} COMMAND clmux-stress ${ARGN})
  # Its deadlines allow for a busy machine, but it would starve the tests beside it.
  set_tests_properties(stress.${name} PROPERTIES TIMEOUT 600 RUN_SERIAL ON)
endfunction()

add_stress_run(a_crowd_gets_right_answers crowd --clients 64)
add_stress_run(recovery_is_measured recovery --kills 1)
add_stress_run(crashes_are_measured crashes --seconds 0.2)
add_stress_run(idle_memory_is_inspected idle --mebibytes 8)
add_stress_run(latency_is_measured latency --seconds 0.1)
add_stress_run(shares_are_measured shares --seconds 0.2)
add_stress_run(faults_touch_only_whom_they_must --minutes 0 --seed 1)
