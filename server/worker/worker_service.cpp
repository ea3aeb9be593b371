#include "server/worker/worker_service.hpp"

#include <thread>

#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include "clmux/v1/worker.grpc.pb.h"
#include "common/protocol/constants.hpp"
#include "common/protocol/wire_error.hpp"
#include "server/worker/worker.hpp"

namespace clmux::server {
namespace {

using exchange_stream = grpc::ServerReaderWriter<v1::CompletionBatch, v1::EntryBatch>;

/// Runs until the session ends. It may wait for the client, which the dispatch thread never does.
void write_completions(common::mailbox<common::completion_record>& completions, exchange_stream& stream) {
  for (auto records = completions.take_all(); !records.empty(); records = completions.take_all()) {
    v1::CompletionBatch batch;
    for (const common::completion_record& record : records) to_wire(record, *batch.add_completions());
    if (!stream.Write(batch)) return;
  }
}

class grpc_service final : public worker_service, public v1::Worker::Service {
 public:
  explicit grpc_service(worker& target) : m_worker{&target} {
    grpc::ServerBuilder builder;
    builder.SetMaxReceiveMessageSize(common::max_rpc_size).RegisterService(this);
    // Otherwise every call starts and ends a thread.
    constexpr int kept_threads = 8;
    builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kept_threads);
    // A client reads its socket only during a call, so it would not answer the pings that size the windows.
    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
    m_server = builder.BuildAndStart();
  }

  void serve(common::descriptor connection) override {
    grpc::AddInsecureChannelFromFd(m_server.get(), connection.release());
  }

  grpc::Status AddSegment(grpc::ServerContext* call, const v1::AddSegmentRequest* request, v1::Reply* reply) override {
    return answer(*call, *request, *reply,
                  [&](client_session& session) { return m_worker->factory().add_segment(session, *request); });
  }

  grpc::Status CreateBuffer(grpc::ServerContext* call, const v1::CreateBufferRequest* request,
                            v1::CreateBufferReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      return m_worker->factory().create_buffers(session, {&request, 1}).map([&](const auto& made) {
        *reply = made.front();
      });
    });
  }

  grpc::Status CreateBuffers(grpc::ServerContext* call, const v1::CreateBuffersRequest* request,
                             v1::CreateBuffersReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      const auto& all = request->buffers();
      return m_worker->factory()
          .create_buffers(session, {all.data(), static_cast<std::size_t>(all.size())})
          .map([&](const auto& made) {
            for (const v1::CreateBufferReply& each : made) reply->add_kept_at(each.kept_at());
            if (request->is_last()) m_worker->requests().end_claims(session.identity().id);
          });
    });
  }

  grpc::Status Publish(grpc::ServerContext* call, const v1::PublishRequest* request,
                       v1::CreateBufferReply* reply) override {
    return answer(*call, *request, *reply,
                  [&](client_session& session) { return m_worker->factory().publish(session, *request, *reply); });
  }

  grpc::Status FindPublished(grpc::ServerContext* call, const v1::FindPublishedRequest* request,
                             v1::FindPublishedReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      return m_worker->factory().find_published(session, request->name()).map([&](bool found) {
        reply->set_found(found);
      });
    });
  }

  grpc::Status RecordGraph(grpc::ServerContext* call, const v1::RecordGraphRequest* request,
                           v1::Reply* reply) override {
    return answer(*call, *request, *reply,
                  [&](client_session& session) { return m_worker->factory().record_graph(session, *request); });
  }

  grpc::Status Build(grpc::ServerContext* call, const v1::BuildRequest* request, v1::BuildReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      const auto has_gone = [call] { return call->IsCancelled(); };
      return m_worker->factory().build(session, *request, has_gone).map([&](const auto& program) {
        reply->mutable_kernels()->Add(program->kernels.begin(), program->kernels.end());
        reply->set_log(program->log);
        reply->set_binary_type(program->binary_type);
        reply->set_has_variables(program->has_variables);
      });
    });
  }

  grpc::Status ReadBinary(grpc::ServerContext* call, const v1::ReadBinaryRequest* request,
                          v1::ReadBinaryReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      return session.objects().programs.find(common::program_id{request->program()}).map([&](const auto& program) {
        constexpr std::size_t part_size = std::size_t{4} << 20;
        if (request->offset() < program->binary.size())
          reply->set_part(program->binary.substr(request->offset(), part_size));
      });
    });
  }

  grpc::Status Query(grpc::ServerContext* call, const v1::QueryRequest* request, v1::QueryReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      return session.objects().programs.find(common::program_id{request->program()}).and_then([&](const auto& program) {
        return m_worker->factory().device().query(*program, *request, *reply);
      });
    });
  }

  grpc::Status AccessVariable(grpc::ServerContext* call, const v1::AccessVariableRequest* request,
                              v1::AccessVariableReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      if (auto noted = m_worker->note_variable_access(session); !noted) return noted;
      return session.objects().programs.find(common::program_id{request->program()}).and_then([&](const auto& program) {
        return m_worker->factory().device().access_variable(*program, *request, *reply);
      });
    });
  }

  grpc::Status TakeOutput(grpc::ServerContext* call, const v1::TakeOutputRequest* request,
                          v1::TakeOutputReply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) {
      reply->set_text(session.take_output());
      return common::result<>{};
    });
  }

  grpc::Status Lease(grpc::ServerContext* call, const v1::LeaseRequest* request, v1::Reply* reply) override {
    return answer(*call, *request, *reply, [&](client_session& session) { return m_worker->lease(session); });
  }

  grpc::Status Exchange(grpc::ServerContext* call, exchange_stream* stream) override {
    const std::shared_ptr<client_session> session = session_of(*call);
    if (!session) return no_session();
    auto* completions = session->transport().claim_completions();
    if (completions == nullptr) return {grpc::StatusCode::FAILED_PRECONDITION, "the session has a carrier already"};
    std::thread writer{[&] {
      write_completions(*completions, *stream);
      call->TryCancel();
    }};
    for (v1::EntryBatch batch; stream->Read(&batch);) m_worker->accept(*session, batch);
    m_worker->end_session(session->identity().id, nullptr);
    writer.join();
    return grpc::Status::OK;
  }

 private:
  static grpc::Status no_session() { return {grpc::StatusCode::UNAUTHENTICATED, "no session has this token"}; }

  [[nodiscard]] std::shared_ptr<client_session> session_of(const grpc::ServerContext& call) const {
    const auto found = call.client_metadata().find(common::token_key);
    if (found == call.client_metadata().end()) return nullptr;
    return m_worker->find_session(std::string{found->second.begin(), found->second.end()});
  }

  template <typename Reply, typename Act>
  grpc::Status answer(const grpc::ServerContext& call, const google::protobuf::Message& request, Reply& reply,
                      Act act) const {
    const std::shared_ptr<client_session> session = session_of(call);
    if (!session) return no_session();
    const common::result<> done =
        check_size("a request", request.ByteSizeLong(), "message_size", session->limits().message_size()).and_then([&] {
          return act(*session);
        });
    if (!done) common::to_wire(done.error(), *reply.mutable_error());
    return grpc::Status::OK;
  }

  worker* m_worker;
  std::unique_ptr<grpc::Server> m_server;
};

}  // namespace

std::unique_ptr<worker_service> worker_service::start(worker& target) { return std::make_unique<grpc_service>(target); }

}  // namespace clmux::server
