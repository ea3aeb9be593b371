#include "client/core/memory/fork_copy.hpp"

#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include <boost/intrusive/list.hpp>

#include "client/core/memory/host_segment.hpp"
#include "common/os/host_room.hpp"

namespace clmux::detail {
namespace {

struct page_run {
  std::byte* start;
  std::byte* end;
  /// Null if there was no room for one.
  void* copy = nullptr;

  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(end - start); }
};

class fork_copier {
 public:
  /// Never destroyed: objects in statics outlive any destructor of ours.
  static fork_copier& get() {
    static auto& instance = *new fork_copier;
    return instance;
  }

  /// Held throughout a fork.
  std::mutex mutex;
  boost::intrusive::list<copied_to_children> wanted;

 private:
  fork_copier() {
    ::pthread_atfork([] { get().make_copies(); }, [] { get().drop_copies(); }, [] { get().place_copies(); });
  }

  void find_runs() {
    std::vector<page_run> all;
    for (const copied_to_children& each : wanted) {
      const std::size_t before = reinterpret_cast<std::uintptr_t>(each.bytes.data()) % page_size;
      std::byte* const start = each.bytes.data() - before;
      all.push_back({start, start + round_up(before + each.bytes.size(), page_size)});
    }
    std::ranges::sort(all, {}, &page_run::start);
    for (const page_run& next : all) {
      if (m_runs.empty() || m_runs.back().end < next.start) m_runs.push_back(next);
      m_runs.back().end = std::max(m_runs.back().end, next.end);
    }
  }

  /// Where memory is short, the fork goes ahead, and a child that touches the bytes is killed by SIGSEGV.
  void make_copies() try {
    mutex.lock();
    // A child's own children inherit its copies.
    if (is_cut_off() || wanted.empty()) return;
    find_runs();
    std::uint64_t room = common::available_host_memory().value_or(common::host_room{~std::uint64_t{}}).size / 2;
    for (page_run& run : m_runs) {
      if (run.size() > room) continue;
      void* copy =
          ::mmap(nullptr, run.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
      if (copy == MAP_FAILED) continue;
      run.copy = std::memcpy(copy, run.start, run.size());
      room -= run.size();
    }
  } catch (const std::exception& /*failure*/) {  // NOLINT(bugprone-empty-catch): as above.
  }

  void drop_copies() {
    for (const page_run& run : std::exchange(m_runs, {})) {
      if (run.copy != nullptr) ::munmap(run.copy, run.size());
    }
    mutex.unlock();
  }

  void place_copies() {
    for (const page_run& run : std::exchange(m_runs, {})) {
      if (run.copy != nullptr) ::mremap(run.copy, run.size(), run.size(), MREMAP_MAYMOVE | MREMAP_FIXED, run.start);
    }
    mutex.unlock();
  }

  std::vector<page_run> m_runs;
};

}  // namespace

copied_to_children::copied_to_children(std::span<std::byte> shown) : bytes{shown} {
  if (bytes.empty()) return;
  const std::lock_guard lock{fork_copier::get().mutex};
  fork_copier::get().wanted.push_back(*this);
}

copied_to_children::~copied_to_children() {
  if (bytes.empty()) return;
  const std::lock_guard lock{fork_copier::get().mutex};
  fork_copier::get().wanted.erase(fork_copier::get().wanted.iterator_to(*this));
}

}  // namespace clmux::detail
