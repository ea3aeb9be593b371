add_executable(puppet_worker puppet_worker.cpp)
target_link_libraries(puppet_worker PRIVATE clmux_common)
target_compile_options(puppet_worker PRIVATE -O0)

add_executable(signalled signalled.cpp)

# A driver that needs a library which the dynamic linker cannot find. Their code does not matter.
add_library(needed_library SHARED signalled.cpp)
add_library(needy_driver MODULE signalled.cpp)
target_link_libraries(needy_driver PRIVATE -Wl,--no-as-needed needed_library)
set_target_properties(needy_driver PROPERTIES SKIP_BUILD_RPATH ON)

add_executable(daemon_test
  clmuxctl_test.cpp observation_test.cpp policy_test.cpp recovery_test.cpp session_test.cpp startup_test.cpp
  transparency_test.cpp validation_test.cpp)
target_link_libraries(daemon_test PRIVATE clmux_control_rpc clmux_session clmux_supervision clmux_test_support GTest::gtest_main)
# Optimising the assertions takes far longer than it saves.
target_compile_options(daemon_test PRIVATE -O0)
add_dependencies(daemon_test
  clmuxctl clmuxd clmux-hello clmux-icd clmux-worker needy_driver opencl_test puppet_worker signalled)

add_test(NAME daemon COMMAND daemon_test)
set_tests_properties(daemon PROPERTIES TIMEOUT 600)
