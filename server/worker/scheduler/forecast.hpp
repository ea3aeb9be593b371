#pragma once

#include <bit>
#include <chrono>
#include <limits>
#include <unordered_map>

#include "server/device/command.hpp"

namespace clmux::server {

/// How long one session's commands will take. A kernel is taken to be long until it has been short many times in a row,
/// at about the same size. A forecast decides which commands run side by side, and never breaks an order.
class forecast {
 public:
  using duration = std::chrono::nanoseconds;

  struct estimate {
    duration expected{};
    /// For a kernel that fills the device, what it takes with the device to itself; otherwise 0.
    duration filling{};
    /// What the kernel takes with the device to itself, whether or not it fills the device.
    duration least{};
    /// `least`, scaled by the part of the device that the kernel uses.
    duration load{};
    /// It has never been launched.
    bool is_new = false;
  };

  /// A launch of `filling_items` leaves no room for another.
  explicit forecast(std::size_t filling_items = std::numeric_limits<std::size_t>::max())
      : m_filling_items{filling_items} {}

  /// A kernel under a lease has no rival, and so is not said to fill the device.
  [[nodiscard]] estimate of(const command& work, bool leased = false) const {
    if (const auto* launch = std::get_if<launch_command>(&work)) {
      const std::size_t items = items_of(*launch);
      const auto found = m_kernels.find(key_of(*launch, items));
      const lengths known = found != m_kernels.end() ? found->second : lengths{};
      const double part = std::min(1.0, static_cast<double>(items) / static_cast<double>(m_filling_items));
      return {known.longest, !leased && items >= m_filling_items ? std::max(known.shortest, duration{1}) : duration{},
              known.shortest, std::chrono::duration_cast<duration>(known.shortest * part), found == m_kernels.end()};
    }
    if (const auto* replay = std::get_if<replay_command>(&work)) {
      const lengths known = lengths_of(key_of(*replay->graph));
      return {.expected = known.longest, .load = known.shortest};
    }
    const auto size_of = []<typename Work>(const Work& bytes) -> std::size_t {
      if constexpr (requires { bytes.rows; }) return bytes.size * bytes.rows * bytes.slices;
      if constexpr (requires { bytes.size; }) return bytes.size;
      return 0;
    };
    constexpr std::size_t bytes_per_ns = 10;
    return {duration{5000 + std::visit(size_of, work) / bytes_per_ns}};
  }

  /// Whether a replay of the graph is brief; false until it has run. Its steps take longer when run one by one, which
  /// must not keep a brief graph from ever running whole.
  [[nodiscard]] bool is_brief(const recorded_graph& graph) const {
    constexpr std::chrono::microseconds for_each_launch{4};
    const auto found = m_kernels.find(key_of(graph));
    return found != m_kernels.end() && found->second.longest <= lengths{}.longest + for_each_launch * graph.launches;
  }

  /// For one whose estimate `is_new`, so that the next one's is not.
  void note_first(const launch_command& launch) { entry_for(key_of(launch, items_of(launch))); }
  /// For a launch or a replay.
  void learn(const command& work, duration taken) {
    const auto* launch = std::get_if<launch_command>(&work);
    learn(launch != nullptr ? key_of(*launch, items_of(*launch)) : key_of(*std::get<replay_command>(work).graph),
          taken);
  }
  void learn(const recorded_graph& graph, duration taken) { learn(key_of(graph), taken); }

 private:
  /// Of its recent launches. A kernel's times include those of the others that ran meanwhile.
  struct lengths {
    duration longest = std::chrono::milliseconds{4};
    duration shortest = longest;
  };

  static constexpr std::size_t most_kernels = 4096;

  /// The work-items of a launch, or the most that can be counted.
  static std::size_t items_of(const launch_command& launch) {
    std::size_t items = 1;
    for (const std::size_t size : launch.global) {
      if (__builtin_mul_overflow(items, size, &items)) return std::numeric_limits<std::size_t>::max();
    }
    return items;
  }

  static std::uint64_t key_of(const launch_command& launch, std::size_t items) {
    return launch.program->serial << 32 ^ launch.kernel << 8 ^ std::bit_width(items);
  }

  /// The low byte keeps this apart from the key of every launch.
  static std::uint64_t key_of(const recorded_graph& graph) { return graph.serial << 8 | 0xff; }

  [[nodiscard]] lengths lengths_of(std::uint64_t key) const {
    const auto found = m_kernels.find(key);
    return found != m_kernels.end() ? found->second : lengths{};
  }

  lengths& entry_for(std::uint64_t key) {
    if (m_kernels.size() == most_kernels) m_kernels.clear();
    return m_kernels[key];
  }

  void learn(std::uint64_t key, duration taken) {
    lengths& known = entry_for(key);
    known.longest = std::max(taken, known.longest * 3 / 4);
    known.shortest = std::min(taken, known.shortest * 9 / 8 + std::chrono::microseconds{1});
  }

  std::size_t m_filling_items;
  std::unordered_map<std::uint64_t, lengths> m_kernels;
};

}  // namespace clmux::server
