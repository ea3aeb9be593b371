#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include <fmt/core.h>

namespace clmux::server {

/// Whether systemd has connected the standard error to the journal.
inline bool logs_to_journal() {
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat state {};
  return stream != nullptr && ::fstat(STDERR_FILENO, &state) == 0 &&
         fmt::format("{}:{}", state.st_dev, state.st_ino) == stream;
}

}  // namespace clmux::server
