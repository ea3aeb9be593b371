// Tests the OpenCL driver through the ICD loader, against a real daemon.
//
//   opencl_test [--discrete] [GoogleTest's options]
//   opencl_test --role NAME [ARGUMENT]

#include <iostream>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

daemon* running_daemon = nullptr;

int run_tests(bool discrete) {
  for (const char* name : {"CLMUX_DEVICE", "CLMUX_DOMAIN"}) ::unsetenv(name);
  // Tests start daemons of their own, which must find the real driver.
  const char* vendors = std::getenv("OCL_ICD_VENDORS");
  const std::string native = vendors != nullptr ? vendors : "/etc/OpenCL/vendors";
  daemon server{discrete ? "[[device]]\nmemory = \"discrete\"\ncompletion = \"flag\"\n" : ""};
  running_daemon = &server;
  for (const auto& [name, value] : server.opencl_environment()) ::setenv(name.c_str(), value.value().c_str(), 1);
  opencl_devices();
  ::setenv("OCL_ICD_VENDORS", native.c_str(), 1);
  for (const char* name : {"OCL_ICD_FILENAMES", "CLMUX_DIR"}) ::unsetenv(name);
  const int status = RUN_ALL_TESTS();
  if (status != 0) std::cerr << "the daemon's log:\n" << server.log();
  return status;
}

}  // namespace

daemon& own_daemon() { return *running_daemon; }

}  // namespace clmux::test

int main(int count, char** arguments) {
  if (count > 2 && arguments[1] == std::string_view{"--role"})
    return clmux::test::play_role({arguments + 2, arguments + count});
  testing::InitGoogleTest(&count, arguments);
  return clmux::test::run_tests(count > 1 && arguments[1] == std::string_view{"--discrete"});
}
