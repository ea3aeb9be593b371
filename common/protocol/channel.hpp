#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"
#include "common/protocol/channel_layout.hpp"

namespace clmux::common {

/// Tells the threads that wait on `word`, in any process, to look again.
void wake_all(wake_word& word);

/// Returns when `word.changes` is no longer `seen`, at the deadline, or for no reason.
void await_change(wake_word& word, std::uint32_t seen, std::chrono::microseconds spin,
                  std::optional<clock::time_point> deadline);

/// Lowers a flag of the layout. True if it was up, and the other side must be woken.
inline bool take_flag(std::atomic<std::uint32_t>& flag) { return flag.load() != 0 && flag.exchange(0) != 0; }

/// The client's end of the two rings. One thread at a time.
class client_channel {
 public:
  explicit client_channel(channel_layout& shared) : m_shared{&shared} {}

  /// False if there is no room for it yet.
  [[nodiscard]] bool write_entry(std::string_view entry);
  [[nodiscard]] bool has_completions() const { return m_shared->completions_written.load() != m_completions_read; }
  /// Appends those that have come.
  void read_completions(std::vector<completion_record>& into);

 private:
  channel_layout* m_shared;
  std::uint64_t m_bytes_written = 0;
  /// The last value seen of the worker's counter, which spares a look at its cache line for most entries.
  std::uint64_t m_bytes_read = 0;
  std::uint64_t m_completions_read = 0;
};

/// The worker's end of the two rings. One thread at a time.
class worker_channel {
 public:
  explicit worker_channel(channel_layout& shared) : m_shared{&shared} {}

  [[nodiscard]] bool has_entries() const { return m_shared->entry_bytes_written.load() != m_bytes_read; }
  /// Copies the next entry out; `has_entries()` was true. Fails if the client has broken the layout.
  result<> read_entry(std::string& into);
  void write_completion(const completion_record& record);

 private:
  channel_layout* m_shared;
  std::uint64_t m_bytes_read = 0;
  std::uint64_t m_completions_written = 0;
};

}  // namespace clmux::common
