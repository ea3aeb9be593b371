add_executable(fake_cuda_worker fake_cuda.cpp)
target_link_libraries(fake_cuda_worker PRIVATE clmux_cuda clmux_worker_code)

add_executable(moving_client client.cpp)
target_link_libraries(moving_client PRIVATE clmux_random_graphs)
set_target_properties(moving_client PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(move_test memory_test.cpp move_test.cpp)
target_link_libraries(move_test PRIVATE clmux_test_support GTest::gtest_main)
# Optimising the assertions takes far longer than it saves.
foreach(target fake_cuda_worker moving_client move_test)
  target_compile_options(${target} PRIVATE -O0)
endforeach()
add_dependencies(move_test clmuxctl clmuxd clmux-worker fake_cuda_worker moving_client)

add_test(NAME moves COMMAND move_test)
set_tests_properties(moves PROPERTIES TIMEOUT 600)
