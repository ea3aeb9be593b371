#include "server/worker/sandbox/confinement.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/os/descriptor.hpp"
#include "server/shared/cache_root.hpp"
#include "server/worker/sandbox/driver_paths.hpp"
#include "server/worker/sandbox/system_call_filter.hpp"

namespace clmux::server {
namespace {

namespace fs = std::filesystem;
using common::result;
using paths = std::vector<fs::path>;

/// With `no_new_privs`, not even root gets its capabilities back by running a program.
result<> give_up_privileges() {
  __user_cap_header_struct self{.version = _LINUX_CAPABILITY_VERSION_3};
  const std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> none{};
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && ::syscall(SYS_capset, &self, none.data()) == 0) return {};
  return common::fail_system("cannot give up the worker's privileges");
}

/// The daemon's may be its owner's terminal.
result<> close_standard_input() {
  const common::descriptor nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
  if (nothing && ::dup2(nothing.get(), STDIN_FILENO) >= 0) return {};
  return common::fail_system("cannot open /dev/null");
}

template <typename Range>
void append(paths& list, const Range& more) {
  list.insert(list.end(), more.begin(), more.end());
}

path_grants choose_grants(const internal::Start& settings, const paths& guarded) {
  path_grants grants = system_paths();
  // A CPU's kernels are native code, and must not open a device that their user could not.
  if (settings.device().type() != v1::DEVICE_TYPE_CPU) {
    const path_grants hardware = hardware_paths();
    append(grants.read, hardware.read);
    append(grants.write, hardware.write);
  }
  if (!settings.device().node().empty()) grants.write.emplace_back(settings.device().node());
  append(grants.read, installed_driver_paths(guarded));
  append(grants.read, settings.confine().read_paths());
  append(grants.write, settings.confine().write_paths());
  return grants;
}

void warn_if_exposed(const paths& own_directories, const path_grants& grants) {
  for (const fs::path& own : own_directories) {
    for (const paths* list : {&grants.read, &grants.write}) {
      for (const fs::path& granted : *list) {
        if (!holds(granted, own.parent_path())) continue;
        spdlog::warn("workers may read {}, and so each other's files in {}: move those, or narrow `[confinement]`",
                     common::printable(granted.native()), common::printable(own.parent_path().native()));
      }
    }
  }
}

std::string describe(const path_grants& grants) {
  utsname system{};
  ::uname(&system);
  const char* programs = std::getenv("PATH");
  std::string text = fmt::format("Linux {}\nPATH={}\n", system.release, programs != nullptr ? programs : "");
  for (const fs::path& path : grants.read) text += "read " + path.native() + '\n';
  for (const fs::path& path : grants.write) text += "write " + path.native() + '\n';
  return text;
}

}  // namespace

result<confinement> confinement::plan(const internal::Start& settings) {
  confinement made;
  made.m_off = settings.confine().off();
  // First, so that the cache is one that the worker can still use afterwards.
  if (!made.m_off) {
    if (const result<> done = give_up_privileges().and_then(close_standard_input); !done) return common::pass_on(done);
  }

  paths guarded{"/dev", "/etc", "/home", "/proc", "/run", "/tmp", "/var/tmp"};
  if (const char* home = std::getenv("HOME")) guarded.emplace_back(home);

  const fs::path scratch = settings.scratch_directory();
  const driver_cache& cache = made.m_cache = prepare_driver_cache(
      settings.has_uid() ? cache_folder_of(settings.uid()) : fmt::format("device-{}", settings.device().index()),
      scratch);
  if (settings.trial()) {
    for (const std::string& problem : cache.problems) spdlog::warn("{}", problem);
  }
  if (made.m_off) return made;

  paths own = cache.directories;
  own.push_back(scratch);
  for (const fs::path& directory : own) guarded.push_back(directory.parent_path());
  made.m_grants = choose_grants(settings, guarded);
  std::erase_if(made.m_grants.read, [&](const fs::path& path) { return holds(scratch, path); });
  if (settings.trial()) warn_if_exposed(own, made.m_grants);

  // The rest differs from one daemon to the next, and makes no difference to a driver.
  made.m_fingerprint = describe(made.m_grants);
  append(made.m_grants.read, control_group_paths());
  append(made.m_grants.write, own);
  return made;
}

result<v1::Confinement> confinement::enter() const {
  v1::Confinement achieved;
  if (m_off) return achieved;
  const result<bool> landlock = restrict_paths(m_grants);
  if (!landlock) return common::pass_on(landlock);
  const result<bool> seccomp = restrict_system_calls();
  if (!seccomp) return common::pass_on(seccomp);
  if (::prctl(PR_SET_DUMPABLE, 0) != 0) return common::fail_system("cannot hide the worker's memory");
  achieved.set_landlock(*landlock);
  achieved.set_seccomp(*seccomp);
  return achieved;
}

}  // namespace clmux::server
