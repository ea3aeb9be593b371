#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "common/base/clock.hpp"
#include "common/base/result.hpp"
#include "common/protocol/channel_layout.hpp"

namespace clmux::common {

/// Tells the threads that wait on `word`, in any process, to look again.
void wake_all(wake_word& word);

/// How a thread waits before it sleeps.
struct spinning {
  std::chrono::microseconds time{};
  /// Whether it lets other threads have its core meanwhile.
  bool yields = false;
};

/// Returns when `word.changes` is no longer `seen`, at the deadline, or for no reason.
void await_change(wake_word& word, std::uint32_t seen, spinning spin, std::optional<clock::time_point> deadline);

/// Lowers a flag of the layout. True if it was up, and the other side must be woken.
inline bool take_flag(std::atomic<std::uint32_t>& flag) { return flag.load() != 0 && flag.exchange(0) != 0; }

/// The client's end of the two rings. One thread at a time.
class client_channel {
 public:
  explicit client_channel(channel_layout& shared) : m_shared{&shared} {}

  /// False if there is no room for it yet. The worker sees it after `publish_entries`.
  [[nodiscard]] bool write_entry(std::string_view entry);
  /// False if none has been written since the last call.
  bool publish_entries();
  /// Asks for the ends of the nodes that have been published, without delay.
  void await_entries() {
    if (std::exchange(m_bytes_awaited, m_bytes_published) != m_bytes_published)
      m_shared->entry_bytes_awaited.store(m_bytes_published, std::memory_order_relaxed);
  }
  [[nodiscard]] bool has_completions() const { return m_shared->completions_written.load() != m_completions_read; }
  /// Appends those that have come.
  void read_completions(std::vector<completion_record>& into);

 private:
  channel_layout* m_shared;
  std::uint64_t m_bytes_written = 0;
  std::uint64_t m_bytes_published = 0;
  std::uint64_t m_bytes_awaited = 0;
  /// The last value seen of the worker's counter, which spares a look at its cache line for most entries.
  std::uint64_t m_bytes_read = 0;
  std::uint64_t m_completions_read = 0;
};

/// The worker's end of the two rings. One thread at a time.
class worker_channel {
 public:
  explicit worker_channel(channel_layout& shared) : m_shared{&shared} {}

  [[nodiscard]] bool has_entries() const { return m_shared->entry_bytes_written.load() != m_bytes_read; }
  /// Whether the client awaits all that has been read, and nothing more.
  [[nodiscard]] bool is_awaited() const {
    return m_shared->entry_bytes_awaited.load(std::memory_order_relaxed) == m_bytes_read;
  }
  /// Copies the next entry out; `has_entries()` was true. The result lasts until the next call. Fails if the client has
  /// broken the layout.
  result<std::string_view> read_entry();
  /// Lets the client write over the entries that have been read.
  void publish_room() { m_shared->entry_bytes_read.store(m_bytes_read); }

  /// With `merges`, a later success may stand for this one. The client sees it after `publish_completions`.
  void write_completion(const completion_record& record, bool merges = false);
  /// False if none has been written since the last call.
  bool publish_completions();

 private:
  channel_layout* m_shared;
  std::uint64_t m_bytes_read = 0;
  std::string m_entry;
  std::uint64_t m_completions_written = 0;
  /// The last record, until it is published. The client may write to the ring's copy.
  std::optional<completion_record> m_latest;
  bool m_latest_merges = false;
};

}  // namespace clmux::common
