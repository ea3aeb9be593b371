#pragma once

#include <deque>
#include <string>

#include "client/session/carrier.hpp"
#include "client/session/fork_guard.hpp"
#include "common/os/segment.hpp"
#include "common/protocol/channel.hpp"

namespace clmux::detail {

/// The carrier in shared memory. Its announcements come as Notices on the session's socket.
class ring_carrier final : public carrier {
 public:
  ring_carrier(common::mapping memory, common::descriptor doorbell);

  void publish() override;
  void await_entries() override { m_channel.await_entries(); }
  [[nodiscard]] bool is_backed_up() const override { return !m_overflow.empty(); }
  void exchange(std::vector<common::completion_record>& completions) override;
  [[nodiscard]] bool has_completions() override { return m_channel.has_completions(); }
  void want_notice(bool wanted) override;
  [[nodiscard]] common::wake_word& wake() override { return m_shared->wake; }
  [[nodiscard]] common::spinning spin() const override {
    return {std::chrono::microseconds{m_shared->spin_microseconds.load()}, m_shared->spin_yields.load() != 0};
  }

 private:
  void write(std::string_view entry) override;
  [[nodiscard]] common::channel_layout* shared() const override { return m_shared; }
  bool write_to_ring(std::string_view entry);

  common::mapping m_memory;
  common::descriptor m_doorbell;
  closed_in_children m_guard{m_doorbell.get()};
  common::channel_layout* m_shared;
  common::client_channel m_channel;
  /// What the ring had no room for.
  std::deque<common::pooled_vector<char>, common::pooled<common::pooled_vector<char>>> m_overflow;
};

}  // namespace clmux::detail
