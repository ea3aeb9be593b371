#include "server/supervisor/accept/descriptor_budget.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

namespace clmux::supervisor {
namespace {

/// Read each time, since an operator can raise it with prlimit.
std::size_t capacity() { return static_cast<std::size_t>(::sysconf(_SC_OPEN_MAX)); }

std::size_t reserve() { return std::min<std::size_t>(capacity() / 4, 4096); }

std::size_t line_of(claim kind) {
  switch (kind) {
    case claim::anonymous: return capacity() / 4;
    case claim::slab: return capacity() / 2;
    case claim::newcomer: return capacity() - reserve();
    case claim::returning_client: return capacity() - reserve() / 2;
    case claim::administration: return capacity() - reserve() / 4;
  }
  return 0;
}

}  // namespace

bool may_keep(const common::descriptor& held, claim kind) {
  return held && static_cast<std::size_t>(held.get()) < line_of(kind);
}

common::descriptor above_line(const common::descriptor& held, claim kind) {
  return common::descriptor{::fcntl(held.get(), F_DUPFD_CLOEXEC, static_cast<int>(line_of(kind)))};
}

bool may_open(std::size_t count, claim kind) {
  std::vector<common::descriptor> probes(count);
  for (common::descriptor& probe : probes) probe.reset(::fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0));
  return probes.empty() || may_keep(probes.back(), kind);
}

std::size_t idle_connections_per_user() { return std::clamp<std::size_t>(capacity() / 8, 1, 4096); }
std::size_t administrative_connections_per_user() { return std::clamp<std::size_t>(capacity() / 32, 1, 64); }
std::size_t idle_connections_in_reserve() { return std::max<std::size_t>(reserve() / 8, 1); }

common::error descriptor_shortage() {
  return {common::error_code::limit_exceeded,
          fmt::format("the clmux daemon is near its limit of {} open files: try again, or have that limit raised "
                      "(`ulimit -n`, or `LimitNOFILE` in its unit)",
                      capacity())};
}

}  // namespace clmux::supervisor
