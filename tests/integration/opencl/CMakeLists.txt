add_executable(opencl_test
  main.cpp event_test.cpp footprint_test.cpp image_test.cpp memory_test.cpp object_test.cpp process_test.cpp
  program_test.cpp roles.cpp transfer_test.cpp feature_roles.cpp feature_test.cpp pointer_test.cpp)
target_sources(opencl_test PRIVATE "${PROJECT_SOURCE_DIR}/common/os/icd_files.cpp")
target_link_libraries(opencl_test PRIVATE clmux_board_support clmux_random_commands clmux_test_support GTest::gtest)
# Optimising the assertions takes far longer than it saves.
target_compile_options(opencl_test PRIVATE -O0)
set_target_properties(opencl_test PROPERTIES UNITY_BUILD_BATCH_SIZE 16)
# For the SPIR-V module beside it.
add_dependencies(opencl_test clmuxctl clmuxd clmux-worker fake_cuda_worker fpga_test)

add_test(NAME opencl.ring.in_place COMMAND opencl_test)
add_test(NAME opencl.ring.discrete COMMAND opencl_test --discrete --gtest_filter=-opencl_process.*:opencl_features.*)
add_test(NAME opencl.grpc.discrete COMMAND opencl_test --discrete --gtest_filter=-opencl_process.*:opencl_features.*)
set_tests_properties(opencl.ring.in_place opencl.ring.discrete PROPERTIES ENVIRONMENT CLMUX_TRANSPORT=ring TIMEOUT 600)
set_tests_properties(opencl.grpc.discrete PROPERTIES ENVIRONMENT CLMUX_TRANSPORT=grpc TIMEOUT 600)
add_test(NAME opencl.fake_cuda COMMAND opencl_test --gtest_filter=opencl_pointers.*:opencl_offer.*:opencl_features.*pointers*)
set_tests_properties(opencl.fake_cuda PROPERTIES ENVIRONMENT CLMUX_TEST_BACKEND=fake-cuda TIMEOUT 600)
