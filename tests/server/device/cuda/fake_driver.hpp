#pragma once

#include <fstream>
#include <map>
#include <set>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "server/device/cuda/context.hpp"
#include "server/device/cuda/kernel_calls.hpp"

namespace clmux::server::cuda::test {

using lines = std::vector<std::string>;

/// What NVIDIA's OpenCL compiler of driver 580 made of `samples/NAME.cl`, for an H200.
inline std::string sample(const std::string& name) {
  std::ifstream file{CLMUX_PTX_SAMPLES + name + ".ptx"};
  return {std::istreambuf_iterator<char>{file}, {}};
}

/// A fake of CUDA's driver, which runs nothing and notes what it is asked. There is one at a time, for one thread.
class fake_driver : public testing::Test {
 public:
  static constexpr std::size_t granularity = std::size_t{2} << 20;
  static constexpr const char* uuid = "01010101-0101-0101-0101-010101010101";

  fake_driver();
  static api calls();

  /// Those since the last call, such as "stream 1: launch 7 on 2 groups", where 7 is the first argument.
  lines take_calls() { return std::exchange(noted, {}); }

  lines noted;
  /// What the next launch, or every query of a stream, gives.
  status next_launch = status::success;
  status stream_state = status::not_ready;
  bool assembles = true;
  std::size_t free_memory = std::size_t{256} << 20;
  std::map<address, std::size_t> mapped;
  /// Room in the driver's own reservations. Like the real driver, it gives this out first, whatever is asked for.
  std::set<address> own_room;
  /// With whether each came from `own_room`.
  std::map<address, bool> reserved;
  std::map<allocation_handle, std::size_t> allocations;
  std::map<jit_option, std::uintptr_t> jit_options;
  /// For each graph's node: its first parameter, as a 32-bit number.
  std::vector<int> node_values;
  std::uintptr_t last_handle = 0;

  context device;
  call_setup setup;
};

}  // namespace clmux::server::cuda::test
