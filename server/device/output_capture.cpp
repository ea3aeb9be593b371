#include "server/device/output_capture.hpp"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <mutex>
#include <thread>

#include "common/os/descriptor.hpp"

namespace clmux::server {
namespace {

/// What has come through the pipe. A file would be subject to `ulimit -f`.
struct captured_output {
  /// With the mutex held. False once nothing more can come.
  bool drain() {
    constexpr std::size_t limit = std::size_t{32} << 20;
    ssize_t size = 0;
    while ((size = TEMP_FAILURE_RETRY(::read(pipe.get(), piece.data(), piece.size()))) > 0)
      text.append(piece.data(), std::min(static_cast<std::size_t>(size), limit - text.size()));
    return size < 0 && errno == EAGAIN;
  }

  common::descriptor pipe;
  std::mutex mutex;
  std::array<char, 64 << 10> piece{};
  std::string text;
};

captured_output& captured() {
  static auto& state = *new captured_output;
  return state;
}

/// A kernel would otherwise wait for ever for room in the pipe.
void keep_draining() {
  ::pthread_setname_np(::pthread_self(), "printf");
  for (pollfd awaited{captured().pipe.get(), POLLIN};;) {
    ::poll(&awaited, 1, -1);
    const std::lock_guard lock{captured().mutex};
    if (!captured().drain()) return;
  }
}

}  // namespace

common::result<> capture_standard_output() try {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return common::fail_system("cannot capture kernels' output");
  captured().pipe.reset(ends[0]);
  const common::descriptor input{ends[1]};
  if (::fcntl(ends[0], F_SETFL, O_NONBLOCK) != 0 || ::dup2(input.get(), STDOUT_FILENO) < 0)
    return common::fail_system("cannot capture kernels' output");
  // Long texts of several threads can mix only while it is full.
  ::fcntl(ends[0], F_SETPIPE_SZ, 1 << 20);
  std::thread{keep_draining}.detach();
  return {};
} catch (const std::system_error& failure) {
  return common::fail(common::error_code::limit_exceeded,
                      "the worker cannot start a thread ({}): raise the daemon's `ulimit -u`", failure.what());
}

std::string take_standard_output() {
  std::fflush(stdout);
  const std::lock_guard lock{captured().mutex};
  captured().drain();
  return std::exchange(captured().text, {});
}

}  // namespace clmux::server
