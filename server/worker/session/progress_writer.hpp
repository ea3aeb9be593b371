#pragma once

#include <numeric>
#include <optional>

#include "common/base/ids.hpp"
#include "common/os/segment.hpp"
#include "common/protocol/progress_layout.hpp"

namespace clmux::server {

/// Keeps one session's `progress_layout`, for at most a window of nodes at once. For the dispatch thread only.
class progress_writer {
 public:
  /// With no memory it does nothing.
  explicit progress_writer(std::optional<common::mapping> memory = std::nullopt) : m_memory{std::move(memory)} {
    if (!m_memory) return;
    m_shared = reinterpret_cast<common::progress_layout*>(m_memory->bytes().data());
    m_shared->accepted = progress_token(common::progress_fact::accepted, 0);
    std::iota(m_free.begin(), m_free.end(), std::uint16_t{});
  }

  /// Returns the node's slot.
  std::uint16_t accept(common::node_id node) {
    const std::uint16_t slot = m_free[m_accepted++ % common::window];
    write(slot, progress_token(common::progress_fact::waiting, common::raw(node)));
    if (m_shared != nullptr)
      m_shared->accepted.store(progress_token(common::progress_fact::accepted, m_accepted), std::memory_order_release);
    return slot;
  }

  /// Before the driver is given any part of the node.
  void start(std::uint16_t slot) { write(slot, 0); }

  /// Slots are used again in the order of their ends, which is the order in which the client reads completions.
  void end(std::uint16_t slot, common::node_id node, bool succeeded) {
    write(slot, succeeded ? progress_token(common::progress_fact::succeeded, common::raw(node)) : 0);
    m_free[m_ended++ % common::window] = slot;
  }

 private:
  void write(std::uint16_t slot, std::uint64_t token) {
    if (m_shared != nullptr) m_shared->nodes[slot % common::window].store(token, std::memory_order_release);
  }

  std::optional<common::mapping> m_memory;
  common::progress_layout* m_shared = nullptr;
  /// A ring: the free slots start at `m_accepted`.
  std::array<std::uint16_t, common::window> m_free{};
  std::uint64_t m_accepted = 0;
  std::uint64_t m_ended = 0;
};

}  // namespace clmux::server
