#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "common/base/clock.hpp"
#include "server/device/command.hpp"
#include "server/device/opencl/opencl.hpp"

namespace clmux::server {

/// The sub-buffers of one buffer, and the images that lie in it. NVIDIA's driver crashes if a sub-buffer is released
/// before a later one that overlaps it, so they are released only together, newest first. The enqueuing thread's,
/// while the buffer is in use.
class view_set {
 public:
  /// An offset, a size, and for an image its encoded `v1::Image`.
  using key = std::tuple<std::size_t, std::size_t, std::string>;

  view_set() = default;
  view_set(const view_set&) = delete;
  view_set& operator=(const view_set&) = delete;
  ~view_set() {
    while (!m_oldest_first.empty()) m_oldest_first.pop_back();
  }

  [[nodiscard]] std::size_t size() const { return m_known.size(); }

  /// Null if `create` gives that.
  template <typename Create>
  cl_mem find_or_create(key wanted, Create create) {
    cl_mem& known = m_known[std::move(wanted)];
    if (known == nullptr) {
      known = create();
      m_oldest_first.emplace_back(known, false);
    }
    return known;
  }

 private:
  std::vector<cl::Memory> m_oldest_first;
  std::map<key, cl_mem> m_known;
};

/// An image in the driver's own layout, with the pixels of a range of a buffer. For the enqueuing thread only.
struct shadow_image {
  view_set::key of;
  cl::Memory image;
  /// NVIDIA's driver copies only the first row of a one-dimensional array to or from a buffer. So the rows pass through
  /// this two-dimensional image. Null otherwise.
  cl::Memory relay;
  /// False once a command may have written to the buffer.
  bool is_current = false;
};

inline std::uint64_t next_memory_serial() {
  static std::atomic<std::uint64_t> latest;
  return ++latest;
}

struct opencl_memory : native_memory {
  cl::Buffer buffer;
  /// Tells it from an earlier one that had the same handle.
  std::uint64_t serial = next_memory_serial();
  /// Shared with the commands that use any of them.
  std::shared_ptr<view_set> views;
  shadow_image shadow;
  std::size_t size = 0;
  /// Where it is, on a device with locations.
  std::optional<std::uint32_t> location;
  std::optional<std::uint32_t> channel;
  common::session_id cleared_for{};
  /// When it last came back to the pool.
  common::clock::time_point freed_at;
};

/// What a kernel's argument was last set to. With a size of 0, that is not known.
struct known_argument {
  std::array<char, 30> bytes{};
  std::uint8_t size = 0;
  bool is_memory = false;
};

struct opencl_program : native_program {
  cl::Program program;
  /// As `built_program::kernels`. Once built, only the enqueuing thread sets their arguments.
  std::vector<cl::Kernel> kernels;
  // That thread's too.
  /// By the kernel's position.
  std::unordered_map<std::size_t, std::vector<known_argument>> arguments;
  std::map<sampler_argument, cl::Sampler> samplers;
};

inline opencl_memory& memory_of(const device_buffer& buffer) { return static_cast<opencl_memory&>(*buffer.memory); }
inline opencl_program& program_of(const built_program& built) { return static_cast<opencl_program&>(*built.native); }

}  // namespace clmux::server
