#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// How one vendor's driver is told which of a board's memories a buffer belongs in. Any thread.
class placement {
 public:
  virtual ~placement() = default;

  /// The driver need not have allocated it yet, nor checked the location.
  [[nodiscard]] virtual common::result<cl::Buffer> create(const cl::Context& context, std::size_t size,
                                                          std::optional<std::uint32_t> location,
                                                          std::optional<std::uint32_t> channel) const = 0;

  /// Lets a parameter of a kernel that nobody else uses decide where a new buffer goes, and returns that location.
  [[nodiscard]] virtual std::uint32_t follow_kernel(const cl::Buffer& buffer, cl::Kernel& kernel,
                                                    std::uint32_t parameter) const = 0;
};

/// Each vendor has a file with one such function, which gives null for another's device.
std::unique_ptr<placement> find_intel_placement(const cl::Platform& platform, const v1::Device& device);

/// Null where the device has one memory, or no way to choose.
inline std::unique_ptr<placement> find_placement(const cl::Platform& platform, const v1::Device& device) {
  return find_intel_placement(platform, device);
}

}  // namespace clmux::server
