#include "server/device/opencl/include_tree.hpp"

#include <fstream>

#include <boost/algorithm/string/replace.hpp>
#include <boost/container_hash/hash.hpp>

#include "common/base/text.hpp"

namespace clmux::server {
namespace {

namespace fs = std::filesystem;

fs::path inside(const std::string& path) {
  if (!path.starts_with('/') || path.find('\0') != std::string::npos)
    throw std::invalid_argument{path + " is not an absolute path"};
  return "root" / fs::path{path}.lexically_normal().relative_path();
}

}  // namespace

/// Named by its contents: drivers' disk caches go by source and options, and NVIDIA's ignores what is included.
include_tree::include_tree(const v1::BuildRequest& request) : m_request{&request} {
  if (request.files().empty()) return;
  std::size_t digest = 0;
  for (const auto& file : request.files()) {
    boost::hash_combine(digest, std::hash<std::string>{}(file.path()));
    boost::hash_combine(digest, std::hash<std::string>{}(file.text()));
  }
  for (const auto& directory : request.include_directories()) boost::hash_combine(digest, directory);
  static std::mutex one_tree_at_a_time;
  m_lock = std::unique_lock{one_tree_at_a_time};
  m_root = fmt::format("include-{:016x}", digest);
}

include_tree::~include_tree() {
  std::error_code ignored;
  if (!m_root.empty()) fs::remove_all(m_root, ignored);
}

/// Links keep the client's spaces and quotes out of the options.
common::result<std::string> include_tree::unpack() try {
  std::string options;
  if (m_root.empty()) return options;
  for (const auto& file : m_request->files()) {
    const fs::path path = m_root / inside(file.path());
    fs::create_directories(path.parent_path());
    std::ofstream stream{path, std::ios::binary};
    stream.exceptions(std::ios::failbit | std::ios::badbit);
    stream << file.text() << std::flush;
  }
  for (int index = 0; index < m_request->include_directories_size(); ++index) {
    const fs::path directory = inside(m_request->include_directories(index));
    fs::create_directories(m_root / directory);
    fs::create_directory_symlink(directory, link(index));
    options += " -I " + link(index);
  }
  return options;
} catch (const std::exception& failure) {
  return common::fail(common::error_code::build, "cannot unpack the included files: {}",
                      common::printable(failure.what()));
}

void include_tree::restore_paths(std::string& log) const {
  for (int index = 0; !m_root.empty() && index < m_request->include_directories_size(); ++index) {
    boost::replace_all(log, link(index) + "/", (fs::path{m_request->include_directories(index)} / "").string());
  }
}

std::string include_tree::link(int index) const { return fmt::format("{}/{}", m_root.string(), index); }

}  // namespace clmux::server
