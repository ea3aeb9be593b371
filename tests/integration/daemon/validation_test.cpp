// What the worker checks for itself, since a client need not be the library.

#include <poll.h>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "client/session/session.hpp"
#include "common/segment.hpp"
#include "tests/support/daemon.hpp"

namespace clmux::test {
namespace {

constexpr std::uint64_t program = 1000;
constexpr std::uint64_t buffer = 1001;
constexpr std::uint64_t buffer_size = 4096;

/// A session with one kernel and one buffer.
std::unique_ptr<detail::session> prepared_session(const daemon& server) {
  auto client = detail::session::attach(server.dir(), 0, [] {}).value();
  v1::BuildRequest build;
  build.set_program(program);
  build.set_code("kernel void store(global int* out, int value) { out[0] = value; }");
  client->worker().call(build).value();
  v1::CreateBufferRequest create;
  create.set_buffer(buffer);
  create.set_segment(common::raw(client->add_segment(common::create_segment(buffer_size).value()).value()));
  create.set_size(buffer_size);
  client->worker().call(create).value();
  return client;
}

v1::Entry valid_launch() {
  v1::Entry entry;
  entry.mutable_node()->set_id(1);
  v1::Launch& launch = *entry.mutable_node()->mutable_launch();
  launch.set_program(program);
  launch.add_global_size(1);
  launch.add_arguments()->set_buffer(buffer);
  launch.mutable_arguments(0)->set_size(buffer_size);
  launch.add_arguments()->set_bytes(std::string(sizeof(int), '\1'));
  return entry;
}

std::string reason_for_end(detail::session& client) {
  pollfd socket{client.socket().get(), POLLRDHUP};
  ::poll(&socket, 1, static_cast<int>(std::chrono::duration_cast<std::chrono::milliseconds>(patience).count()));
  const common::result<> alive = client.read_notices();
  return alive ? "the session goes on" : alive.error().message;
}

TEST(validation, a_bad_entry_ends_its_own_session_with_the_reason_and_no_other) {
  const daemon server;
  const auto bystander = prepared_session(server);
  const nlohmann::json worker = server.status().at("workers").at(0).at("pid");

  using spoil = void (*)(v1::Node&);
  const std::vector<std::pair<const char*, spoil>> cases{
      {"was given a value", [](v1::Node& node) { node.mutable_launch()->mutable_arguments(0)->set_bytes("8 bytes!"); }},
      {"no buffer 7", [](v1::Node& node) { node.mutable_launch()->mutable_arguments(0)->set_buffer(7); }},
      {"not within buffer", [](v1::Node& node) { node.mutable_launch()->mutable_arguments(0)->set_offset(1024); }},
      {"no kernel 1", [](v1::Node& node) { node.mutable_launch()->set_kernel(1); }},
      {"work-group", [](v1::Node& node) { node.mutable_launch()->add_local_size(0); }},
      {"depends on itself", [](v1::Node& node) { node.add_needs(node.id()); }},
      {"pattern of 0 bytes", [](v1::Node& node) { node.mutable_fill()->set_buffer(buffer); }},
  };
  for (const auto& [reason, spoil_node] : cases) {
    const auto client = prepared_session(server);
    v1::Entry entry = valid_launch();
    spoil_node(*entry.mutable_node());
    client->send(entry);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, reason, reason_for_end(*client));
  }

  v1::Entry entry = valid_launch();
  bystander->send(entry);
  const nlohmann::json status = server.await_status([](const nlohmann::json& now) {
    return now.at("sessions").size() == 1 && now.at("workers").at(0).at("launches") == 1 &&
           now.at("workers").at(0).at("buffers") == 1;
  });
  EXPECT_EQ(status.at("workers").at(0).at("pid"), worker);
}

}  // namespace
}  // namespace clmux::test
