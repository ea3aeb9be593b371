#pragma once

// A fake of CUDA's calls for memory. An allocation is a memfd, and the device's addresses are this process's.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "server/device/cuda/context.hpp"

namespace clmux::test::fake_cuda {

// NOLINTBEGIN(performance-no-int-to-ptr): the fake's addresses are the host's.
inline server::cuda::context open_fake_memory(bool breaks_import) {
  using namespace server::cuda;
  static constexpr auto done = [](bool succeeded) { return succeeded ? status::success : status::out_of_memory; };
  static constexpr auto as_handle = [](allocation_handle* handle, int file) {
    *handle = static_cast<allocation_handle>(file);
    return done(file >= 0);
  };
  static constexpr auto without_memory = [](address start, std::size_t size, int flags) {
    return ::mmap(reinterpret_cast<void*>(start), size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags,
                  -1, 0);
  };
  const auto ignore = [](auto... /*arguments*/) { return status::success; };

  api calls{};
  calls.init = ignore;
  calls.error_name = ignore;
  calls.device_get = ignore;
  calls.device_uuid = ignore;
  calls.context_retain = ignore;
  calls.context_set = ignore;
  calls.priority_range = ignore;
  calls.stream_create = ignore;
  calls.stream_synchronize = ignore;
  calls.memory_allow = ignore;
  calls.device_count = [](int* count) { return done((*count = 1) != 0); };
  calls.memory_granularity = [](std::size_t* size, auto...) { return done((*size = std::size_t{2} << 20) != 0); };
  calls.address_reserve = [](address* start, std::size_t size, std::size_t, address wanted, auto) {
    void* given = without_memory(wanted, size, 0);
    *start = reinterpret_cast<address>(given);
    return done(given != MAP_FAILED);
  };
  calls.address_free = [](address start, std::size_t size) {
    return done(::munmap(reinterpret_cast<void*>(start), size) == 0);
  };
  calls.memory_create = [](allocation_handle* handle, std::size_t size, auto...) {
    const int file = ::memfd_create("fake-slab", MFD_CLOEXEC);
    // As another session might have left it.
    return as_handle(handle,
                     ::ftruncate(file, static_cast<off_t>(size)) == 0 && ::write(file, "old", 3) == 3 ? file : -1);
  };
  calls.memory_map = [](address start, std::size_t size, std::size_t, allocation_handle handle, auto) {
    return done(::mmap(reinterpret_cast<void*>(start), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                       static_cast<int>(handle), 0) != MAP_FAILED);
  };
  calls.memory_unmap = [](address start, std::size_t size) {
    return done(without_memory(start, size, MAP_FIXED) != MAP_FAILED);
  };
  calls.memory_release = [](allocation_handle handle) { return done(::close(static_cast<int>(handle)) == 0); };
  calls.memory_set = [](address start, unsigned char value, std::size_t size, stream_handle) {
    return done(value == 0 && ::madvise(reinterpret_cast<void*>(start), size, MADV_REMOVE) == 0);
  };
  calls.memory_export = [](void* file, allocation_handle handle, auto...) {
    return done((*static_cast<int*>(file) = ::fcntl(static_cast<int>(handle), F_DUPFD_CLOEXEC, 0)) >= 0);
  };
  calls.memory_import = [](allocation_handle* handle, std::intptr_t file, int) {
    return as_handle(handle, ::fcntl(static_cast<int>(file), F_DUPFD_CLOEXEC, 0));
  };
  if (breaks_import) calls.memory_import = [](auto...) { return status::invalid_value; };
  return context::open(calls, std::string(32, '0')).value();
}
// NOLINTEND(performance-no-int-to-ptr)

}  // namespace clmux::test::fake_cuda
