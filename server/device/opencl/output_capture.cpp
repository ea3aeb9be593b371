#include "server/device/opencl/output_capture.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "common/os/descriptor.hpp"

namespace clmux::server {

common::result<> capture_standard_output() {
  const common::descriptor file{::memfd_create("clmux-printf", MFD_CLOEXEC)};
  if (!file || ::fcntl(file.get(), F_SETFL, O_APPEND) != 0 || ::dup2(file.get(), STDOUT_FILENO) < 0) {
    return common::fail_system("cannot capture kernels' output");
  }
  return {};
}

std::string take_standard_output() {
  constexpr std::size_t limit = std::size_t{32} << 20;
  static off_t taken = 0;
  std::fflush(stdout);
  struct stat file {};
  if (::fstat(STDOUT_FILENO, &file) != 0 || file.st_size <= taken) return {};
  std::string text(std::min(static_cast<std::size_t>(file.st_size - taken), limit), '\0');
  text.resize(static_cast<std::size_t>(std::max<ssize_t>(0, ::pread(STDOUT_FILENO, text.data(), text.size(), taken))));
  // Another kernel may be appending, so the file keeps its length and only gives its pages back.
  taken = file.st_size;
  ::fallocate(STDOUT_FILENO, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, taken);
  return text;
}

}  // namespace clmux::server
