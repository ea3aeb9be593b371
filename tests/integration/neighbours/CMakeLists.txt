add_executable(neighbour_test neighbour_test.cpp)
target_link_libraries(neighbour_test PRIVATE clmux_test_support GTest::gtest_main)
# Optimising the assertions takes far longer than it saves.
target_compile_options(neighbour_test PRIVATE -O0)
add_dependencies(neighbour_test clmuxctl clmuxd clmux-worker stress-client)

add_test(NAME neighbours COMMAND neighbour_test)
set_tests_properties(neighbours PROPERTIES TIMEOUT 600)
