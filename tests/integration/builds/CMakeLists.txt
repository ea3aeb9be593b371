add_library(clmux_driver_quirks MODULE driver_quirks.cpp)
target_include_directories(clmux_driver_quirks PRIVATE ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(clmux_driver_quirks PRIVATE CL_TARGET_OPENCL_VERSION=300)

add_executable(build_client client.cpp)
target_include_directories(build_client PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(build_client PRIVATE OpenCL::OpenCL)

add_executable(build_test build_test.cpp parts_test.cpp)
target_link_libraries(build_test PRIVATE clmux_device clmux_program_store clmux_test_support GTest::gtest_main)
target_compile_definitions(build_test PRIVATE CLMUX_QUIRKS_LAYER="$<TARGET_FILE_NAME:clmux_driver_quirks>")
add_dependencies(build_test build_client clmux_driver_quirks clmux-icd clmux-worker clmuxctl clmuxd)

# Optimising these sources would cost more than it saves.
target_compile_options(build_client PRIVATE -O0)
target_compile_options(build_test PRIVATE -O0)

add_test(NAME builds COMMAND build_test)
set_tests_properties(builds PROPERTIES TIMEOUT 600)
