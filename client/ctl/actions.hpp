#pragma once

#include <optional>

#include "client/ctl/output.hpp"
#include "client/ctl/process/child.hpp"

// The commands that take a call or two.
namespace clmux::ctl {

/// The options that name a target, as they were typed. At most one is set.
struct target_options {
  std::optional<std::string> pid;
  std::optional<std::string> session;
  std::optional<std::string> user;
};

struct drain_options {
  std::string devices;
  bool evict = false;
  bool wait = false;
};

struct grant_options {
  std::string name;
  std::string device;
  std::string domain;
};

common::result<> show_devices(style form);
common::result<> show_status(style form);
common::result<> show_accounts(style form);
common::result<> change_limits(const target_options& typed, const std::vector<std::string>& settings, style form);
common::result<> end_sessions(const target_options& typed, const std::optional<std::string>& label);
common::result<> explain(const target_options& typed, const std::optional<std::string>& dot_file, style form);
common::result<> drain(const drain_options& chosen);
common::result<> resume(const std::string& devices);
common::result<> make_grant(const grant_options& chosen, const std::vector<std::string>& settings, style form);
common::result<> end_grant(const std::string& name);
common::result<> reload();
/// The daemon reads the file, and says what is wrong with it. Returns its status.
common::result<ending> check_configuration(const std::string& path);

}  // namespace clmux::ctl
