#include "client/session/fork_guard.hpp"

#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>

namespace clmux::detail {
namespace {

/// The program may have closed it, so a number is closed only if it still names the same file.
struct guarded_file {
  int descriptor;
  dev_t device = 0;
  ino_t inode = 0;

  explicit guarded_file(int number) : descriptor{number} {
    if (struct stat file{}; ::fstat(number, &file) == 0) {
      device = file.st_dev;
      inode = file.st_ino;
    }
  }
  bool operator==(const guarded_file&) const = default;
};

struct registry {
  std::mutex mutex;
  std::map<const closed_in_children*, guarded_file> files;
};

/// Never destroyed: objects in statics outlive any destructor of ours.
registry& guarded() {
  static auto& instance = *new registry;
  return instance;
}

std::atomic<bool> cut_off = false;

void enter_child() {
  cut_off = true;
  for (const auto& [owner, file] : guarded().files) {
    if (guarded_file{file.descriptor} == file) ::close(file.descriptor);
  }
  guarded().files.clear();
  guarded().mutex.unlock();
}

}  // namespace

void note_first_use() {
  [[maybe_unused]] static const int once =
      ::pthread_atfork([] { guarded().mutex.lock(); }, [] { guarded().mutex.unlock(); }, enter_child);
}

bool is_cut_off() { return cut_off.load(std::memory_order_relaxed); }

closed_in_children::closed_in_children(int descriptor) {
  note_first_use();
  const std::lock_guard lock{guarded().mutex};
  guarded().files.emplace(this, descriptor);
}

closed_in_children::~closed_in_children() {
  const std::lock_guard lock{guarded().mutex};
  guarded().files.erase(this);
}

}  // namespace clmux::detail
