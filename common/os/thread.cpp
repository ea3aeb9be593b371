#include "common/os/thread.hpp"

#include <pthread.h>

#include <csignal>
#include <memory>

#include "common/base/text.hpp"
#include "common/os/shortage.hpp"

namespace clmux::common {
namespace {

std::size_t default_stack_size() {
  pthread_attr_t defaults{};
  std::size_t size = 0;
  ::pthread_attr_init(&defaults);
  ::pthread_attr_getstacksize(&defaults, &size);
  ::pthread_attr_destroy(&defaults);
  return size;
}

/// A new thread inherits the mask of the one that starts it.
class signals_blocked {
 public:
  signals_blocked() {
    sigset_t blocked{};
    ::sigfillset(&blocked);
    // These are for the thread that causes them, or that a profiler is sampling.
    for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPROF, SIGVTALRM})
      ::sigdelset(&blocked, number);
    ::pthread_sigmask(SIG_BLOCK, &blocked, &m_before);
  }
  signals_blocked(const signals_blocked&) = delete;
  signals_blocked& operator=(const signals_blocked&) = delete;
  ~signals_blocked() { ::pthread_sigmask(SIG_SETMASK, &m_before, nullptr); }

 private:
  sigset_t m_before{};
};

}  // namespace

result<> start_thread(const char* name, std::function<void()> work) {
  // The system gives one error for a lack of threads and for a lack of room for the stack.
  if (const std::size_t stack = default_stack_size(); !has_address_space(stack)) {
    return out_of_address_space(
        fmt::format("cannot start a thread, whose stack takes {} (`ulimit -s`)", size_text(stack)),
        error_code::limit_exceeded);
  }
  // Not `std::thread`: what the C++ library throws aborts a C program that has AddressSanitizer.
  auto task = std::make_unique<std::function<void()>>([name, work = std::move(work)] {
    ::pthread_setname_np(::pthread_self(), name);
    work();
  });
  const auto enter = [](void* given) -> void* {
    const decltype(task) own{static_cast<std::function<void()>*>(given)};
    (*own)();
    return nullptr;
  };
  const signals_blocked meanwhile;
  pthread_t thread{};
  if (::pthread_create(&thread, nullptr, enter, task.get()) != 0) return out_of_tasks("cannot start a thread");
  std::ignore = task.release();
  ::pthread_detach(thread);
  return {};
}

}  // namespace clmux::common
