find_package(GTest CONFIG REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")

add_subdirectory(support)
add_subdirectory(support/board)
add_subdirectory(support/graphs)
add_subdirectory(support/opencl)
add_subdirectory(client)
add_subdirectory(proto)
add_subdirectory(server/device/cuda)
add_subdirectory(integration)
add_subdirectory(stress)
add_subdirectory(fuzz)
add_subdirectory(bench)
add_subdirectory(install)
add_subdirectory(kubernetes)
add_subdirectory(service)
add_subdirectory(docs)

# The unit tests need no daemon and no device. Their folders mirror the product's.
add_executable(unit_test
  client/ctl/profile/advice_test.cpp
  client/ctl/profile/kernel_names_test.cpp
  client/ctl/profile/run_time_test.cpp
  common/os/host_room_test.cpp
  common/protocol/device_filter_test.cpp
  common/protocol/packing_test.cpp
  common/protocol/scheduler_test.cpp
  common/protocol/wire_test.cpp
  server/supervisor/config/device_identity_test.cpp
  server/supervisor/workers/device_meter_test.cpp
  server/worker/objects/pins_test.cpp
  server/worker/scheduler/admission_test.cpp
  server/worker/scheduler/engine_test.cpp
  server/worker/scheduler/forecast_test.cpp
  server/worker/scheduler/hold_ups_test.cpp
  server/worker/scheduler/replay_test.cpp
  server/worker/scheduler/shares_test.cpp
  server/worker/session/progress_test.cpp)
set(pod_sources server/kubernetes/pod_shares_test.cpp "${PROJECT_SOURCE_DIR}/server/kubernetes/shares.cpp")
target_sources(unit_test PRIVATE ${pod_sources})
set_source_files_properties(${pod_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Optimising these sources would cost more than it saves.
target_compile_options(unit_test PRIVATE -O0)
target_link_libraries(unit_test PRIVATE clmux_engine clmux_figures clmux_supervisor clmux_test_support GTest::gtest_main)
add_test(NAME unit_test COMMAND unit_test)
set_tests_properties(unit_test PROPERTIES TIMEOUT 300)
