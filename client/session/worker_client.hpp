#pragma once

#include <functional>
#include <memory>
#include <string>

#include "client/session/carrier.hpp"
#include "clmux/v1/objects.pb.h"
#include "clmux/v1/submission.pb.h"
#include "common/os/descriptor.hpp"

namespace clmux::detail {

/// `device_lost`, as `unanswered`.
tl::unexpected<common::error> no_answer(std::string_view cause);

common::completion_record record_of(const v1::Completion& done);

/// `clmux.v1.Worker`. Any thread. A call that does not get through fails with `no_answer`.
class worker_client {
 public:
  static std::unique_ptr<worker_client> connect(common::descriptor connection, std::string token);
  virtual ~worker_client() = default;

  virtual common::result<v1::Reply> call(const v1::AddSegmentRequest& request) = 0;
  virtual common::result<v1::CreateBufferReply> call(const v1::CreateBufferRequest& request) = 0;
  virtual common::result<v1::CreateBuffersReply> call(const v1::CreateBuffersRequest& request) = 0;
  virtual common::result<v1::CreateBufferReply> call(const v1::PublishRequest& request) = 0;
  virtual common::result<v1::FindPublishedReply> call(const v1::FindPublishedRequest& request) = 0;
  virtual common::result<v1::Reply> call(const v1::RecordGraphRequest& request) = 0;
  virtual common::result<v1::BuildReply> call(const v1::BuildRequest& request) = 0;
  virtual common::result<v1::ReadBinaryReply> call(const v1::ReadBinaryRequest& request) = 0;
  virtual common::result<v1::QueryReply> call(const v1::QueryRequest& request) = 0;
  virtual common::result<v1::AccessVariableReply> call(const v1::AccessVariableRequest& request) = 0;
  virtual common::result<v1::TakeOutputReply> call(const v1::TakeOutputRequest& request) = 0;
  virtual common::result<v1::Reply> call(const v1::LeaseRequest& request) = 0;

  /// The carrier over gRPC. It announces every completion, by calling `announce` on a thread of its own. The worker
  /// ends the session if the stream breaks.
  virtual common::result<std::unique_ptr<carrier>> open_stream(std::function<void()> announce) = 0;
};

}  // namespace clmux::detail
