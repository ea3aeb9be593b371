#include "client/session/worker_client.hpp"

#include "client/session/rpc_channel.hpp"
#include "common/base/mailbox.hpp"
#include "common/os/thread.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/wire_error.hpp"

namespace clmux::detail {
namespace {

std::string path_of(std::string_view method) { return fmt::format("/clmux.v1.Worker/{}", method); }

/// Shared by the carrier and its two threads, so that whichever ends last tears the call down.
struct stream_state {
  explicit stream_state(const std::shared_ptr<rpc_channel>& through)
      : channel{through}, stream{through, path_of("Exchange")} {}

  std::shared_ptr<rpc_channel> channel;
  rpc_channel::call stream;
  common::mailbox<std::string> outgoing;
  std::mutex incoming_mutex;
  std::vector<common::completion_record> incoming;

  void write_entries() {
    constexpr int batch_limit = common::max_rpc_size / common::max_entry_size / 2;
    for (auto entries = outgoing.take_all(); !entries.empty(); entries = outgoing.take_all()) {
      for (auto next = entries.begin(); next != entries.end();) {
        v1::EntryBatch batch;
        while (next != entries.end() && batch.entries_size() < batch_limit) batch.add_entries(std::move(*next++));
        if (!stream.write(batch.SerializeAsString(), false)) return;
      }
    }
  }

  void read_completions(const std::function<void()>& announce) {
    for (v1::CompletionBatch batch;; announce()) {
      const std::optional<std::string> bytes = stream.read();
      if (!bytes || !batch.ParseFromString(*bytes)) return;
      const std::lock_guard lock{incoming_mutex};
      for (const v1::Completion& done : batch.completions()) incoming.push_back(record_of(done));
    }
  }
};

class stream_carrier final : public carrier {
 public:
  explicit stream_carrier(std::shared_ptr<stream_state> state) : m_state{std::move(state)} {}
  stream_carrier(const stream_carrier&) = delete;
  stream_carrier& operator=(const stream_carrier&) = delete;
  ~stream_carrier() override {
    m_state->outgoing.close();
    m_state->channel->shut_down();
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
  explicit grpc_client(std::shared_ptr<rpc_channel> channel) : m_channel{std::move(channel)} {}

  common::result<v1::Reply> call(const v1::AddSegmentRequest& request) override {
    return invoke<v1::Reply>("AddSegment", request);
  }
  common::result<v1::CreateBufferReply> call(const v1::CreateBufferRequest& request) override {
    return invoke<v1::CreateBufferReply>("CreateBuffer", request);
  }
  common::result<v1::CreateBuffersReply> call(const v1::CreateBuffersRequest& request) override {
    return invoke<v1::CreateBuffersReply>("CreateBuffers", request);
  }
  common::result<v1::CreateBufferReply> call(const v1::PublishRequest& request) override {
    return invoke<v1::CreateBufferReply>("Publish", request);
  }
  common::result<v1::FindPublishedReply> call(const v1::FindPublishedRequest& request) override {
    return invoke<v1::FindPublishedReply>("FindPublished", request);
  }
  common::result<v1::Reply> call(const v1::RecordGraphRequest& request) override {
    return invoke<v1::Reply>("RecordGraph", request);
  }
  common::result<v1::BuildReply> call(const v1::BuildRequest& request) override {
    return invoke<v1::BuildReply>("Build", request);
  }
  common::result<v1::ReadBinaryReply> call(const v1::ReadBinaryRequest& request) override {
    return invoke<v1::ReadBinaryReply>("ReadBinary", request);
  }
  common::result<v1::QueryReply> call(const v1::QueryRequest& request) override {
    return invoke<v1::QueryReply>("Query", request);
  }
  common::result<v1::AccessVariableReply> call(const v1::AccessVariableRequest& request) override {
    return invoke<v1::AccessVariableReply>("AccessVariable", request);
  }
  common::result<v1::TakeOutputReply> call(const v1::TakeOutputRequest& request) override {
    return invoke<v1::TakeOutputReply>("TakeOutput", request);
  }
  common::result<v1::Reply> call(const v1::LeaseRequest& request) override {
    return invoke<v1::Reply>("Lease", request);
  }

  common::result<std::unique_ptr<carrier>> open_stream(std::function<void()> announce) override {
    const auto state = std::make_shared<stream_state>(m_channel);
    std::unique_ptr<carrier> made = std::make_unique<stream_carrier>(state);
    return common::start_thread("clmux-entries", [state] { state->write_entries(); })
        .and_then([&] {
          return common::start_thread("clmux-ends", [state, announce] { state->read_completions(announce); });
        })
        .map([&] { return std::move(made); });
  }

 private:
  template <typename Reply, typename Request>
  common::result<Reply> invoke(std::string_view method, const Request& request) {
    rpc_channel::call calling{m_channel, path_of(method)};
    calling.write(request.SerializeAsString(), true);
    const std::optional<std::string> bytes = calling.read();
    if (const rpc_status status = calling.finish(); status.code != rpc_code::ok) {
      if (status.code != rpc_code::resource_exhausted) return no_answer(status.message);
      return common::fail(common::error_code::limit_exceeded,
                          "the device's worker refused a request ({}): keep it within the daemon's `message_size`",
                          status.message);
    }
    Reply reply;
    if (!bytes || !reply.ParseFromString(*bytes)) return no_answer("its reply is malformed");
    if (reply.has_error()) return common::from_wire(reply.error());
    return reply;
  }

  std::shared_ptr<rpc_channel> m_channel;
};

}  // namespace

tl::unexpected<common::error> no_answer(std::string_view cause) {
  return tl::unexpected{
      common::error{common::error_code::device_lost,
                    fmt::format("the device's worker did not answer ({}): see the daemon's log, and try again", cause),
                    common::condition::unanswered}};
}

common::completion_record record_of(const v1::Completion& done) {
  return {
      done.node(),     done.start_ns(), done.end_ns(), done.driver_status(), static_cast<std::uint16_t>(done.outcome()),
      done.estimated()};
}

std::unique_ptr<worker_client> worker_client::connect(common::descriptor connection, std::string token) {
  return std::make_unique<grpc_client>(std::make_shared<rpc_channel>(std::move(connection), std::move(token)));
}

}  // namespace clmux::detail
