# A sanitizer has its own `operator new`, and nothing may be loaded before it.
if(CLMUX_SANITIZE)
  return()
endif()

add_library(allocation_counter MODULE counter.cpp)

add_executable(streaming_client client.cpp)
target_link_libraries(streaming_client PRIVATE clmux::clmux clmux_random_commands)
set_target_properties(streaming_client PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(allocations_test allocations_test.cpp)
target_link_libraries(allocations_test PRIVATE clmux_test_support GTest::gtest_main)
foreach(target allocations_test streaming_client)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
add_dependencies(allocations_test allocation_counter streaming_client clmuxctl clmuxd clmux-worker clmux-icd)

add_test(NAME allocations COMMAND allocations_test)
set_tests_properties(allocations PROPERTIES TIMEOUT 300)
