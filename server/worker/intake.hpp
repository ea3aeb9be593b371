#pragma once

#include <string_view>
#include <vector>

#include "clmux/v1/device.pb.h"
#include "server/worker/engine.hpp"
#include "server/worker/session_objects.hpp"

namespace clmux::server {

/// Validates one session's entries, whichever carrier brought them, and acts on them. The dispatch thread's.
class intake {
 public:
  intake(common::session_id session, session_objects& objects, const v1::Device& device, engine& runner)
      : m_session{session}, m_objects{&objects}, m_device{&device}, m_engine{&runner} {}

  /// A failure means that the client has broken the protocol, and its session must end.
  common::result<> accept(std::string_view encoded);

  void node_ended(const job& ended, bool succeeded);
  [[nodiscard]] std::uint32_t pending() const { return m_pending; }

 private:
  common::result<> add_node(const v1::Node& node);
  /// Leaves the last piece in `rest`, and the node behind the others.
  void add_leading_pieces(transfer_command& rest);
  common::result<command> translate(const v1::Node& node);
  common::result<command> translate(const v1::Launch& launch);
  common::result<command> translate(const v1::Copy& copy);
  common::result<command> translate(const v1::Fill& fill);
  common::result<command> translate(const v1::Transfer& transfer, transfer_command::direction way);
  /// Checks the range, and puts the node behind the buffer's clearing.
  common::result<std::shared_ptr<device_buffer>> use_buffer(std::uint64_t number, std::uint64_t offset,
                                                            std::uint64_t size);

  common::session_id m_session;
  session_objects* m_objects;
  const v1::Device* m_device;
  engine* m_engine;
  std::uint64_t m_sequence = 0;
  std::uint64_t m_last_internal = common::raw(first_internal);
  std::uint32_t m_pending = 0;

  // Kept from entry to entry for their memory.
  v1::Entry m_entry;
  std::vector<common::edge> m_edges;
};

}  // namespace clmux::server
