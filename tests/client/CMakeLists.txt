# Apart from the other unit tests, since the client has the compact form of the messages.
add_executable(client_unit_test
  core/graph/task_graph_test.cpp
  core/graph/waiting_test.cpp
  core/memory/host_memory_test.cpp
  core/memory/ranges_test.cpp)
target_compile_options(client_unit_test PRIVATE -O0)
target_link_libraries(client_unit_test PRIVATE clmux_core clmux_test_support GTest::gtest_main)
add_test(NAME client_unit_test COMMAND client_unit_test)
set_tests_properties(client_unit_test PROPERTIES TIMEOUT 300)
