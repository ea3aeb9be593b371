add_library(clmux_test_support STATIC daemon.cpp process.cpp)
target_include_directories(clmux_test_support PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(clmux_test_support PUBLIC nlohmann_json::nlohmann_json)
file(RELATIVE_PATH tests_to_programs "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR}")
file(RELATIVE_PATH tests_to_libraries "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR}")
target_compile_definitions(clmux_test_support PRIVATE
  CLMUX_TESTS_TO_PROGRAMS="${tests_to_programs}" CLMUX_TESTS_TO_LIBRARIES="${tests_to_libraries}")
target_compile_definitions(clmux_test_support PUBLIC CLMUX_WORKER_PATH="$<TARGET_PROPERTY:clmuxd,CLMUX_WORKER_PATH>")
