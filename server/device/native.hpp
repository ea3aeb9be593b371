#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "common/ids.hpp"
#include "server/device/opencl.hpp"

namespace clmux::server {

/// The sub-buffers of one buffer. NVIDIA's driver crashes if one is released before a later one that overlaps it, so
/// they are released only together, newest first. The enqueuing thread's, while the buffer is in use.
class sub_buffer_set {
 public:
  sub_buffer_set() = default;
  sub_buffer_set(const sub_buffer_set&) = delete;
  sub_buffer_set& operator=(const sub_buffer_set&) = delete;
  ~sub_buffer_set() {
    while (!m_oldest_first.empty()) m_oldest_first.pop_back();
  }

  [[nodiscard]] std::size_t size() const { return m_by_region.size(); }

  /// Null, with `status` set, if the driver refuses.
  cl_mem find_or_create(cl_mem parent, const cl_buffer_region& region, cl_int& status) {
    cl_mem& known = m_by_region[{region.origin, region.size}];
    if (known == nullptr) {
      known = clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &status);
      m_oldest_first.emplace_back(known);
    }
    return known;
  }

 private:
  std::vector<cl::Buffer> m_oldest_first;
  std::map<std::pair<std::size_t, std::size_t>, cl_mem> m_by_region;
};

struct native_memory {
  cl::Buffer buffer;
  /// Shared with the commands that use any of them.
  std::shared_ptr<sub_buffer_set> parts;
  std::size_t size = 0;
  /// Where it is, on a device with locations.
  std::optional<std::uint32_t> location;
  std::optional<std::uint32_t> channel;
  common::session_id cleared_for{};
};

struct native_program {
  cl::Program program;
  /// As `built_program::kernels`. Once built, only the enqueuing thread sets their arguments.
  std::vector<cl::Kernel> kernels;
};

}  // namespace clmux::server
