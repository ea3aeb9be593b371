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

/// Settles what the last worker left. Returns whether the link is worth moving; if not, it has ended.
bool take_stock(runtime& process, const std::shared_ptr<link>& left, const connection& lost, const handover* saved,
                const common::error& cause) {
  const runtime::transaction failing{process};
  if (saved != nullptr) take_handover(failing.graph(), *left, saved->message(), cause);
  if (saved == nullptr) left->remote->note_crash(cause);
  if (saved != nullptr && saved->message().complete()) return true;

  // Nodes that never started may count on what was in a discrete device's memory.
  const bool can_resend = saved == nullptr && take_progress(failing.graph(), *left, lost.progress(), cause) &&
                          left->memory == place::segment;
  if (!can_resend) lose_worker(failing.graph(), *left, cause);
  if (left->memory != place::segment) left->memory = failing.new_place();
  // With nothing to carry on with and no name to keep, the next call attaches anew.
  const bool is_needed = saved != nullptr || has_nodes_on(failing.graph(), *left) || left->remote->is_awaited() ||
                         left->remote->has_published();
  if (is_needed && !left->remote->has_lease()) return true;
  give_up(failing, left, cause);
  return false;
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
  if (!take_stock(process, left, lost, saved.get(), cause)) return false;

  auto next = left->remote->find_next(saved.get());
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
