#pragma once

#include <string_view>

#include "server/device/cuda/api.hpp"
#include "server/device/lane.hpp"

namespace clmux::server::cuda {

/// A device's primary context. Any thread. It is never released, nor are its streams and events: a worker has one, and
/// exits without destroying it.
class context {
 public:
  /// `uuid` is as `v1::Device::uuid`.
  static common::result<context> open(const api& calls, std::string_view uuid);

  /// Makes the context the calling thread's.
  const api* operator->() const {
    thread_local context_handle current = nullptr;
    if (current != m_handle) m_calls.context_set(current = m_handle);
    return &m_calls;
  }

  [[nodiscard]] context_handle handle() const { return m_handle; }
  [[nodiscard]] location where() const { return {.device = m_device}; }
  [[nodiscard]] unsigned attribute(device_attribute name) const;
  /// The priority of a stream for kernels of that rank. On a device with too few, the highest ranks share one.
  [[nodiscard]] int priority_of(rank precedence) const {
    return std::max(m_lowest_priority - common::raw(precedence), m_highest_priority);
  }

  /// Unless it is `success`: "CUDA's driver could not `action`", and the status.
  [[nodiscard]] common::result<> check(status given, std::string_view action) const;

 private:
  explicit context(const api& calls) : m_calls{calls} {}

  api m_calls;
  int m_device = 0;
  /// A higher priority is a smaller number.
  int m_lowest_priority = 0;
  int m_highest_priority = 0;
  context_handle m_handle = nullptr;
};

/// What NVIDIA's OpenCL driver would return in its place, which is what clients are told.
std::int32_t as_opencl_status(status given);

}  // namespace clmux::server::cuda
