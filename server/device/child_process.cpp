#include "server/device/child_process.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <climits>
#include <csignal>
#include <cstring>

#include "common/os/descriptor.hpp"

namespace clmux::server {

using common::descriptor;
using common::error_code;
using common::result;

result<> in_child_process(const std::function<result<>()>& work) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return common::fail_system("cannot create a pipe");
  const descriptor from_child{ends[0]};
  const descriptor to_parent{ends[1]};
  const pid_t child = ::fork();
  if (child < 0) return common::fail_system("cannot start a process");
  if (child == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    const result<> done = work();
    if (done) std::_Exit(EXIT_SUCCESS);
    [[maybe_unused]] const auto sent = ::write(to_parent.get(), done.error().message.data(),
                                               std::min<std::size_t>(done.error().message.size(), PIPE_BUF));
    std::_Exit(EXIT_FAILURE);
  }

  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) < 0) return common::fail_system("cannot wait for it");
  if (status == 0) return {};
  std::array<char, PIPE_BUF> text{};
  if (::read(from_child.get(), text.data(), text.size() - 1) > 0)
    return common::fail(error_code::runtime, "{}", text.data());
  const std::string ending = WIFSIGNALED(status) ? ::strsignal(WTERMSIG(status)) : "exited";
  return common::fail(error_code::runtime, "the driver ended its process ({}), and may say why in the daemon's log",
                      ending);
}

}  // namespace clmux::server
