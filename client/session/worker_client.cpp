#include "client/session/worker_client.hpp"

#include <thread>

#include <grpcpp/create_channel_posix.h>
#include <grpcpp/support/channel_arguments.h>

#include "client/session/fork_guard.hpp"
#include "clmux/v1/worker.grpc.pb.h"
#include "common/base/mailbox.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::detail {
namespace {

/// Shared by the carrier and its two threads, so that whichever ends last tears the call down.
struct stream_state {
  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::EntryBatch, v1::CompletionBatch>> stream;
  common::mailbox<std::string> outgoing;
  std::mutex incoming_mutex;
  std::vector<common::completion_record> incoming;

  void write_entries() {
    constexpr int batch_limit = common::max_rpc_size / common::max_entry_size / 2;
    for (auto entries = outgoing.take_all(); !entries.empty(); entries = outgoing.take_all()) {
      for (auto next = entries.begin(); next != entries.end();) {
        v1::EntryBatch batch;
        while (next != entries.end() && batch.entries_size() < batch_limit) batch.add_entries(std::move(*next++));
        if (!stream->Write(batch)) return;
      }
    }
  }

  void read_completions(const std::function<void()>& announce) {
    for (v1::CompletionBatch batch; stream->Read(&batch); announce()) {
      const std::lock_guard lock{incoming_mutex};
      for (const v1::Completion& done : batch.completions()) incoming.push_back(record_of(done));
    }
  }
};

class stream_carrier final : public carrier {
 public:
  stream_carrier(std::shared_ptr<stream_state> state, std::function<void()> announce) : m_state{std::move(state)} {
    std::thread{[state = m_state] { state->write_entries(); }}.detach();
    std::thread{[state = m_state, announce = std::move(announce)] { state->read_completions(announce); }}.detach();
  }
  stream_carrier(const stream_carrier&) = delete;
  stream_carrier& operator=(const stream_carrier&) = delete;
  ~stream_carrier() override {
    m_state->outgoing.close();
    m_state->context.TryCancel();
  }

  void exchange(std::vector<common::completion_record>& completions) override {
    const std::lock_guard lock{m_state->incoming_mutex};
    completions.insert(completions.end(), m_state->incoming.begin(), m_state->incoming.end());
    m_state->incoming.clear();
  }

  [[nodiscard]] bool has_completions() override {
    const std::lock_guard lock{m_state->incoming_mutex};
    return !m_state->incoming.empty();
  }

  void want_notice(bool /*wanted*/) override {}
  [[nodiscard]] common::wake_word& wake() override { return m_wake; }

 private:
  void write(std::string_view entry) override { m_state->outgoing.put(std::string{entry}); }

  std::shared_ptr<stream_state> m_state;
  common::wake_word m_wake{};
};

class grpc_client final : public worker_client {
 public:
  grpc_client(common::descriptor connection, std::string token) : m_guard{connection.get()}, m_token{std::move(token)} {
    grpc::ChannelArguments arguments;
    arguments.SetMaxReceiveMessageSize(common::max_rpc_size);
    m_stub = v1::Worker::NewStub(grpc::CreateCustomInsecureChannelFromFd("clmux", connection.release(), arguments));
  }

  common::result<v1::Reply> call(const v1::AddSegmentRequest& request) override {
    return invoke(&stub::AddSegment, request);
  }
  common::result<v1::CreateBufferReply> call(const v1::CreateBufferRequest& request) override {
    return invoke(&stub::CreateBuffer, request);
  }
  common::result<v1::Reply> call(const v1::CreateBuffersRequest& request) override {
    return invoke(&stub::CreateBuffers, request);
  }
  common::result<v1::CreateBufferReply> call(const v1::PublishRequest& request) override {
    return invoke(&stub::Publish, request);
  }
  common::result<v1::FindPublishedReply> call(const v1::FindPublishedRequest& request) override {
    return invoke(&stub::FindPublished, request);
  }
  common::result<v1::Reply> call(const v1::RecordGraphRequest& request) override {
    return invoke(&stub::RecordGraph, request);
  }
  common::result<v1::BuildReply> call(const v1::BuildRequest& request) override {
    return invoke(&stub::Build, request);
  }
  common::result<v1::TakeOutputReply> call(const v1::TakeOutputRequest& request) override {
    return invoke(&stub::TakeOutput, request);
  }
  common::result<v1::Reply> call(const v1::LeaseRequest& request) override { return invoke(&stub::Lease, request); }

  std::unique_ptr<carrier> open_stream(std::function<void()> announce) override {
    auto state = std::make_shared<stream_state>();
    state->context.AddMetadata(common::token_key, m_token);
    state->stream = m_stub->Exchange(&state->context);
    return std::make_unique<stream_carrier>(std::move(state), std::move(announce));
  }

 private:
  using stub = v1::Worker::Stub;

  template <typename Request, typename Reply>
  common::result<Reply> invoke(grpc::Status (stub::*method)(grpc::ClientContext*, const Request&, Reply*),
                               const Request& request) {
    grpc::ClientContext context;
    context.AddMetadata(common::token_key, m_token);
    Reply reply;
    if (const grpc::Status status = (*m_stub.*method)(&context, request, &reply); !status.ok()) {
      if (status.error_code() != grpc::StatusCode::RESOURCE_EXHAUSTED) return no_answer(status.error_message());
      return common::fail(common::error_code::limit_exceeded,
                          "the device's worker refused a request ({}): keep it within the daemon's `message_size`",
                          status.error_message());
    }
    if (reply.has_error()) return common::from_wire(reply.error());
    return reply;
  }

  closed_in_children m_guard;
  std::string m_token;
  std::unique_ptr<stub> m_stub;
};

}  // namespace

tl::unexpected<common::error> no_answer(std::string_view cause) {
  return tl::unexpected{common::error{
      common::error_code::device_lost,
      fmt::format("the device's worker did not answer ({}): see the daemon's log, and try again", cause), EPIPE}};
}

common::completion_record record_of(const v1::Completion& done) {
  return {
      done.node(),     done.start_ns(), done.end_ns(), done.driver_status(), static_cast<std::uint16_t>(done.outcome()),
      done.estimated()};
}

std::unique_ptr<worker_client> worker_client::connect(common::descriptor connection, std::string token) {
  return std::make_unique<grpc_client>(std::move(connection), std::move(token));
}

}  // namespace clmux::detail
