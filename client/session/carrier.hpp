#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/protocol/channel.hpp"
#include "common/protocol/packing.hpp"

namespace clmux::detail {

/// A **carrier** takes entries to the worker and brings completions back, through shared memory or gRPC. One thread at
/// a time; no call waits for the worker.
class carrier {
 public:
  virtual ~carrier() = default;

  // Each gives the entry its place in the sequence. The worker may not see it until `publish`.

  void send(const wire::node_header& header, const wire::command& work) {
    write(wire::pack(++m_sequence, header, work, m_encoded));
  }
  void send(v1::Entry& entry) {
    entry.set_sequence(++m_sequence);
    entry.SerializeToString(&m_encoded);
    write(m_encoded);
  }
  virtual void publish() {}
  /// Tells the worker that the ends of what has been published are wanted without delay.
  virtual void await_entries() {}

  /// Whether entries are piling up in this process.
  [[nodiscard]] virtual bool is_backed_up() const { return false; }
  /// Appends the completions that have come, and passes on any entries that were kept for want of room.
  virtual void exchange(std::vector<common::completion_record>& completions) = 0;

  [[nodiscard]] virtual bool has_completions() = 0;
  /// Says whether completions from now on must be announced, because no thread is waiting on `wake`.
  virtual void want_notice(bool wanted) = 0;

  /// Whether a buffer may be set aside now. If it ever has, `spare_ticket` gives the words of `channel_layout`.
  [[nodiscard]] bool takes_spares() const { return shared() != nullptr && shared()->spares_refused.load() == 0; }
  [[nodiscard]] std::atomic<std::uint64_t>& spare_ticket(std::size_t slot) const {
    return shared()->spare_tickets.at(slot);
  }

  // Any thread.
  [[nodiscard]] virtual common::wake_word& wake() = 0;
  [[nodiscard]] virtual common::spinning spin() const { return {}; }

 private:
  virtual void write(std::string_view entry) = 0;
  /// Null unless it is a ring.
  [[nodiscard]] virtual common::channel_layout* shared() const { return nullptr; }

  std::uint64_t m_sequence = 0;
  /// Reused from call to call, to save allocations.
  std::string m_encoded;
};

}  // namespace clmux::detail
