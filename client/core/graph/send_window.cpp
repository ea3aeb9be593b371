#include "client/core/graph/send_window.hpp"

#include <cstring>

#include "client/session/session.hpp"

namespace clmux::detail {

/// The last quarter of the window is kept for nodes with no unfinished predecessor, so that no chain can block them.
bool send_window::has_room(bool is_free) const {
  const std::uint32_t size = m_remote->window();
  return m_outstanding < (is_free ? size : size - size / 4);
}

bool send_window::admit(node& offered) {
  offered.in_window.unlink();
  const bool is_free = offered.is_free();
  if (m_free_backlog.empty() && (is_free || m_chained_backlog.empty()) && has_room(is_free)) return true;
  (is_free ? m_free_backlog : m_chained_backlog).push_back(offered);
  return false;
}

node* send_window::admit_from_backlog() {
  for (const bool is_free : {true, false}) {
    for (node_queue& backlog = is_free ? m_free_backlog : m_chained_backlog; !backlog.empty() && has_room(is_free);) {
      node& first = backlog.front();
      backlog.pop_front();
      // A node that must not run is not sent. It has been deferred, and ends when it is offered again.
      if (!first.doomed_by()) return &first;
    }
  }
  return nullptr;
}

void send_window::clear_backlog() {
  m_free_backlog.clear();
  m_chained_backlog.clear();
}

void send_window::send(node& ready) {
  const auto& work = std::get<device_work>(ready.work);
  if (work.is_staged(wire::direction::upload)) std::memcpy(work.host, work.ordinary.data(), work.ordinary.size());
  if (work.is_staged(wire::direction::download)) m_read_targets.emplace_back(work.ordinary);
  m_sent.push_back(ready);
  ++m_outstanding;
  transmit(ready);
}

void send_window::send_again() {
  m_sent_count = 0;
  for (node& each : m_sent) transmit(each);
}

void send_window::remove(node& sent) {
  sent.in_window.unlink();
  --m_outstanding;
  const auto& work = std::get<device_work>(sent.work);
  if (!work.is_staged(wire::direction::download)) return;
  m_read_targets.erase(std::ranges::find_if(m_read_targets, [&](std::span<const std::byte> target) {
    return target.data() == work.ordinary.data() && target.size() == work.ordinary.size();
  }));
}

bool send_window::will_write_to(std::span<const std::byte> bytes) const {
  return std::ranges::any_of(m_read_targets, [&](std::span<const std::byte> target) { return overlap(target, bytes); });
}

void send_window::transmit(node& ready) {
  ready.sent_as = ++m_sent_count;
  const auto& work = std::get<device_work>(ready.work);
  m_header.id = ready.state->id;
  m_header.profiled = work.profiled;
  m_header.leased = work.leased;
  m_header.doomed = ready.doomed_by() != nullptr;
  m_header.awaited = work.awaited;
  m_header.most_priority = work.most_priority;
  m_header.after.clear();
  m_header.needs.clear();
  ready.for_each_unfinished([&](const node::edge& edge) {
    (edge.passes_failure ? m_header.needs : m_header.after).push_back(edge.from->state->id);
  });
  m_header.traced_after = ready.traced_after;
  m_header.name = ready.name;
  m_remote->current()->entries().send(m_header, work.command);
}

}  // namespace clmux::detail
