#pragma once

// What a worker has in the driver, in memory that it shares with the supervisor. The record outlives a crash, and needs
// no help from a thread that is stuck in the driver. A stray store may have changed any of it, so readers bound every
// index and treat names as users' text.

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "common/base/ids.hpp"
#include "common/protocol/channel_layout.hpp"

namespace clmux::server {

inline constexpr std::size_t max_lanes = 64;
/// The most commands on one lane.
inline constexpr std::size_t lane_depth = 64;

/// Of a program's code and options. It is the same in every worker, and 0 for no program.
enum class program_hash : std::uint64_t {};

/// One command or build, and whose it is.
struct activity {
  common::session_id session{};
  std::uint32_t pid = 0;
  std::uint32_t uid = 0;
  /// Empty unless it is a launch. A long name is cut short.
  std::string kernel;
  /// Its end may be reported only with that of a later command.
  bool batched = false;
  program_hash program{};
};

/// An `activity` that one thread writes while others read.
class activity_slot {
 public:
  void store(common::session_id session, std::uint32_t pid, std::uint32_t uid, std::string_view kernel,
             bool batched = false, program_hash program = {}) {
    name_words name{};
    kernel.copy(reinterpret_cast<char*>(name.data()), sizeof name);
    for (std::size_t at = 0; at < name.size(); ++at) m_kernel[at].store(name[at], std::memory_order_relaxed);
    m_program.store(program, std::memory_order_relaxed);
    m_pid.store(pid, std::memory_order_relaxed);
    m_uid.store(uid, std::memory_order_relaxed);
    m_batched.store(batched ? 1 : 0, std::memory_order_relaxed);
    m_session.store(session, std::memory_order_release);
  }

  void clear() { m_session.store({}, std::memory_order_release); }

  [[nodiscard]] activity load() const {
    const common::session_id session = m_session.load();
    name_words name{};
    std::copy(m_kernel.begin(), m_kernel.end(), name.begin());
    const auto* text = reinterpret_cast<const char*>(name.data());
    return {session,         m_pid.load(), m_uid.load(), {text, ::strnlen(text, sizeof name)}, m_batched.load() != 0,
            m_program.load()};
  }

 private:
  using name_words = std::array<std::uint64_t, 13>;

  std::atomic<common::session_id> m_session;
  std::atomic<program_hash> m_program;
  std::atomic<std::uint32_t> m_pid;
  std::atomic<std::uint32_t> m_uid;
  std::atomic<std::uint8_t> m_batched;
  std::array<std::atomic<std::uint64_t>, name_words{}.size()> m_kernel;
};

struct alignas(common::cache_line) lane_activity {
  /// The commands from `ended` up to `started` are in the driver, each in the slot of its number modulo the depth.
  std::atomic<std::uint64_t> started;
  std::atomic<std::uint64_t> ended;
  std::array<activity_slot, lane_depth> commands;
};

struct activity_record {
  std::array<lane_activity, max_lanes> lanes;
  /// Builds in progress, as far as there is room. A slot with no session is free.
  std::array<activity_slot, lane_depth> builds;
};

}  // namespace clmux::server
