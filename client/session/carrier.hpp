#pragma once

#include <chrono>
#include <string_view>
#include <vector>

#include "common/protocol/channel_layout.hpp"

namespace clmux::detail {

/// Takes entries to the worker and brings completions back. One thread at a time; no call waits for the worker.
class carrier {
 public:
  virtual ~carrier() = default;

  virtual void send(std::string_view entry) = 0;
  /// Whether entries are piling up in this process.
  [[nodiscard]] virtual bool is_backed_up() const { return false; }
  /// Appends the completions that have come, and passes on any entries that were kept for want of room.
  virtual void exchange(std::vector<common::completion_record>& completions) = 0;

  [[nodiscard]] virtual bool has_completions() = 0;
  /// Says whether completions from now on must be announced, because no thread is waiting on `wake`.
  virtual void want_notice(bool wanted) = 0;

  // Any thread.
  [[nodiscard]] virtual common::wake_word& wake() = 0;
  [[nodiscard]] virtual std::chrono::microseconds spin_time() const = 0;
};

}  // namespace clmux::detail
