#pragma once

#include "clmux/v1/device.pb.h"
#include "server/worker/objects/session_objects.hpp"
#include "server/worker/scheduler/replay.hpp"

namespace clmux::server {

/// Turns what a client has sent into commands that are safe to give the driver. It changes nothing. Any thread.
class translator {
 public:
  translator(const session_objects& objects, const v1::Device& device) : m_objects{&objects}, m_device{&device} {}

  /// A replay has no command. It may take the node's memory.
  [[nodiscard]] common::result<command> translate(wire::node& node) const;

  [[nodiscard]] static common::result<std::vector<wire::node>> commands_of(const v1::RecordGraphRequest& request);
  [[nodiscard]] common::result<std::shared_ptr<recorded_graph>> record(std::span<wire::node> commands) const;
  [[nodiscard]] static common::result<std::vector<replay_update>> updates_of(const wire::replay& request,
                                                                             const recorded_graph& graph);

 private:
  [[nodiscard]] common::result<command> translate(wire::launch& launch) const;
  [[nodiscard]] common::result<command> translate(const wire::copy& copy) const;
  [[nodiscard]] common::result<command> translate(const wire::fill& fill) const;
  [[nodiscard]] common::result<command> translate(const wire::transfer& transfer) const;

  const session_objects* m_objects;
  const v1::Device* m_device;
};

/// Calls `visit` with each buffer that the command uses.
template <typename Visit>
void for_each_buffer(const command& work, Visit visit) {
  if (const auto* launch = std::get_if<launch_command>(&work)) {
    for (const kernel_argument& argument : launch->arguments) {
      if (const auto* pointer = std::get_if<buffer_argument>(&argument); pointer != nullptr && pointer->buffer)
        visit(pointer->buffer);
    }
  } else if (const auto* copy = std::get_if<copy_command>(&work)) {
    visit(copy->source);
    visit(copy->target);
  } else if (const auto* fill = std::get_if<fill_command>(&work)) {
    visit(fill->buffer);
  } else if (const auto* transfer = std::get_if<transfer_command>(&work)) {
    visit(transfer->buffer);
  }
}

}  // namespace clmux::server
