# No GPU is needed: the back end runs against a fake of CUDA's driver. `./run gpu-test` tries the real one.
add_executable(cuda_test fake_driver.cpp lane_test.cpp memory_test.cpp program_test.cpp ptx_test.cpp)
target_link_libraries(cuda_test PRIVATE clmux_cuda GTest::gtest_main)
target_compile_definitions(cuda_test PRIVATE CLMUX_PTX_SAMPLES="${CMAKE_CURRENT_SOURCE_DIR}/samples/")
target_compile_options(cuda_test PRIVATE -O0)
add_test(NAME cuda_with_a_fake_driver COMMAND cuda_test)
