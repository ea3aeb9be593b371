#pragma once

#include <filesystem>
#include <mutex>
#include <string>

#include "clmux/v1/objects.pb.h"
#include "common/base/result.hpp"

namespace clmux::server {

/// A copy of the files that a client sent, below the working directory, for as long as one compilation takes.
class include_tree {
 public:
  explicit include_tree(const v1::BuildRequest& request);
  include_tree(const include_tree&) = delete;
  include_tree& operator=(const include_tree&) = delete;
  ~include_tree();

  /// Returns the options that make the compiler search it.
  common::result<std::string> unpack();
  /// Makes a log name the client's files, and not their copies.
  void restore_paths(std::string& log) const;

 private:
  [[nodiscard]] std::string link(int index) const;

  const v1::BuildRequest* m_request;
  std::unique_lock<std::mutex> m_lock;
  std::filesystem::path m_root;
};

}  // namespace clmux::server
