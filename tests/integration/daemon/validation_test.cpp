// What the worker checks for itself, since a client need not be the library.

#include <poll.h>

#include <random>

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "client/session/connection.hpp"
#include "common/os/segment.hpp"
#include "common/protocol/addresses.hpp"
#include "common/protocol/channel.hpp"
#include "tests/integration/daemon/connections.hpp"

namespace clmux::test {
namespace {

constexpr std::uint64_t program = 1000;
constexpr std::uint64_t buffer = 1001;
constexpr std::uint64_t buffer_size = 4096;

/// A session with one kernel and one buffer.
std::shared_ptr<detail::connection> prepared_session(const daemon& server, std::uint64_t buffer_number = buffer) {
  auto client = detail::connection::open({server.dir(), common::list_devices(server.dir())->devices(0), [] {}}).value();
  v1::BuildRequest build;
  build.set_program(program);
  build.set_code("kernel void store(global int* out, int value) { out[0] = value; }");
  client->worker().call(build).value();
  v1::CreateBufferRequest create;
  create.set_buffer(buffer_number);
  client->add_segment(common::segment_id{1}, common::create_segment(buffer_size).value()).value();
  create.set_segment(1);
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

std::string reason_for_end(const descriptor& socket) {
  v1::Notice notice;
  while (!notice.has_ended() && has_input(socket) && common::receive_packet(socket, notice, common::blocking::no))
    continue;
  return notice.has_ended() ? notice.ended().message() : "no reason";
}

void expect_only_the_bystander_to_remain(const daemon& server, detail::connection& bystander) {
  v1::Entry entry = valid_launch();
  bystander.send(entry);
  const json status = server.await_status([](const json& now) {
    return now.at("sessions").size() == 1 && now.at("sessions").at(0).at("launches") == 1 &&
           now.at("workers").at(0).at("buffers") == 1;
  });
  EXPECT_EQ(status.at("workers").at(0).at("pid"), bystander.terms().worker());
}

/// A session whose ring the test writes itself.
struct bare_ring {
  explicit bare_ring(const daemon& server) : socket{connect_to(server)} {
    v1::Hello hello = attach_hello();
    hello.mutable_attach()->set_ring(true);
    greeting = common::say_hello(socket, hello, std::array{file.get()}).value();
  }

  [[nodiscard]] common::channel_layout& shared() const {
    return *reinterpret_cast<common::channel_layout*>(memory.bytes().data());
  }
  void ring() const { common::ring_doorbell(greeting.attachments.at(1)); }
  [[nodiscard]] bool has_ended() const {
    pollfd watched{socket.get(), POLLRDHUP};
    return ::poll(&watched, 1, 0) == 1;
  }

  descriptor socket;
  descriptor file = common::create_segment(sizeof(common::channel_layout)).value();
  common::mapping memory = common::mapping::open(file).value();
  common::greeting greeting;
};

TEST(validation, a_bad_entry_ends_its_own_session_with_the_reason_and_no_other) {
  const daemon server;
  const auto bystander = prepared_session(server);

  using spoil = void (*)(v1::Node&);
  const std::vector<std::pair<const char*, spoil>> cases{
      {"was given a value", [](v1::Node& node) { node.mutable_launch()->mutable_arguments(0)->set_bytes("8 bytes!"); }},
      {"no buffer 7", [](v1::Node& node) { node.mutable_launch()->mutable_arguments(0)->set_buffer(7); }},
      {"not within buffer", [](v1::Node& node) { node.mutable_launch()->mutable_arguments(0)->set_offset(1024); }},
      {"no kernel 1", [](v1::Node& node) { node.mutable_launch()->set_kernel(1); }},
      {"work-group", [](v1::Node& node) { node.mutable_launch()->add_local_size(0); }},
      {"depends on itself", [](v1::Node& node) { node.add_needs(node.id()); }},
      {"no recorded graph 7", [](v1::Node& node) { node.mutable_replay()->set_graph(7); }},
      {"pattern of 0 bytes", [](v1::Node& node) { node.mutable_fill()->set_buffer(buffer); }},
      {"a copy's box is empty", [](v1::Node& node) { node.mutable_copy()->mutable_box(); }},
      {"takes an accessor", [](v1::Node& node) { node.mutable_launch()->mutable_arguments(0)->mutable_image(); }},
  };
  for (const auto& [reason, spoil_node] : cases) {
    const auto client = prepared_session(server);
    v1::Entry entry = valid_launch();
    spoil_node(*entry.mutable_node());
    client->send(entry);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, reason, reason_for_end(client->socket()));
  }

  expect_only_the_bystander_to_remain(server, *bystander);
}

TEST(validation, f11_another_sessions_numbers_mean_nothing) {
  const daemon server;
  const auto bystander = prepared_session(server);
  for (const bool releases : {false, true}) {
    const auto thief = prepared_session(server, buffer + 1);
    v1::Entry entry = valid_launch();
    if (releases) entry.set_release_buffer(buffer);
    thief->send(entry);
    EXPECT_EQ(reason_for_end(thief->socket()), "the session has no buffer 1001");
  }
  EXPECT_TRUE(mentions(server.log(), {"ending the session of process", "the session has no buffer 1001"}));
  expect_only_the_bystander_to_remain(server, *bystander);
}

TEST(validation, f11_a_ring_full_of_noise_ends_only_its_session) {
  const daemon server;
  const auto bystander = prepared_session(server);
  std::mt19937_64 random{1};
  for (std::size_t round = 0; round < 60; ++round) {
    const bare_ring client{server};
    for (std::byte& each : client.memory.bytes()) each = static_cast<std::byte>(random());
    // Some get past the counter, and some past the length too.
    if (round % 3 != 0) {
      const auto length = static_cast<std::uint32_t>(random() % (round % 3 == 1 ? 64 : ~0U));
      std::memcpy(client.shared().entries.data(), &length, sizeof length);
      client.shared().entry_bytes_written = common::entry_ring_size;
    }
    client.ring();
    const std::string reason = reason_for_end(client.socket);
    EXPECT_TRUE(mentions(server.log(), {reason})) << "round " << round;
  }
  expect_only_the_bystander_to_remain(server, *bystander);
}

TEST(validation, f11_entries_rewritten_while_they_are_read_end_only_their_session) {
  const daemon server;
  const auto bystander = prepared_session(server);
  std::mt19937_64 random{1};
  for (int round = 0; round < 40; ++round) {
    const bare_ring client{server};
    common::client_channel channel{client.shared()};
    v1::Entry entry;
    for (std::uint64_t number = 1; number <= 500; ++number) {
      entry.set_sequence(number);
      entry.mutable_node()->set_id(number);
      entry.mutable_node()->set_name(std::string(100, 'n'));
      ASSERT_TRUE(channel.write_entry(entry.SerializeAsString()));
    }
    channel.publish_entries();
    client.ring();
    const auto deadline = common::clock::now() + patience;
    while (!client.has_ended() && common::clock::now() < deadline) {
      // At the worker's place in the ring, with more to read for as long as it survives.
      const std::uint64_t read = client.shared().entry_bytes_read;
      client.shared().entries[(read + random() % 256) % common::entry_ring_size] = static_cast<std::byte>(random());
      if (read != client.shared().entry_bytes_written) continue;
      client.shared().entry_bytes_written += 256;
      client.ring();
    }
    EXPECT_TRUE(mentions(server.log(), {reason_for_end(client.socket)})) << "round " << round;
  }
  expect_only_the_bystander_to_remain(server, *bystander);
}

TEST(validation, a_segment_gets_its_address_only_within_a_zone_and_apart_from_other_sessions) {
  const daemon server;
  const auto first = prepared_session(server);
  const auto second = prepared_session(server);
  if (!first->terms().device().shared_addresses()) GTEST_SKIP() << "the device does not share addresses";
  constexpr std::uint64_t step = common::address_step;
  std::uint64_t number = 1;
  const auto add_at = [&](detail::connection& client, std::uint64_t address) {
    return client.add_segment(common::segment_id{++number}, common::create_segment(step).value(), {address});
  };
  const auto* const zone = std::ranges::find_if(
      common::address_zones, [&](const auto& each) { return add_at(*first, each.start + 8 * step).has_value(); });
  ASSERT_NE(zone, common::address_zones.end());
  const std::uint64_t taken = zone->start + 8 * step;
  for (const std::uint64_t near : {taken, taken - step, taken + step}) {
    const auto refused = add_at(*second, near);
    ASSERT_FALSE(refused);
    EXPECT_NE(refused.error().message.find("are taken"), std::string::npos) << refused.error().message;
  }
  for (const std::uint64_t bad : {step, zone->start + 4096, zone->end, ~std::uint64_t{} - step + 1})
    EXPECT_EQ(add_at(*second, bad).error().code, common::error_code::invalid) << bad;
  EXPECT_TRUE(add_at(*second, taken + 2 * step));
}

TEST(validation, a_program_whose_addresses_a_new_worker_has_given_away_is_told_and_can_allocate_again) {
  daemon server;
  if (!common::list_devices(server.dir())->devices(0).shared_addresses())
    GTEST_SKIP() << "the device does not share addresses";
  process client{{test_path("opencl_test"), "--role", "advance_chain"}, server.opencl_environment()};
  const detail::segment_address address{std::stoull(client.read_line()) / common::address_step * common::address_step};
  client.signal(SIGSTOP);
  server.stop();
  server.start();
  const auto other = prepared_session(server);
  ASSERT_TRUE(other->add_segment(common::segment_id{2}, common::create_segment(buffer_size).value(), address));
  client.signal(SIGCONT);

  client.write("\n\nrenew\n");
  for (int attempt = 0; attempt != 2; ++attempt) {
    const std::string refused = client.read_line();
    EXPECT_TRUE(refused.starts_with('-') && refused.ends_with(" 20 0")) << refused;
  }
  EXPECT_NE(client.errors().find("are taken): free it"), std::string::npos) << client.errors();
  EXPECT_EQ(client.read_line(), "0 21 1") << client.errors();
}

}  // namespace
}  // namespace clmux::test
