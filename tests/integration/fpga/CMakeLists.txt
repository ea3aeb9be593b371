add_executable(fpga_test main.cpp board_test.cpp intel_test.cpp placement_test.cpp)
target_compile_definitions(fpga_test PRIVATE CL_TARGET_OPENCL_VERSION=300)
# The time goes on other processes, and optimising these sources would cost more than it saves.
target_compile_options(fpga_test PRIVATE -O0)
target_link_libraries(fpga_test PRIVATE clmux::clmux clmux_board_support clmux_test_support GTest::gtest OpenCL::OpenCL)
add_dependencies(fpga_test clmuxd clmuxctl clmux-worker)

# Without these the SPIR-V tests skip, and say why.
find_program(CLMUX_SPIR_CLANG clang-15)
find_program(CLMUX_LLVM_SPIRV llvm-spirv-15)
if(CLMUX_SPIR_CLANG AND CLMUX_LLVM_SPIRV)
  set(module "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/fpga_test.spv")
  add_custom_command(OUTPUT "${module}"
    COMMAND "${CLMUX_SPIR_CLANG}" -c -target spir64 -cl-std=CL1.2 -O2 -emit-llvm
            "${CMAKE_CURRENT_SOURCE_DIR}/module.cl" -o module.bc
    COMMAND "${CLMUX_LLVM_SPIRV}" module.bc -o "${module}"
    DEPENDS module.cl
    VERBATIM)
  target_sources(fpga_test PRIVATE "${module}")
endif()

foreach(transport ring grpc)
  add_test(NAME fpga.${transport} COMMAND fpga_test)
  set_tests_properties(fpga.${transport} PROPERTIES
    TIMEOUT 600 ENVIRONMENT "CLMUX_TRANSPORT=${transport};POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl-cache")
endforeach()
