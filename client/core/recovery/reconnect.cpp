#include "client/core/recovery/reconnect.hpp"

#include <cstdio>

#include "client/core/recovery/link_changes.hpp"
#include "common/base/text.hpp"
#include "common/os/thread.hpp"
#include "common/protocol/channel.hpp"

namespace clmux::detail {
namespace {

common::error replaced(const link& left, const v1::Handover& message) {
  return {common::error_code::device_lost, fmt::format("the worker for '{}' had to stop, as {}",
                                                       common::printable(left.device().name()), message.reason())};
}

void give_up(const runtime::transaction& ending, const std::shared_ptr<link>& left, const common::error& cause) {
  end_link(ending.graph(), *left, cause);
  left->remote->end(cause);
  std::erase(ending.links(), left);
  if (ending.graph().traced_link == left.get()) ending.graph().traced_link = nullptr;
}

/// What becomes of a link whose worker has gone.
enum class next_step { none, attach, attach_and_reclaim };

/// Fails the nodes that depend on the lost worker. Ends the link too, unless it has something to take to the next
/// worker.
next_step write_off(const runtime::transaction& failing, const std::shared_ptr<link>& left, bool was_planned,
                    bool can_resend, const common::error& cause) {
  const bool is_discrete = left->memory != place::segment;
  if (!can_resend) lose_worker(failing.graph(), *left, cause);
  if (!can_resend && is_discrete) left->lose_memory(failing.new_place());
  const bool reclaims = can_resend && is_discrete && left->remote->has_buffers();
  // With nothing to carry on with and nothing to keep, the next call attaches anew.
  const bool is_needed = was_planned || reclaims || has_nodes_on(failing.graph(), *left) ||
                         left->remote->is_awaited() || left->remote->has_published();
  if (is_needed && !left->remote->has_lease()) return reclaims ? next_step::attach_and_reclaim : next_step::attach;
  give_up(failing, left, cause);
  return next_step::none;
}

/// Ends or keeps each node, by what the lost worker's handover or progress record says of it.
next_step take_stock(runtime& process, const std::shared_ptr<link>& left, const connection& lost, const handover* saved,
                     const common::error& cause) {
  const runtime::transaction failing{process};
  if (saved != nullptr) take_handover(failing.graph(), *left, saved->message(), cause);
  if (saved == nullptr) left->remote->note_crash(cause);
  if (saved != nullptr && saved->message().complete()) return next_step::attach;

  const bool never_started = saved != nullptr || take_progress(failing.graph(), *left, lost.progress(), cause);
  // Nodes that never started may count on what was in a discrete device's memory.
  const bool can_resend = never_started && (left->memory == place::segment || left->remote->is_kept());
  return write_off(failing, left, saved != nullptr, can_resend, cause);
}

/// Returns whether the link has arrived.
bool reconnect(runtime& process, const std::shared_ptr<link>& left, const connection& lost,
               std::shared_ptr<const handover> saved) {
  common::error cause = saved ? replaced(*left, saved->message())
                              : common::error{common::error_code::device_lost, left->remote->exit_report_of(lost)};
  if (saved && !saved->message().output().empty()) {
    std::fwrite(saved->message().output().data(), 1, saved->message().output().size(), stdout);
    std::fflush(stdout);
  }
  const next_step step = take_stock(process, left, lost, saved.get(), cause);
  if (step == next_step::none) return false;

  auto next = left->remote->find_next(saved.get(), step == next_step::attach_and_reclaim);
  if (!next && step == next_step::attach_and_reclaim && next.error().code != common::error_code::daemon_unavailable) {
    if (write_off(runtime::transaction{process}, left, saved != nullptr, false, cause) == next_step::none) return false;
    next = left->remote->find_next(saved.get(), false);
  }
  const runtime::transaction moving{process};
  if (!next) {
    left->saved_state = std::move(saved);
    cause.message += fmt::format("; and no other took over ({})", next.error().message);
    give_up(moving, left, cause);
    return false;
  }
  left->remote->arrive(std::move(*next));
  resume_link(moving.graph(), *left);
  return true;
}

}  // namespace

void begin_reconnect(runtime& process, const std::shared_ptr<link>& left, const std::shared_ptr<connection>& lost,
                     const disconnection& how, std::function<void()> on_arrival) {
  {
    const runtime::transaction pausing{process};
    pause_link(pausing.graph(), *left);
    common::wake_all(lost->entries().wake());
    left->was_expelled = how.expulsion.has_value();
    if (how.expulsion) return give_up(pausing, left, *how.expulsion);
  }
  const auto carry_on = [&process, left, lost, saved = how.saved_state, on_arrival = std::move(on_arrival)] {
    if (reconnect(process, left, *lost, saved)) on_arrival();
  };
  if (!common::start_thread("clmux-reconnect", carry_on)) carry_on();
}

}  // namespace clmux::detail
