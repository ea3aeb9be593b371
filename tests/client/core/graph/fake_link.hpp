#pragma once

// A runtime with one link, whose worker the test plays: it sees what was sent, and says what has ended.

#include <sys/socket.h>

#include <gtest/gtest.h>

#include "client/core/graph/waiting.hpp"

namespace clmux::detail {

/// It makes whatever it is asked to.
class fake_worker_client final : public worker_client {
 public:
  template <typename Reply>
  using result = common::result<Reply>;

  result<v1::Reply> call(const v1::AddSegmentRequest& /*request*/) override { return {}; }
  result<v1::CreateBufferReply> call(const v1::CreateBufferRequest& /*request*/) override {
    ++buffers_created;
    return {};
  }
  result<v1::CreateBuffersReply> call(const v1::CreateBuffersRequest& /*request*/) override { return {}; }
  result<v1::CreateBufferReply> call(const v1::PublishRequest& /*request*/) override { return {}; }
  result<v1::FindPublishedReply> call(const v1::FindPublishedRequest& /*request*/) override { return {}; }
  result<v1::Reply> call(const v1::RecordGraphRequest& /*request*/) override { return {}; }
  result<v1::BuildReply> call(const v1::BuildRequest& /*request*/) override { return {}; }
  result<v1::ReadBinaryReply> call(const v1::ReadBinaryRequest& /*request*/) override { return {}; }
  result<v1::QueryReply> call(const v1::QueryRequest& /*request*/) override { return {}; }
  result<v1::AccessVariableReply> call(const v1::AccessVariableRequest& /*request*/) override { return {}; }
  result<v1::TakeOutputReply> call(const v1::TakeOutputRequest& /*request*/) override { return {}; }
  result<v1::Reply> call(const v1::LeaseRequest& /*request*/) override { return {}; }
  common::result<std::unique_ptr<carrier>> open_stream(std::function<void()> /*announce*/) override { return nullptr; }

  int buffers_created = 0;
};

/// Guarded by the graph's mutex.
class fake_carrier final : public carrier {
 public:
  void exchange(std::vector<common::completion_record>& completions) override {
    completions = std::exchange(unread, {});
  }
  [[nodiscard]] bool has_completions() override { return !unread.empty(); }
  void want_notice(bool wanted) override { wants_notice = wanted; }
  [[nodiscard]] common::wake_word& wake() override { return layout->wake; }

  std::vector<wire::node> nodes;
  std::vector<v1::Entry> other_entries;
  std::vector<common::completion_record> unread;
  bool wants_notice = false;
  const std::unique_ptr<common::channel_layout> layout = std::make_unique<common::channel_layout>();

 private:
  void write(std::string_view entry) override {
    std::uint64_t sequence = 0;
    EXPECT_TRUE(wire::is_packed(entry) ? wire::unpack(entry, sequence, nodes.emplace_back())
                                       : other_entries.emplace_back().ParseFromString(std::string{entry}));
  }
  [[nodiscard]] common::channel_layout* shared() const override { return layout.get(); }
};

class with_fake_link : public testing::Test {
 protected:
  using ids = std::vector<common::node_id>;

  static constexpr std::uint32_t window = 8;

  with_fake_link() { through = process.add_link(std::make_unique<session>(destination{}, connect())); }

  /// To a new worker, which `worker` and `calls` then are.
  std::shared_ptr<connection> connect() {
    v1::Welcome::Attached terms;
    terms.set_window(window);
    terms.mutable_device()->set_max_allocation_size(std::uint64_t{1} << 40);
    std::array<int, 2> ends{};
    EXPECT_EQ(::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()), 0);
    m_worker_end = common::descriptor{ends[1]};
    return std::make_shared<connection>(common::descriptor{ends[0]}, terms,
                                        std::unique_ptr<worker_client>{calls = new fake_worker_client},
                                        std::unique_ptr<carrier>{worker = new fake_carrier});
  }

  node_ref add(node_request request, const std::vector<node_ref>& needs = {}) {
    for (const node_ref& each : needs) request.dependencies.add(each, true);
    if (request.group == nullptr) request.group = queue.get();
    return process.add(std::move(request));
  }
  node_ref kernel(const std::vector<node_ref>& needs = {}, common::pooled_vector<use> uses = {}) {
    return add({.work = device_work{through, wire::launch{}}, .uses = std::move(uses)}, needs);
  }
  node_ref hold(const std::vector<node_ref>& needs = {}, common::pooled_vector<use> uses = {}) {
    return add({.work = host_hold{}, .uses = std::move(uses)}, needs);
  }
  std::shared_ptr<storage> buffer(std::size_t size, storage::ordering order = storage::ordering::by_user) {
    auto made = std::make_shared<storage>(storage::description{.size = size, .order = order});
    EXPECT_TRUE(made->bind(through, {}));
    return made;
  }

  /// The nodes that have been sent since the last call.
  std::vector<wire::node> sent() {
    return process.mutex().run_locked([&] { return std::exchange(worker->nodes, {}); });
  }
  ids sent_ids() {
    ids found;
    for (const wire::node& each : sent()) found.push_back(each.id);
    return found;
  }
  /// As the worker does. Nobody has read it yet.
  void announce(const common::completion_record& record) {
    process.mutex().run_locked([&] { worker->unread.push_back(record); });
    common::wake_all(worker->wake());
  }
  void complete(common::node_id id, v1::Outcome outcome = v1::OUTCOME_SUCCEEDED) {
    announce({.node = common::raw(id), .outcome = static_cast<std::uint16_t>(outcome)});
    const runtime::transaction reaping{process};
  }

  runtime& process = lasting_runtime();
  fake_worker_client* calls = nullptr;
  fake_carrier* worker = nullptr;
  std::shared_ptr<link> through;
  const std::shared_ptr<node_group> queue = std::make_shared<node_group>();

 private:
  /// The threads of its pool outlive the test.
  static runtime& lasting_runtime() {
    static auto& all = *new std::deque<runtime>;
    return all.emplace_back();
  }

  common::descriptor m_worker_end;
};

}  // namespace clmux::detail
