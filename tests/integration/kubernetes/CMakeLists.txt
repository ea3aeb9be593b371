add_executable(device_plugin_test plugin_test.cpp)
target_link_libraries(device_plugin_test PRIVATE clmux_kubelet_rpc clmux_test_support GTest::gtest_main)
# Optimising the assertions takes far longer than it saves.
target_compile_options(device_plugin_test PRIVATE -O0)
add_dependencies(device_plugin_test clmuxctl clmuxd clmux-device-plugin clmux-worker granted_client)

add_test(NAME device_plugin COMMAND device_plugin_test)
set_tests_properties(device_plugin PROPERTIES TIMEOUT 600)
