# The layer reaches the driver only through the table that the loader hands it, so it links no OpenCL library.
add_library(clmux_simulated_board MODULE commands.cpp device.cpp layer.cpp memory.cpp programs.cpp transfers.cpp)
target_include_directories(clmux_simulated_board PRIVATE "${PROJECT_SOURCE_DIR}" ${OpenCL_INCLUDE_DIRS})
target_compile_definitions(clmux_simulated_board PRIVATE CL_TARGET_OPENCL_VERSION=300)
target_link_libraries(clmux_simulated_board PRIVATE Threads::Threads)

add_library(clmux_board_support STATIC simulated_board.cpp)
target_include_directories(clmux_board_support PUBLIC "${PROJECT_SOURCE_DIR}")
target_compile_definitions(clmux_board_support PRIVATE CLMUX_BOARD_LAYER="$<TARGET_FILE_NAME:clmux_simulated_board>")
add_dependencies(clmux_board_support clmux_simulated_board)

add_executable(board_test board_test.cpp)
target_compile_definitions(board_test PRIVATE CL_TARGET_OPENCL_VERSION=300 CL_USE_DEPRECATED_OPENCL_1_2_APIS)
target_link_libraries(board_test PRIVATE clmux_board_support GTest::gtest OpenCL::OpenCL)
add_test(NAME board_test COMMAND board_test)
set_tests_properties(board_test PROPERTIES
  TIMEOUT 180 SKIP_RETURN_CODE 77 ENVIRONMENT "POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl-cache")
