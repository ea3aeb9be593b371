#pragma once

#include "clmux/v1/control.grpc.pb.h"
#include "common/os/descriptor.hpp"

namespace clmux::kubernetes {

/// One connection to the daemon's Admin service. Each call has a deadline, and a refusal comes back as the error.
class daemon_link {
 public:
  static common::result<daemon_link> open(const std::string& directory);

  [[nodiscard]] common::result<v1::DeviceList> devices() const;
  [[nodiscard]] common::result<v1::Status> status() const;
  [[nodiscard]] common::result<v1::Grant> make_grant(const v1::MakeGrantRequest& request) const;
  [[nodiscard]] common::result<> end_grant(const std::string& name) const;

 private:
  template <typename Stub, typename Request, typename Reply>
  common::result<Reply> ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                            const Request& request) const;

  /// The token is good for as long as this is open.
  common::descriptor m_socket;
  std::string m_token;
  std::shared_ptr<grpc::Channel> m_channel;
};

}  // namespace clmux::kubernetes
