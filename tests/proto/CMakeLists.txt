# The two forms of the messages have headers of the same names, so no source can see both.
add_library(clmux_compact_echo STATIC compact_echo.cpp)
target_link_libraries(clmux_compact_echo PRIVATE clmux_compact_messages)

add_executable(compact_test compact_test.cpp)
target_include_directories(compact_test PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(compact_test PRIVATE clmux_compact_echo clmux_messages GTest::gtest_main)
target_compile_options(compact_test PRIVATE -O0)
add_test(NAME compact_test COMMAND compact_test)
