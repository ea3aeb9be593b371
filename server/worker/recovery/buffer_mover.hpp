#pragma once

#include <atomic>
#include <future>
#include <unordered_map>

#include "server/worker/scheduler/engine.hpp"

namespace clmux::server {

/// Moves whole buffers between the device and memory that is not their own segment, to carry them from one worker to
/// the next. To the engine it is a session, which goes on when the clients' are frozen. For the dispatch thread only.
class buffer_mover final : public session_listener {
 public:
  explicit buffer_mover(engine& runner);

  // Each future says whether the driver succeeded. The memory must stay until then.

  std::future<bool> save(const std::shared_ptr<device_buffer>& buffer, std::byte* to);
  /// For a buffer that no node has used.
  std::future<bool> restore(const std::shared_ptr<device_buffer>& buffer, std::byte* from);

  /// Grows while moves make progress. Any thread.
  [[nodiscard]] std::uint64_t pieces_moved() const { return m_pieces_moved; }

  void on_end(const job& ended, const common::completion_record& record) override;
  void on_output(std::string_view /*text*/) override {}
  void on_lease_granted() override {}

 private:
  std::future<bool> move(const transfer_command& whole);
  /// Behind the last node, if `follows`.
  void add(command work, bool follows);

  engine* m_engine;
  common::node_id m_last = first_internal;
  /// By each move's last node.
  std::unordered_map<common::node_id, std::promise<bool>> m_moves;
  std::atomic<std::uint64_t> m_pieces_moved = 0;
};

}  // namespace clmux::server
