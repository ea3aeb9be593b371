#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "clmux/internal/supervision.pb.h"
#include "server/supervisor/accept/access.hpp"
#include "server/supervisor/config/limit_keys.hpp"

namespace clmux::supervisor {

/// Which clients share a worker.
enum class isolation { user, session, shared };

/// One `[[device]]` entry. What it leaves out is as earlier entries have it.
struct device_rule {
  /// The file and line, for warnings.
  std::string origin;
  std::string match;
  std::optional<isolation> domains;
  std::optional<bool> multi_user;
  std::optional<bool> spare_worker;
  std::optional<std::string> node;
  std::optional<std::uint32_t> lanes;
  std::optional<bool> discrete;
  std::optional<internal::CompletionPolicy> completion;
  std::optional<internal::Backend> backend;
  std::optional<std::vector<v1::Location>> locations;
};

/// One `[[user]]` entry.
struct user_rule {
  uid_t uid = 0;
  v1::Limits limits;
};

/// The configuration's `[metrics]`.
struct metrics_settings {
  bool enabled = false;
  std::string address = "127.0.0.1";
  std::uint16_t port = 9464;

  bool operator==(const metrics_settings&) const = default;
};

struct configuration {
  std::chrono::milliseconds idle_timeout = std::chrono::minutes{10};
  v1::Limits limits = default_limits();
  std::vector<user_rule> users;
  access_rules access;
  internal::Confine confine;
  metrics_settings metrics;
  std::vector<device_rule> rules;
};

/// An error is one line with the file, the line, the key and the cure.
common::result<configuration> read_configuration(const std::string& path);

}  // namespace clmux::supervisor
