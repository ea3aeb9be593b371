add_executable(granted_client client.cpp)
target_include_directories(granted_client PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(granted_client PRIVATE clmux::clmux Threads::Threads)
target_compile_options(granted_client PRIVATE -O0)
set_target_properties(granted_client PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(grant_test grant_test.cpp)
target_link_libraries(grant_test PRIVATE clmux_test_support GTest::gtest_main)
# Optimising the assertions takes far longer than it saves.
target_compile_options(grant_test PRIVATE -O0)
add_dependencies(grant_test clmuxctl clmuxd clmux-worker granted_client)

add_test(NAME grants COMMAND grant_test)
set_tests_properties(grants PROPERTIES TIMEOUT 600)
