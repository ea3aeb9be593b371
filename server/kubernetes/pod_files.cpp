#include "server/kubernetes/pod_files.hpp"

#include <algorithm>

#include "common/base/text.hpp"
#include "common/os/program_path.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::kubernetes {
namespace {

namespace fs = std::filesystem;
using common::result;

constexpr const char* icd_name = "libclmux-icd.so";
constexpr const char* libraries_in_pod = "/opt/clmux";

fs::path link_of(const settings& chosen, const std::string& share) { return chosen.directory / "shares" / share; }

/// `make` creates the file that it is given, which then takes the place of `path` in one step.
template <typename Make>
void replace_file(const fs::path& path, Make make) {
  const fs::path draft = path.native() + ".new";
  fs::remove(draft);
  make(draft);
  fs::rename(draft, path);
}

tl::unexpected<common::error> file_failure(const fs::filesystem_error& failure) {
  return common::fail(common::error_code::runtime, "{}: check the installation, and give --dir a writable directory",
                      common::printable(failure.what()));
}

}  // namespace

result<> prepare_pod_files(const settings& chosen) try {
  const fs::path source = common::beside_this_program(CLMUX_LIBRARY_PATH);
  const fs::path libraries = chosen.directory / "lib";
  constexpr auto open_to_all = static_cast<fs::perms>(0755);
  fs::create_directories(chosen.directory / "shares");
  fs::create_directories(libraries);
  fs::permissions(libraries, open_to_all);
  std::vector<std::string> names{CLMUX_LIBRARY, icd_name};
  // Stock images lack it, so the plugin's image has it beside the library, which is told to look there.
  if (const char* http2 = "libnghttp2.so.14"; exists(source / http2)) names.emplace_back(http2);
  for (const std::string& name : names) {
    replace_file(libraries / name, [&](const fs::path& draft) {
      fs::copy_file(source / name, draft);
      fs::permissions(draft, open_to_all);
    });
  }
  return {};
} catch (const fs::filesystem_error& failure) {
  return file_failure(failure);
}

v1beta1::AllocateResponse::Container container_setup(const settings& chosen, const std::string& share) {
  v1beta1::AllocateResponse::Container setup;
  const auto mount = [&](const fs::path& on_node, const char* in_pod) {
    v1beta1::Mount& added = *setup.add_mounts();
    added.set_host_path(on_node);
    added.set_container_path(in_pod);
    added.set_read_only(true);
  };
  mount(link_of(chosen, share), common::system_directory);
  mount(chosen.directory / "lib", libraries_in_pod);
  auto& variables = *setup.mutable_envs();
  variables["CLMUX_DIR"] = common::system_directory;
  // As `clmuxctl run --opencl` sets them.
  for (const char* name : {"OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"})
    variables[name] = fs::path{libraries_in_pod} / icd_name;
  variables["SYCL_DEVICE_ALLOWLIST"] = common::sycl_device_allowlist;
  return setup;
}

result<> link_share(const settings& chosen, const std::string& share, const std::string& grant_directory) try {
  replace_file(link_of(chosen, share), [&](const fs::path& draft) { fs::create_symlink(grant_directory, draft); });
  return {};
} catch (const fs::filesystem_error& failure) {
  return file_failure(failure);
}

result<> unlink_shares(const settings& chosen, const std::set<std::string>& shares) try {
  for (const std::string& share : shares) fs::remove(link_of(chosen, share));
  return {};
} catch (const fs::filesystem_error& failure) {
  return file_failure(failure);
}

bool are_linked(const settings& chosen, const std::set<std::string>& shares, const std::string& grant_directory) {
  std::error_code absent;
  return std::ranges::any_of(shares, [&](const std::string& share) {
    return fs::read_symlink(link_of(chosen, share), absent) == grant_directory;
  });
}

}  // namespace clmux::kubernetes
