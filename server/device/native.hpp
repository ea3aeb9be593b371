#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/ids.hpp"
#include "server/device/opencl.hpp"

namespace clmux::server {

struct native_memory {
  cl::Buffer buffer;
  std::size_t size = 0;
  /// Where it is, on a device with locations.
  std::optional<std::uint32_t> location;
  std::optional<std::uint32_t> channel;
  common::session_id cleared_for{};
};

struct native_program {
  cl::Program program;
  /// As `built_program::kernels`. Once built, only the dispatch thread sets their arguments.
  std::vector<cl::Kernel> kernels;
};

}  // namespace clmux::server
