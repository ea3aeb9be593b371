#include "common/protocol/channel.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <thread>
#include <utility>

#include "common/protocol/constants.hpp"

namespace clmux::common {
namespace {

using entry_length = std::uint32_t;
static_assert(sizeof(entry_length) + max_entry_size <= entry_ring_size);

void copy_in(channel_layout& shared, std::uint64_t counter, const void* from, std::size_t size) {
  const std::size_t at = counter % entry_ring_size;
  const std::size_t before_end = std::min(size, entry_ring_size - at);
  std::memcpy(&shared.entries[at], from, before_end);
  std::memcpy(shared.entries.data(), static_cast<const char*>(from) + before_end, size - before_end);
}

void copy_out(const channel_layout& shared, std::uint64_t counter, void* to, std::size_t size) {
  const std::size_t at = counter % entry_ring_size;
  const std::size_t before_end = std::min(size, entry_ring_size - at);
  std::memcpy(to, &shared.entries[at], before_end);
  std::memcpy(static_cast<char*>(to) + before_end, shared.entries.data(), size - before_end);
}

void prefetch_for_writing(const std::byte* line) {
#if defined(__x86_64__)
  asm volatile("prefetchw %0" : : "m"(*line));
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace

void wake_all(wake_word& word) {
  ++word.changes;
  if (word.sleepers.load() != 0) ::syscall(SYS_futex, &word.changes, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void await_change(wake_word& word, std::uint32_t seen, spinning spin, std::optional<clock::time_point> deadline) {
  if (spin.time.count() > 0) {
    const auto spin_end = std::min(clock::now() + spin.time, deadline.value_or(clock::time_point::max()));
    do {
      if (word.changes.load() != seen) return;
      spin.yields ? std::this_thread::yield() : relax();
    } while (clock::now() < spin_end);
  }
  timespec limit{};
  if (deadline) {
    constexpr std::uint64_t ns_per_second = 1'000'000'000;
    const std::uint64_t ns = to_nanoseconds(*deadline);
    limit = {static_cast<time_t>(ns / ns_per_second), static_cast<long>(ns % ns_per_second)};
  }
  ++word.sleepers;
  ::syscall(SYS_futex, &word.changes, FUTEX_WAIT_BITSET, seen, deadline ? &limit : nullptr, nullptr,
            FUTEX_BITSET_MATCH_ANY);
  --word.sleepers;
}

bool client_channel::write_entry(std::string_view entry) {
  const auto length = static_cast<entry_length>(entry.size());
  const std::uint64_t end = m_bytes_written + sizeof length + length;
  if (end - m_bytes_read > entry_ring_size) {
    m_bytes_read = m_shared->entry_bytes_read.load();
    if (end - m_bytes_read > entry_ring_size) return false;
  }
  copy_in(*m_shared, m_bytes_written, &length, sizeof length);
  copy_in(*m_shared, m_bytes_written + sizeof length, entry.data(), length);
  m_bytes_written = end;
  return true;
}

bool client_channel::publish_entries() {
  const std::uint64_t size = m_bytes_written - std::exchange(m_bytes_published, m_bytes_written);
  if (size == 0) return false;
  m_shared->entry_bytes_written.store(m_bytes_written);
  // The next entry is most likely as long, and its lines are in the worker's cache from the last lap.
  for (std::uint64_t ahead = cache_line; ahead <= std::min(size + cache_line, 16 * cache_line); ahead += cache_line)
    prefetch_for_writing(&m_shared->entries[(m_bytes_written + ahead) % entry_ring_size]);
  return true;
}

void client_channel::read_completions(std::vector<completion_record>& into) {
  for (const std::uint64_t written = m_shared->completions_written.load(); m_completions_read < written;) {
    into.push_back(m_shared->completions[m_completions_read++ % window]);
  }
}

result<std::string_view> worker_channel::read_entry() {
  const std::uint64_t available = m_shared->entry_bytes_written.load() - m_bytes_read;
  entry_length length = 0;
  if (available < sizeof length || available > entry_ring_size) {
    return fail(error_code::invalid, "the ring's write counter is out of range");
  }
  copy_out(*m_shared, m_bytes_read, &length, sizeof length);
  if (length > max_entry_size || length > available - sizeof length) {
    return fail(error_code::invalid, "an entry on the ring claims {} bytes", length);
  }
  if (m_entry.size() < length) m_entry.resize(length);
  copy_out(*m_shared, m_bytes_read + sizeof length, m_entry.data(), length);
  m_bytes_read += sizeof length + length;
  // What follows comes over from the client's core while this entry is handled.
  const std::uint64_t ready = std::min(available - sizeof length - length, 16 * cache_line);
  for (std::uint64_t ahead = 0; ahead < ready; ahead += cache_line)
    __builtin_prefetch(&m_shared->entries[(m_bytes_read + ahead) % entry_ring_size]);
  return std::string_view{m_entry.data(), length};
}

void worker_channel::write_completion(const completion_record& record, bool merges) {
  completion_record written = record;
  if (m_latest && m_latest_merges && record.outcome == 0 && record.node == m_latest->node + 1 &&
      m_latest->preceding != UINT8_MAX) {
    written.preceding = static_cast<std::uint8_t>(m_latest->preceding + 1);
  } else if (m_latest) {
    m_shared->completions[m_completions_written++ % window] = *m_latest;
  }
  m_latest = written;
  m_latest_merges = merges && record.outcome == 0;
}

bool worker_channel::publish_completions() {
  if (!m_latest) return false;
  m_shared->completions[m_completions_written++ % window] = *m_latest;
  m_latest.reset();
  m_shared->completions_written.store(m_completions_written);
  return true;
}

}  // namespace clmux::common
