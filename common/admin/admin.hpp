#pragma once

#include <memory>

#include "clmux/v1/control.pb.h"
#include "common/protocol/handshake.hpp"

namespace clmux::common {

// Each of these gives up within 2 s on a daemon that is stopped, and within 20 s on one that is silent.

/// Every device of the daemon. It starts no thread.
result<v1::DeviceList> ask_for_devices();

/// One connection to the Admin service. It starts threads, so any fork must come first.
/// A refusal comes back as the error.
class admin {
 public:
  static result<admin> connect(const std::string& directory = daemon_directory());

  [[nodiscard]] result<v1::DeviceList> call(const v1::ListDevicesRequest& request) const;
  [[nodiscard]] result<v1::Status> call(const v1::GetStatusRequest& request) const;
  [[nodiscard]] result<v1::ChangeLimitsReply> call(const v1::ChangeLimitsRequest& request) const;
  [[nodiscard]] result<v1::EndSessionsReply> call(const v1::EndSessionsRequest& request) const;
  [[nodiscard]] result<v1::ReloadReply> call(const v1::ReloadRequest& request) const;
  [[nodiscard]] result<v1::DrainReply> call(const v1::DrainRequest& request) const;
  [[nodiscard]] result<v1::MakeGrantReply> call(const v1::MakeGrantRequest& request) const;
  [[nodiscard]] result<v1::EndGrantReply> call(const v1::EndGrantRequest& request) const;
  [[nodiscard]] result<v1::ExplainReply> call(const v1::ExplainRequest& request) const;
  [[nodiscard]] result<v1::StartRecordingReply> call(const v1::StartRecordingRequest& request) const;
  [[nodiscard]] result<v1::ReadRecordingReply> call(const v1::ReadRecordingRequest& request) const;

 private:
  struct channel;
  explicit admin(std::shared_ptr<channel> opened) : m_channel{std::move(opened)} {}

  std::shared_ptr<channel> m_channel;
};

}  // namespace clmux::common
