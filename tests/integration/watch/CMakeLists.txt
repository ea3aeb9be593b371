add_executable(watched_client client.cpp)
target_include_directories(watched_client PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(watched_client PRIVATE clmux::clmux Threads::Threads)
set_target_properties(watched_client PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(watched_opencl_client opencl_client.cpp)
target_include_directories(watched_opencl_client PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(watched_opencl_client PRIVATE OpenCL::OpenCL)

add_executable(watch_test
  accounts_test.cpp compare_test.cpp cost_test.cpp operation_test.cpp recording_test.cpp why_test.cpp)
target_link_libraries(watch_test PRIVATE clmux_test_support GTest::gtest_main)
# Optimising the assertions takes far longer than it saves.
foreach(target watch_test watched_client watched_opencl_client)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
add_dependencies(watch_test clmuxctl clmuxd clmux-worker watched_client watched_opencl_client)

add_test(NAME watch COMMAND watch_test)
set_tests_properties(watch PROPERTIES TIMEOUT 600)
