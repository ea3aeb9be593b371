add_executable(unit_test
  engine_test.cpp forecast_test.cpp host_room_test.cpp ranges_test.cpp scheduler_test.cpp wire_test.cpp)
# Optimising these sources would cost more than it saves.
target_compile_options(unit_test PRIVATE -O0)
target_link_libraries(unit_test PRIVATE clmux_engine clmux_ranges clmux_test_support GTest::gtest_main)
add_test(NAME unit_test COMMAND unit_test)
set_tests_properties(unit_test PROPERTIES TIMEOUT 300)
