#include "common/os/shortage.hpp"

#include <sys/mman.h>
#include <sys/resource.h>

#include "common/base/text.hpp"

namespace clmux::common {
namespace {

rlim_t soft_limit(int resource) {
  rlimit limit{};
  return ::getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

}  // namespace

tl::unexpected<error> out_of_descriptors(std::string_view action) {
  return tl::unexpected{error{error_code::limit_exceeded,
                              fmt::format("{}, as this process may have only {} open files: raise `ulimit -n`", action,
                                          soft_limit(RLIMIT_NOFILE)),
                              condition::no_descriptors}};
}

tl::unexpected<error> fail_to_open(const char* action, error_code code) {
  return errno == EMFILE ? out_of_descriptors(action) : fail_system(action, code);
}

tl::unexpected<error> out_of_tasks(std::string_view action) {
  return fail(error_code::limit_exceeded,
              "{}, as this user or job has reached its limit on threads and processes: raise `ulimit -u`, or the "
              "cgroup's `pids.max`",
              action);
}

bool has_address_space(std::size_t size) {
  if (soft_limit(RLIMIT_AS) == RLIM_INFINITY) return true;
  size += std::size_t{4} << 20;
  void* trial = ::mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return trial != MAP_FAILED && ::munmap(trial, size) == 0;
}

tl::unexpected<error> out_of_address_space(std::string_view action, error_code code) {
  const rlim_t limit = soft_limit(RLIMIT_AS);
  if (limit == RLIM_INFINITY)
    return fail(code,
                "{}, as this process is out of addresses or of mappings: use fewer or smaller buffers, or raise "
                "`vm.max_map_count`",
                action);
  return fail(code, "{}, as this process may have only {} of address space: raise `ulimit -v`", action,
              size_text(limit));
}

std::string cure_for_low_limits() {
  std::string cure;
  const auto note = [&](int resource, char option, rlim_t ample, rlim_t unit) {
    if (const rlim_t limit = soft_limit(resource); limit < ample)
      cure += fmt::format("{} `ulimit -{}` from {}", cure.empty() ? "raise" : " and", option, limit / unit);
  };
  note(RLIMIT_NPROC, 'u', 1024, 1);
  // A GPU's driver reserves addresses by the hundred gigabytes.
  note(RLIMIT_AS, 'v', RLIM_INFINITY, 1024);
  note(RLIMIT_NOFILE, 'n', 256, 1);
  return cure;
}

}  // namespace clmux::common
