#include "client/core/graph/waiting.hpp"

namespace clmux::detail {
namespace {

/// Bounds a wait that the program did not ask for, since a kernel may be waiting for the program's next step.
constexpr std::chrono::seconds garbage_patience{30};

/// The awaited node's own link if it has one, or else any that has work.
const std::shared_ptr<link>& link_to_watch(const runtime::transaction& waiting, const node& awaited) {
  static const std::shared_ptr<link>& none = *new std::shared_ptr<link>;
  const std::shared_ptr<link>* chosen = &none;
  for (const std::shared_ptr<link>& through : waiting.links()) {
    if (through->is_paused) continue;
    if (through.get() == link_for(awaited)) return through;
    if (through->window.outstanding() != 0) chosen = &through;
  }
  return *chosen;
}

/// `awaited()` runs under the mutex. It gives a node that is still awaited, or null once the wait is over.
template <typename Awaited>
bool wait(runtime& process, Awaited awaited, runtime::deadline limit) {
  const runtime::transaction waiting{process};
  for (;;) {
    waiting.settle();
    const node* unfinished = awaited();
    if (unfinished == nullptr) return true;
    if (const auto* work = std::get_if<device_work>(&unfinished->work); work == nullptr || !work->awaited) {
      for (const std::shared_ptr<link>& through : waiting.links()) {
        if (!through->is_paused) through->entries().await_entries();
      }
    }
    if (limit && common::clock::now() >= *limit) return false;
    waiting.sleep(std::shared_ptr{link_to_watch(waiting, *unfinished)}, limit);
  }
}

/// Whether the node will end with no further step by the program.
bool ends_unaided(const node& subject) {
  return subject.has_started() && (link_for(subject) != nullptr || std::holds_alternative<copy_work>(subject.work));
}

}  // namespace

bool wait_for_end(runtime& process, const node_state& awaited, runtime::deadline limit) {
  return awaited.has_ended() || wait(
                                    process, [&] { return awaited.unfinished; }, limit);
}

bool wait_for_group(runtime& process, const node_group& awaited, runtime::deadline limit) {
  std::optional<common::node_id> newest;
  const auto oldest = [&]() -> const node* {
    if (awaited.unfinished.empty()) return nullptr;
    newest = newest.value_or(awaited.unfinished.back().rank);
    return awaited.unfinished.front().rank <= *newest ? &awaited.unfinished.front() : nullptr;
  };
  return wait(process, oldest, limit);
}

void wait_for_start(runtime& process, const node_state& awaited) {
  const auto unstarted = [&] { return awaited.status == node_status::waiting ? awaited.unfinished : nullptr; };
  wait(process, unstarted, {});
}

void catch_up(runtime& process, const std::shared_ptr<link>& through) {
  wait_for_end(process, *process.add({.work = device_work{through}}));
}

bool wait_for_garbage(runtime& process) {
  const common::clock::time_point limit = common::clock::now() + garbage_patience;
  node_ref holder;
  while (common::clock::now() < limit) {
    node_ref next;
    {
      const runtime::transaction looking{process};
      looking.settle();
      if (holder && holder->has_ended()) return true;
      for (const auto& [id, each] : looking.graph().nodes()) {
        const bool holds = std::ranges::any_of(each.uses, [](const use& used) { return used.data->is_abandoned(); });
        if (holds && (!holder || id < holder->id)) holder = each.state;
        // The newest, so that a long backlog is searched seldom.
        if (ends_unaided(each) && (!next || id > next->id)) next = each.state;
      }
      if (!holder || !next) return false;
      if (ends_unaided(*holder->unfinished)) next = holder;
    }
    if (!wait_for_end(process, *next, limit)) break;
  }
  return false;
}

}  // namespace clmux::detail
