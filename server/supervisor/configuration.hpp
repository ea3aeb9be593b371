#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "clmux/internal/supervision.pb.h"
#include "common/result.hpp"

namespace clmux::supervisor {

/// Which clients share a worker.
enum class isolation { user, session, shared };

/// One `[[device]]` entry. What it leaves out is as earlier entries have it.
struct device_rule {
  /// The file and line, for warnings.
  std::string origin;
  std::string match;
  std::optional<isolation> domains;
  std::optional<std::uint32_t> lanes;
  std::optional<bool> discrete;
  std::optional<internal::CompletionPolicy> completion;
  std::optional<std::vector<v1::Location>> locations;
};

struct configuration {
  std::chrono::milliseconds idle_timeout = std::chrono::minutes{10};
  /// 0 for no limit.
  std::uint64_t session_memory = 0;
  std::chrono::milliseconds lease_time = std::chrono::seconds{60};
  std::vector<device_rule> rules;
};

/// An error is one line with the file, the line, the key and the cure.
common::result<configuration> read_configuration(const std::string& path);

/// How one device is to be run.
struct device_plan {
  isolation domains = isolation::user;
  /// Complete but for the scratch directory.
  internal::Start start;
};

/// Applies the configuration to the listed devices, and logs a warning for each part of it that has no effect.
std::vector<device_plan> plan_devices(const configuration& config, const v1::DeviceList& listed);

}  // namespace clmux::supervisor
