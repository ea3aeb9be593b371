#pragma once

#include <deque>

#include "client/core/graph/node.hpp"

namespace clmux::detail {

class session;

/// One link's nodes that have been sent and not answered, and those that wait for room among them. Guarded by the
/// graph's mutex.
class send_window {
 public:
  using node_queue =
      boost::intrusive::list<node, boost::intrusive::member_hook<node, decltype(node::in_window), &node::in_window>,
                             boost::intrusive::constant_time_size<false>>;

  explicit send_window(session& remote) : m_remote{&remote} {}

  /// For a node that the worker could take. False if it must wait, and has joined the backlog.
  [[nodiscard]] bool admit(node& offered);
  /// Takes the next node for which there is now room out of the backlog. Null if there is none.
  [[nodiscard]] node* admit_from_backlog();
  void clear_backlog();

  void send(node& ready);
  /// Gives a new worker all that had been sent.
  void send_again();
  /// For a node that was sent, as it ends.
  void remove(node& sent);

  /// In the order of sending, so that each comes after its predecessors.
  [[nodiscard]] node_queue& sent() { return m_sent; }
  [[nodiscard]] std::size_t outstanding() const { return m_outstanding; }
  /// How many nodes the latest worker has been sent.
  [[nodiscard]] std::uint64_t sent_count() const { return m_sent_count; }
  /// Whether a read that has been sent has yet to put bytes there.
  [[nodiscard]] bool will_write_to(std::span<const std::byte> bytes) const;
  [[nodiscard]] bool has_staged_reads() const { return !m_read_targets.empty(); }

 private:
  [[nodiscard]] bool has_room(bool is_free) const;
  void transmit(node& ready);

  session* m_remote;
  node_queue m_sent;
  std::size_t m_outstanding = 0;
  std::uint64_t m_sent_count = 0;
  /// Those with no unfinished predecessor, and the rest.
  node_queue m_free_backlog;
  node_queue m_chained_backlog;
  std::deque<std::span<const std::byte>, common::pooled<std::span<const std::byte>>> m_read_targets;
  /// Reused from call to call, to save allocations.
  wire::node_header m_header;
};

}  // namespace clmux::detail
