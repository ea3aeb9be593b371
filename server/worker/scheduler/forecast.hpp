#pragma once

#include <bit>
#include <chrono>
#include <unordered_map>

#include "server/device/command.hpp"

namespace clmux::server {

/// The work-items of a launch, or the most that can be counted.
inline std::size_t items_of(const launch_command& launch) {
  std::size_t items = 1;
  for (const std::size_t size : launch.global) {
    if (__builtin_mul_overflow(items, size, &items)) return std::numeric_limits<std::size_t>::max();
  }
  return items;
}

/// How long one session's commands will take. A kernel is taken to be long until it has been short many times in a row,
/// at about the same size. Only speed depends on a forecast.
class forecast {
 public:
  using duration = std::chrono::nanoseconds;

  [[nodiscard]] duration expected(const command& work) const {
    if (const auto* launch = std::get_if<launch_command>(&work)) return lengths_of(*launch).longest;
    const auto size_of = []<typename Work>(const Work& bytes) -> std::size_t {
      if constexpr (requires { bytes.rows; }) return bytes.size * bytes.rows * bytes.slices;
      if constexpr (requires { bytes.size; }) return bytes.size;
      return 0;
    };
    constexpr std::size_t bytes_per_ns = 10;
    return duration{5000 + std::visit(size_of, work) / bytes_per_ns};
  }

  /// With the device to itself. A kernel's times include those of the others that ran meanwhile.
  [[nodiscard]] duration alone(const launch_command& launch) const { return lengths_of(launch).shortest; }

  void learn(const launch_command& launch, duration taken) {
    if (m_kernels.size() == most_kernels) m_kernels.clear();
    lengths& known = m_kernels[key_of(launch)];
    known.longest = std::max(taken, known.longest * 3 / 4);
    known.shortest = std::min(taken, known.shortest * 9 / 8 + std::chrono::microseconds{1});
  }

 private:
  /// Of its recent launches.
  struct lengths {
    duration longest = std::chrono::milliseconds{4};
    duration shortest = longest;
  };

  static constexpr std::size_t most_kernels = 4096;

  static std::uint64_t key_of(const launch_command& launch) {
    return launch.program->serial << 32 ^ launch.kernel << 8 ^ std::bit_width(items_of(launch));
  }

  [[nodiscard]] lengths lengths_of(const launch_command& launch) const {
    const auto found = m_kernels.find(key_of(launch));
    return found != m_kernels.end() ? found->second : lengths{};
  }

  std::unordered_map<std::uint64_t, lengths> m_kernels;
};

}  // namespace clmux::server
