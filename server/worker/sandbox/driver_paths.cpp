#include "server/worker/sandbox/driver_paths.hpp"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>
#include <sstream>

#include "common/os/icd_files.hpp"

namespace clmux::server {
namespace {

namespace fs = std::filesystem;
using paths = std::vector<fs::path>;

paths matching(std::initializer_list<const char*> patterns) {
  paths found;
  for (const char* pattern : patterns) {
    glob_t matches{};
    if (::glob(pattern, 0, nullptr, &matches) == 0)
      found.insert(found.end(), matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
    ::globfree(&matches);
  }
  return found;
}

/// Relative entries are left out: the loader finds those in directories that are granted anyway, or not at all.
paths absolute_entries(std::istream&& list, char separator) {
  paths found;
  for (std::string entry; std::getline(list, entry, separator);) {
    if (entry.starts_with('/')) found.emplace_back(entry.erase(entry.find_last_not_of(" \t\r") + 1));
  }
  return found;
}

paths named_by(const char* variable) {
  const char* list = std::getenv(variable);
  return absolute_entries(std::istringstream{list != nullptr ? list : ""}, ':');
}

paths named_in(const fs::path& file) { return absolute_entries(std::ifstream{file}, '\n'); }

class installations {
 public:
  explicit installations(const paths& guarded) : m_guarded{&guarded} {}

  void add(const fs::path& path) {
    std::error_code missing;
    const fs::path real = fs::canonical(path, missing);
    if (missing || m_found.contains(real)) return;
    if (std::ranges::none_of(*m_guarded, [&](const fs::path& each) { return holds(real, each); })) m_found.insert(real);
  }

  /// A library or program, what lies beside it, and the code of the prefix that it was installed into.
  void add_with_prefix(const fs::path& file) {
    std::error_code missing;
    const fs::path real = fs::canonical(file, missing);
    if (missing) return;
    add(real);
    add(real.parent_path());
    for (const fs::path& directory : {real.parent_path(), real.parent_path().parent_path()}) {
      if (const fs::path name = directory.filename(); name != "lib" && name != "lib64" && name != "bin") continue;
      // Not the whole prefix: in one such as ~/.local, the rest is private.
      for (const char* part : {"bin", "lib", "lib64", "libexec", "share/pocl"}) add(directory.parent_path() / part);
    }
  }

  /// The loader takes a directory of .icd files, one such file, or a driver's library.
  void add_vendors(const fs::path& path) {
    std::error_code ignored;
    if (!fs::is_directory(path, ignored) && path.extension() != ".icd") return add_with_prefix(path);
    add(path);
    for (const auto& [file, library] : common::icd_files(path)) {
      add(file);
      if (library.starts_with('/')) add_with_prefix(library);
    }
  }

  [[nodiscard]] paths all() const { return {m_found.begin(), m_found.end()}; }

 private:
  const paths* m_guarded;
  std::set<fs::path> m_found;
};

}  // namespace

path_grants system_paths() {
  return {.read = {"/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/localtime", "/etc/OpenCL",
                   "/dev/random", "/dev/urandom", "/proc/cpuinfo", "/proc/meminfo", "/proc/self", "/proc/self/exe",
                   "/sys/devices/system/cpu", "/sys/devices/system/node", "/sys/kernel/mm"},
          .write = {"/dev/null", "/dev/zero"},
          // Mesa's and Intel's drivers look for their devices there.
          .list = {"/dev/dri"}};
}

path_grants hardware_paths() {
  // NVIDIA's driver does not start unless it can name its threads, through /proc/self/task.
  return {.read = {"/proc/devices", "/proc/driver", "/proc/modules", "/proc/sys/vm", "/sys/bus", "/sys/class",
                   "/sys/dev", "/sys/devices", "/sys/module"},
          .write = matching({"/proc/self/task", "/dev/nvidia*", "/dev/dri/renderD*", "/dev/kfd", "/dev/dxg",
                             "/dev/acl*", "/dev/dfl-port.*", "/dev/intel-fpga-port.*"})};
}

paths installed_driver_paths(const paths& guarded) {
  installations found{guarded};
  found.add_vendors("/etc/OpenCL/vendors");
  for (const char* variable : {"OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"}) {
    for (const fs::path& path : named_by(variable)) found.add_vendors(path);
  }
  for (const char* variable : {"OCL_ICD_FILENAMES", "OPENCL_LAYERS", "LD_PRELOAD"}) {
    for (const fs::path& library : named_by(variable)) found.add_with_prefix(library);
  }
  for (const char* variable : {"LD_LIBRARY_PATH", "INTELFPGAOCLSDKROOT", "AOCL_BOARD_PACKAGE_ROOT"}) {
    for (const fs::path& directory : named_by(variable)) found.add(directory);
  }
  for (const fs::path& file : matching({"/etc/ld.so.conf", "/etc/ld.so.conf.d/*.conf"})) {
    for (const fs::path& directory : named_in(file)) found.add(directory);
  }
  // PoCL links each kernel with the first that it finds.
  for (const fs::path& directory : named_by("PATH")) {
    if (::access((directory / "ld").c_str(), X_OK) != 0) continue;
    found.add_with_prefix(directory / "ld");
    break;
  }
  return found.all();
}

paths control_group_paths() {
  paths found;
  std::ifstream groups{"/proc/self/cgroup"};
  std::string number;
  std::string controllers;
  std::string own;
  while (std::getline(groups, number, ':') && std::getline(groups, controllers, ':') && std::getline(groups, own)) {
    // In a container, its own group may be mounted as the root.
    for (const std::string& group : {own, std::string{}}) {
      // Drivers size their thread pools by these. The last five are cgroup v1's.
      for (const char* name : {"cgroup.controllers", "cpu.max", "cpuset.cpus.effective", "cpuset.mems.effective",
                               "memory.current", "memory.max", "cpu.cfs_period_us", "cpu.cfs_quota_us", "cpuset.cpus",
                               "cpuset.mems", "memory.limit_in_bytes"})
        found.emplace_back(fmt::format("/sys/fs/cgroup/{}{}/{}", controllers, group, name));
    }
  }
  return found;
}

bool holds(const fs::path& outer, const fs::path& inner) {
  std::error_code ignored;
  const fs::path way = fs::relative(inner, outer, ignored);
  return !way.empty() && *way.begin() != "..";
}

}  // namespace clmux::server
