#include "common/os/segment.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <mutex>

#include "common/base/text.hpp"
#include "common/os/host_room.hpp"
#include "common/os/shortage.hpp"
#include "common/os/standard_numbers.hpp"

namespace clmux::common {
namespace {

constexpr int size_seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;

/// What Boost.Interprocess needs of a thing to map.
struct mappable {
  int number;
  [[nodiscard]] boost::interprocess::mapping_handle_t get_mapping_handle() const { return {number, false}; }
};

/// Past this limit the kernel would not return an error, but send SIGXFSZ.
result<> check_file_limit(std::size_t size) {
  rlimit file_size{};
  if (::getrlimit(RLIMIT_FSIZE, &file_size) != 0 || size <= file_size.rlim_cur) return {};
  return fail(error_code::memory_allocation,
              "cannot share {} of memory, as this process's files are limited to {}: raise `ulimit -f`",
              size_text(size), size_text(file_size.rlim_cur));
}

/// An allocation past the host's free memory would invoke the OOM killer.
result<> check_host_room(std::size_t size) {
  // Finding out costs more than a small segment does.
  constexpr std::size_t large = std::size_t{16} << 20;
  if (const std::optional<host_room> room = size >= large ? available_host_memory() : std::nullopt;
      room && size > room->size) {
    return fail(error_code::memory_allocation,
                "cannot allocate {}, as {} has only {} free: use smaller buffers, or fewer", size_text(size),
                room->holder, size_text(room->size));
  }
  return {};
}

tl::unexpected<error> cannot_allocate(std::size_t size) {
  const std::string cause = std::generic_category().message(errno);
  return fail(error_code::memory_allocation, "cannot allocate {} of shared memory: {}", size_text(size), cause);
}

/// `fill` has its turn before the seals are set.
template <typename Fill>
result<descriptor> create_sealed(std::size_t size, int seals, Fill fill) {
  if (auto allowed = check_file_limit(size); !allowed) return pass_on(allowed);
  descriptor segment{above_standard_numbers([] { return ::memfd_create("clmux", MFD_CLOEXEC | MFD_ALLOW_SEALING); })};
  if (!segment) return fail_to_open("cannot create shared memory", error_code::memory_allocation);
  if (::ftruncate(segment.get(), static_cast<off_t>(size)) != 0) return cannot_allocate(size);
  if (const result<> filled = fill(segment); !filled) return pass_on(filled);
  if (::fcntl(segment.get(), F_ADD_SEALS, seals) != 0) return cannot_allocate(size);
  return segment;
}

result<descriptor> create_holding(std::string_view bytes, int seals) {
  return create_sealed(bytes.size(), seals, [&](const descriptor& segment) -> result<> {
    if (auto reserved = reserve_pages(segment, 0, bytes.size()); !reserved) return reserved;
    for (ssize_t written = 0; !bytes.empty(); bytes.remove_prefix(static_cast<std::size_t>(written))) {
      written = TEMP_FAILURE_RETRY(::write(segment.get(), bytes.data(), bytes.size()));
      if (written <= 0) return cannot_allocate(bytes.size());
    }
    return {};
  });
}

bool has_seals(const descriptor& segment, int wanted) {
  const int seals = ::fcntl(segment.get(), F_GET_SEALS);
  return seals >= 0 && (seals & wanted) == wanted;
}

tl::unexpected<error> not_sealed() {
  return fail(error_code::invalid, "a segment must be a memfd sealed with SHRINK, GROW and SEAL");
}

}  // namespace

result<descriptor> create_segment(std::size_t size) {
  return create_sealed(size, size_seals, [&](const descriptor& segment) { return reserve_pages(segment, 0, size); });
}

result<descriptor> create_sparse_segment(std::size_t size) {
  return create_sealed(size, size_seals, [](const descriptor& /*segment*/) { return result<>{}; });
}

result<> reserve_pages(const descriptor& segment, std::size_t offset, std::size_t size) {
  if (auto allowed = check_host_room(size); !allowed) return allowed;
  // In steps, since a signal undoes the whole of the call that it interrupts, and a profiler's timer always would.
  constexpr std::size_t step = std::size_t{1} << 20;
  for (std::size_t done = 0; done < size; done += step) {
    const auto length = static_cast<off_t>(std::min(step, size - done));
    if (TEMP_FAILURE_RETRY(::fallocate(segment.get(), 0, static_cast<off_t>(offset + done), length)) != 0)
      return cannot_allocate(size);
  }
  return {};
}

void discard_pages(const descriptor& segment, std::size_t offset, std::size_t size) {
  // A failure only leaves the pages where they were.
  ::fallocate(segment.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset),
              static_cast<off_t>(size));
}

result<descriptor> segment_holding(std::string_view bytes) { return create_holding(bytes, size_seals); }

result<descriptor> frozen_segment_holding(std::string_view bytes) {
  return create_holding(bytes, size_seals | F_SEAL_WRITE);
}

result<mapping> mapping::open(const descriptor& segment) {
  if (has_seals(segment, size_seals)) return map(segment, boost::interprocess::read_write);
  return not_sealed();
}

result<mapping> mapping::open_at(const descriptor& segment, std::uintptr_t address, std::size_t gap) {
  struct stat file {};
  if (!has_seals(segment, size_seals) || ::fstat(segment.get(), &file) != 0) return not_sealed();
  const auto size = static_cast<std::size_t>(file.st_size);
  auto* const start = reinterpret_cast<std::byte*>(address);
  // Another thread must not take the gap between the trial and the mapping.
  static auto& mutex = *new std::mutex;
  const std::lock_guard lock{mutex};
  // Only a hint, since sanitizers do not know MAP_FIXED_NOREPLACE.
  void* trial = ::mmap(start - gap, size + 2 * gap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (trial == MAP_FAILED) return out_of_address_space("cannot map shared memory");
  ::munmap(trial, size + 2 * gap);
  if (trial == start - gap) return map(segment, boost::interprocess::read_write, start);
  return fail(error_code::memory_allocation, "the {} of addresses from {:#x} are taken", size_text(size), address);
}

result<mapping> mapping::open_frozen(const descriptor& segment) {
  // Before Linux 6.7 such a file cannot be mapped shared. A private mapping that is never written has the same pages.
  if (has_seals(segment, size_seals | F_SEAL_WRITE)) return map(segment, boost::interprocess::read_private);
  return fail(error_code::invalid, "what is published must be a memfd sealed with SHRINK, GROW, WRITE and SEAL");
}

result<mapping> mapping::map(const descriptor& segment, boost::interprocess::mode_t mode, void* address) {
  try {
    boost::interprocess::mapped_region region{mappable{segment.get()}, mode, 0, 0, address};
    if (!has_address_space(0)) return out_of_address_space("cannot map shared memory");
    if (mode == boost::interprocess::read_write) ::madvise(region.get_address(), region.get_size(), MADV_DONTFORK);
    return mapping{std::move(region)};
  } catch (const boost::interprocess::interprocess_exception& failure) {
    if (failure.get_native_error() == ENOMEM) return out_of_address_space("cannot map shared memory");
    return fail(error_code::memory_allocation, "cannot map a segment: {}", failure.what());
  }
}

}  // namespace clmux::common
