// The library's own thread, and how a session finds the next worker when its own has gone.

#include <poll.h>
#include <pthread.h>
#include <sys/eventfd.h>

#include <cstdio>
#include <thread>

#include "client/core/graph/runtime.hpp"
#include "common/base/text.hpp"
#include "common/protocol/channel.hpp"

namespace clmux::detail {
namespace {

using common::error_code;

common::error replaced(const link& left, const v1::Handover& message) {
  return {error_code::device_lost, fmt::format("the worker for '{}' had to stop, as {}",
                                               common::printable(left.device().name()), message.reason())};
}

}  // namespace

void runtime::watch_sockets() {
  ::pthread_setname_np(::pthread_self(), "clmux");
  for (;;) {
    std::vector<std::pair<std::shared_ptr<link>, std::shared_ptr<connection>>> links;
    // Taken first, since this thread starts before the doorbell is in its place.
    std::unique_lock lock{m_mutex};
    std::vector<pollfd> watched{{m_doorbell.get(), POLLIN}};
    for (const std::shared_ptr<link>& through : m_links) {
      if (through->is_paused) continue;
      links.emplace_back(through, through->remote->current());
      watched.push_back({links.back().second->socket().get(), POLLIN});
    }
    lock.unlock();
    if (::poll(watched.data(), watched.size(), -1) <= 0) continue;

    if (eventfd_t rings = 0; watched[0].revents != 0) ::eventfd_read(m_doorbell.get(), &rings);
    for (std::size_t index = 0; index < links.size(); ++index) {
      if (watched[index + 1].revents == 0) continue;
      if (std::optional<disconnection> how = links[index].second->read_notices()) {
        begin_reconnect(links[index].first, links[index].second, *how);
      } else {
        const transaction reaping;
        if (const std::uint64_t question = links[index].second->take_question()) {
          v1::Entry answer;
          *answer.mutable_pending() = m_graph.describe_pending();
          answer.mutable_pending()->set_question(question);
          links[index].first->remote->send(answer);
        }
      }
    }
  }
}

void runtime::begin_reconnect(const std::shared_ptr<link>& left, const std::shared_ptr<connection>& lost,
                              const disconnection& how) {
  {
    const transaction pausing;
    m_graph.pause(*left);
    left->remote->leave();
    common::wake_all(lost->entries().wake());
    left->was_expelled = how.expulsion.has_value();
    if (how.expulsion) return end(left, *how.expulsion);
  }
  const auto carry_on = [this, left, lost, saved_state = how.saved_state] { reconnect(left, *lost, saved_state); };
  try {
    std::thread{carry_on}.detach();
  } catch (const std::system_error&) {
    carry_on();
  }
}

void runtime::reconnect(const std::shared_ptr<link>& left, const connection& lost,
                        std::shared_ptr<const handover> saved_state) {
  common::error cause = saved_state ? replaced(*left, saved_state->message())
                                    : common::error{error_code::device_lost, left->remote->exit_report_of(lost)};
  if (saved_state && !saved_state->message().output().empty()) {
    std::fwrite(saved_state->message().output().data(), 1, saved_state->message().output().size(), stdout);
    std::fflush(stdout);
  }
  {
    const transaction failing;
    if (saved_state) m_graph.take_handover(*left, saved_state->message(), cause);
    if (!saved_state) left->remote->note_crash(cause);
    if (!saved_state || !saved_state->message().complete()) {
      m_graph.lose_worker(*left, cause);
      if (left->memory != place::segment) left->memory = place{++m_places};
      // With nothing to carry on with and no name to keep, the next call attaches anew.
      const bool is_needed =
          saved_state || m_graph.has_nodes_on(*left) || left->remote->is_awaited() || left->remote->has_published();
      if (!is_needed || left->remote->has_lease()) return end(left, cause);
    }
  }

  auto next = left->remote->find_next(saved_state.get());
  const transaction moving;
  if (!next) {
    left->saved_state = std::move(saved_state);
    cause.message += fmt::format("; and no other took over ({})", next.error().message);
    return end(left, cause);
  }
  left->remote->arrive(std::move(*next));
  m_graph.resume(*left);
  common::ring_doorbell(m_doorbell);
}

void runtime::end(const std::shared_ptr<link>& left, const common::error& cause) {
  m_graph.end_link(*left, cause);
  left->remote->end(cause);
  std::erase(m_links, left);
}

}  // namespace clmux::detail
