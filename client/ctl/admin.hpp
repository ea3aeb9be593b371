#pragma once

#include <memory>

#include "clmux/v1/control.pb.h"
#include "common/base/result.hpp"

namespace clmux::ctl {

// Each of these gives up within 2 s on a daemon that is stopped, and within 20 s on one that is silent.

/// Every device of the daemon. It starts no thread.
common::result<v1::DeviceList> ask_for_devices();

/// One connection to the Admin service. It starts threads, so any fork must come first.
/// A refusal comes back as the error.
class admin {
 public:
  static common::result<admin> connect();

  [[nodiscard]] common::result<v1::Status> call(const v1::GetStatusRequest& request) const;
  [[nodiscard]] common::result<v1::ChangeLimitsReply> call(const v1::ChangeLimitsRequest& request) const;
  [[nodiscard]] common::result<v1::EndSessionsReply> call(const v1::EndSessionsRequest& request) const;
  [[nodiscard]] common::result<v1::ReloadReply> call(const v1::ReloadRequest& request) const;
  [[nodiscard]] common::result<v1::DrainReply> call(const v1::DrainRequest& request) const;
  [[nodiscard]] common::result<v1::MakeGrantReply> call(const v1::MakeGrantRequest& request) const;
  [[nodiscard]] common::result<v1::EndGrantReply> call(const v1::EndGrantRequest& request) const;
  [[nodiscard]] common::result<v1::ExplainReply> call(const v1::ExplainRequest& request) const;
  [[nodiscard]] common::result<v1::StartRecordingReply> call(const v1::StartRecordingRequest& request) const;
  [[nodiscard]] common::result<v1::ReadRecordingReply> call(const v1::ReadRecordingRequest& request) const;

 private:
  struct channel;
  explicit admin(std::shared_ptr<channel> opened) : m_channel{std::move(opened)} {}

  std::shared_ptr<channel> m_channel;
};

/// On a connection of its own.
template <typename Request>
auto call_admin(const Request& request) {
  return admin::connect().and_then([&](const admin& daemon) { return daemon.call(request); });
}

inline v1::GetStatusRequest with_accounts() {
  v1::GetStatusRequest request;
  request.set_accounts(true);
  return request;
}

}  // namespace clmux::ctl
