#include "tests/integration/host/thread_limit.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <cerrno>

namespace {
std::atomic<int> threads_left = 1'000'000;
}

void clmux::test::allow_threads(int count) { threads_left = count; }

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int pthread_create(pthread_t* made, const pthread_attr_t* attributes,
                                                             void* (*work)(void*), void* argument) noexcept {
  if (--threads_left < 0) return EAGAIN;
  return reinterpret_cast<decltype(&pthread_create)>(::dlsym(RTLD_NEXT, "pthread_create"))(made, attributes, work,
                                                                                           argument);
}
