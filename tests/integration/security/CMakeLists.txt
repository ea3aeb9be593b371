add_executable(security_probe probe.cpp)
target_link_libraries(security_probe PRIVATE clmux_confinement PkgConfig::seccomp)

add_executable(security_client client.cpp)
target_link_libraries(security_client PRIVATE clmux::clmux)
set_target_properties(security_client PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(security_test security_test.cpp)
target_link_libraries(security_test PRIVATE clmux_test_support GTest::gtest_main)
add_dependencies(security_test security_client security_probe clmuxctl clmuxd clmux-worker)

foreach(target security_client security_probe security_test)
  target_compile_options(${target} PRIVATE -O0)
endforeach()

add_test(NAME security COMMAND security_test)
set_tests_properties(security PROPERTIES TIMEOUT 600)
