// Preloaded into a process, this counts its calls of `operator new` in the file `$ALLOCATION_COUNTS/PID`. All of
// clmux's allocations come that way. The drivers' do not, as they use malloc.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <new>

namespace {

std::atomic<std::uint64_t>* count = nullptr;

[[gnu::constructor]] void open_count() {
  std::array<char, 4096> path{};
  std::snprintf(path.data(), path.size(), "%s/%d", std::getenv("ALLOCATION_COUNTS"), ::getpid());
  const int file = ::open(path.data(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (file >= 0 && ::ftruncate(file, sizeof *count) == 0) {
    void* mapped = ::mmap(nullptr, sizeof *count, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped != MAP_FAILED) count = static_cast<std::atomic<std::uint64_t>*>(mapped);
  }
  ::close(file);
}

}  // namespace

[[gnu::visibility("default")]] void* operator new(std::size_t size) {
  if (count != nullptr) ++*count;
  if (void* block = std::malloc(size == 0 ? 1 : size)) return block;
  throw std::bad_alloc{};
}
[[gnu::visibility("default")]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::visibility("default")]] void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
