#pragma once

#include <cassert>
#include <cstdint>
#include <memory>
#include <utility>

#include <boost/container/small_vector.hpp>
#include <boost/intrusive/list.hpp>

#include "common/base/pooled.hpp"
#include "common/base/result.hpp"

namespace clmux::common {

/// The first cause of a failure, shared by every node that it reaches. Null stands for success.
using failure = std::shared_ptr<const error>;

/// What a predecessor must have done before its successor is offered.
enum class gate : bool { started, ended };

template <typename Node>
class scheduler;

/// A node's place in the order. `Node` derives from it, and stays where it is until it has ended.
template <typename Node>
class vertex {
 public:
  struct edge {
    /// Null once that node has ended.
    Node* from = nullptr;
    gate opens_when = gate::ended;
    /// If not, the edge only orders.
    bool passes_failure = false;
  };

  /// Records that the node must not run. The first cause is kept.
  void doom(const failure& cause) {
    if (cause && !m_doom) m_doom = cause;
  }
  [[nodiscard]] const failure& doomed_by() const { return m_doom; }
  [[nodiscard]] bool has_started() const { return m_started; }
  /// Whether all its predecessors have ended.
  [[nodiscard]] bool is_free() const { return m_unfinished == 0; }

  /// Calls `visit` with each edge from a node that has not ended.
  template <typename Visit>
  void for_each_unfinished(Visit visit) const {
    if (is_free()) return;
    for (const edge& incoming : m_incoming) {
      if (incoming.from != nullptr) visit(incoming);
    }
  }

  template <typename Visit>
  void for_each_successor(Visit visit) const {
    for (const outgoing_edge& outgoing : m_outgoing) visit(static_cast<Node&>(*outgoing.to));
  }

  /// Makes an edge from that node pass failure. False if there is none.
  bool need(const Node& predecessor) {
    for (edge& incoming : m_incoming) {
      if (incoming.from == &predecessor) return incoming.passes_failure = true;
    }
    return false;
  }

 private:
  friend class scheduler<Node>;

  /// Position `index` among the incoming edges of `to`.
  struct outgoing_edge {
    vertex* to;
    std::size_t index;
  };

  boost::container::small_vector<edge, 2, pooled<edge>> m_incoming;
  boost::container::small_vector<outgoing_edge, 1, pooled<outgoing_edge>> m_outgoing;
  boost::intrusive::list_member_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> m_offer;
  failure m_doom;
  /// Incoming edges that are not open. Never more than `m_unfinished`.
  std::uint32_t m_closed = 0;
  std::uint32_t m_unfinished = 0;
  bool m_deferred = false;
  bool m_started = false;
};

/// The order of a graph's nodes, as a state machine: add nodes, ask which may start, report what started and ended.
///
/// To start a node is to hand it on, to the worker or to the driver, which keeps the order from there. So a node may be
/// offered while predecessors that have started are unfinished. Nothing is looked up, nothing recurses, and the cost is
/// linear in nodes and edges.
template <typename Node>
class scheduler {
 public:
  using node = vertex<Node>;

  /// The node is offered once every edge that is added before the next `next_offer` is open.
  void add(node& added) { offer(added); }

  /// For a node that has not started, from one that has not ended. If it had been offered, it will be again, once this
  /// edge too is open.
  void add_edge(node& target, const typename node::edge& incoming) {
    node& source = *incoming.from;
    assert(!target.m_started && &source != &target);
    source.m_outgoing.push_back({&target, target.m_incoming.size()});
    target.m_incoming.push_back(incoming);
    ++target.m_unfinished;
    if (incoming.opens_when == gate::started && source.m_started) return offer(target);
    ++target.m_closed;
    target.m_offer.unlink();
  }

  /// The next node whose edges are all open, or null. The caller starts it, ends it, defers it, or keeps it for later.
  [[nodiscard]] Node* next_offer() {
    if (m_offers.empty()) return nullptr;
    node& first = m_offers.front();
    m_offers.pop_front();
    return static_cast<Node*>(&first);
  }

  /// Asks for the node to be offered again when all its predecessors have ended, unless it starts meanwhile.
  void defer(node& target) {
    target.m_deferred = !target.is_free();
    if (!target.m_deferred) offer(target);
  }

  void start(node& source) {
    assert(!source.m_started && source.m_closed == 0);
    source.m_started = true;
    source.m_deferred = false;
    source.m_offer.unlink();
    for (const auto [target, index] : source.m_outgoing) {
      if (target->m_incoming[index].opens_when != gate::started) continue;
      --target->m_closed;
      offer(*target);
    }
  }

  /// For a node whose predecessors have all ended. Passes `cause` along the edges that carry failure.
  void end(node& source, const failure& cause) {
    assert(source.is_free());
    source.m_offer.unlink();
    for (const auto [target, index] : source.m_outgoing) {
      auto& incoming = target->m_incoming[index];
      incoming.from = nullptr;
      if (incoming.passes_failure) target->doom(cause);
      const bool opens = incoming.opens_when == gate::ended || !source.m_started;
      if (opens) --target->m_closed;
      const bool resumes = --target->m_unfinished == 0 && std::exchange(target->m_deferred, false);
      if (opens || resumes) offer(*target);
    }
  }

 private:
  void offer(node& target) {
    if (target.m_closed == 0 && !target.m_offer.is_linked()) m_offers.push_back(target);
  }

  boost::intrusive::list<node, boost::intrusive::member_hook<node, decltype(node::m_offer), &node::m_offer>,
                         boost::intrusive::constant_time_size<false>>
      m_offers;
};

}  // namespace clmux::common
