add_library(like_gpus MODULE like_gpus.cpp)
target_include_directories(like_gpus PRIVATE ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(like_gpus PRIVATE CL_TARGET_OPENCL_VERSION=300)
target_link_libraries(like_gpus PRIVATE Threads::Threads)

add_executable(drivers_test drivers_test.cpp)
target_link_libraries(drivers_test PRIVATE clmux_test_support GTest::gtest_main)
# Optimising the assertions takes far longer than it saves.
target_compile_options(drivers_test PRIVATE -O0)
add_dependencies(drivers_test clmuxctl clmuxd clmux-worker like_gpus watched_client)

add_test(NAME drivers COMMAND drivers_test)
set_tests_properties(drivers PROPERTIES TIMEOUT 600)
