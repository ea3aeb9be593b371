#include "client/core/graph/runtime.hpp"

#include "client/core/memory/host_memory.hpp"
#include "client/core/memory/trimming.hpp"
#include "common/protocol/channel.hpp"

namespace clmux::detail {
namespace {

thread_local common::node_id finishing_node{};

}  // namespace

runtime& runtime::get() {
  static auto& instance = *new runtime;
  return instance;
}

runtime::transaction::transaction(runtime& owner) : m_runtime{&owner} {
  m_runtime->m_mutex.lock();
  m_runtime->reap();
}

runtime::transaction::~transaction() {
  m_runtime->settle();
  m_runtime->m_mutex.unlock();
}

std::shared_ptr<link> runtime::add_link(std::unique_ptr<session> remote) {
  auto made = make_parent_owned<link>(std::move(remote), m_mutex);
  const transaction adding{*this};
  if (made->device().in_place()) {
    stagger_blocks();
  } else {
    made->memory = adding.new_place();
  }
  return m_links.emplace_back(std::move(made));
}

node_ref runtime::add(node_request&& request) {
  node_ref state = request.state;
  const transaction adding{*this};
  m_graph.add(std::move(request));
  return state;
}

void runtime::end_hold(const node_state& hold) {
  const transaction ending{*this};
  m_graph.end_host_node(hold.id, {});
}

std::vector<command_error> runtime::take_errors(node_group& from) {
  const std::lock_guard lock{m_mutex};
  if (from.refusals && from.refusals->count != from.refusals_told) {
    std::erase_if(from.refusals->untold, [&](const auto& refusal) { return refusal.queue.lock().get() == &from; });
    for (const refusal_log::entry& refusal : from.refusals->untold) {
      if (refusal.number > from.refusals_told) from.errors.push_back({*refusal.cause});
    }
    from.refusals_told = from.refusals->count;
  }
  return std::exchange(from.errors, {});
}

void runtime::note_garbage(bool promptly) {
  m_polls_ends = true;
  request_trim();
  if (!promptly) return;
  const transaction marking{*this};
  m_collects_promptly = true;
}

bool runtime::trim(common::clock::time_point stale_before) {
  const transaction trimming{*this};
  if (m_graph.nodes().empty()) m_polls_ends = false;
  bool has_spares = false;
  for (const std::shared_ptr<link>& through : m_links) has_spares |= through->spares.trim(stale_before);
  return has_spares || m_polls_ends;
}

common::node_id runtime::finishing_host_node() { return finishing_node; }

void runtime::reap() {
  m_graph.traced_link = nullptr;
  for (const std::shared_ptr<link>& through : m_links) {
    if (!through->is_paused && through->remote->current()->is_traced()) m_graph.traced_link = through.get();
  }
  for (const std::shared_ptr<link>& through : m_links) m_graph.reap(*through);
}

void runtime::settle() {
  for (;;) {
    do m_graph.advance(m_links);
    while (request_notices());
    for (host_job& job : m_graph.jobs) m_pool.post([this, job = std::move(job)]() mutable { run(job); });
    m_graph.jobs.clear();
    wake_waiters();
    if (m_graph.brief_jobs.empty()) return;

    const host_job job = std::move(m_graph.brief_jobs.front());
    m_graph.brief_jobs.pop_front();
    m_graph.begin_host_node(job.id);
    m_mutex.unlock_for([&] { job.task(); });
    reap();
    m_graph.end_host_node(job.id, {common::now_ns()});
  }
}

bool runtime::request_notices() {
  std::size_t sent = 0;
  for (const std::shared_ptr<link>& through : m_links) sent += through->window.outstanding();
  if (m_graph.nodes().empty()) m_collects_promptly = false;
  const bool ends_matter = m_graph.nodes().size() > sent || m_collects_promptly;

  bool has_reaped = false;
  for (const std::shared_ptr<link>& through : m_links) {
    if (through->is_paused) continue;
    // A staged read's bytes are copied to the program only when a thread reads the completions, and the program may
    // never wait.
    if (through->window.has_staged_reads() && !m_polls_ends.exchange(true)) request_trim();
    carrier& entries = through->entries();
    entries.publish();
    const bool wanted = ends_matter && through->window.outstanding() != 0 && through->watchers == 0;
    entries.want_notice(wanted);
    if (ends_matter || through->watchers != 0) entries.await_entries();
    if (!wanted || !entries.has_completions()) continue;
    m_graph.reap(*through);
    has_reaped = true;
  }
  return has_reaped;
}

void runtime::wake_waiters() {
  if (!std::exchange(m_graph.has_changed, false)) return;
  if (m_local_watchers != 0) common::wake_all(m_local_wake);
  for (const std::shared_ptr<link>& through : m_links) {
    if (through->watchers != 0 && !through->is_paused) common::wake_all(through->entries().wake());
  }
}

void runtime::sleep(const std::shared_ptr<link>& watched, deadline limit) {
  // Other threads count on a watcher to read the completions, so it must not go off to run queued work.
  if (m_mutex.has_queued()) {
    m_mutex.unlock();
    m_mutex.lock();
    return reap();
  }
  const std::shared_ptr<connection> carrying = watched ? watched->remote->current() : nullptr;
  carrier* entries = watched ? &carrying->entries() : nullptr;
  common::wake_word& word = watched ? entries->wake() : m_local_wake;
  const std::uint32_t seen = word.changes.load();
  // A completion that came before `seen` was read will cause no wake-up, so look for one now.
  if (watched && entries->has_completions()) return reap();
  std::size_t& watchers = watched ? watched->watchers : m_local_watchers;
  ++watchers;
  if (watched) entries->want_notice(false);
  m_mutex.unlock_for([&] { common::await_change(word, seen, watched ? entries->spin() : common::spinning{}, limit); });
  --watchers;
  reap();
}

void runtime::run(host_job& job) {
  transaction{*this}.graph().begin_host_node(job.id);
  host_outcome outcome;
  {
    const host_pool::may_block running{m_pool};
    try {
      if (job.runs) job.task();
    } catch (const std::exception& failure) {
      outcome.thrown = std::current_exception();
      outcome.reason = failure.what();
    } catch (...) {
      outcome.thrown = std::current_exception();
      outcome.reason = "something that is not a std::exception";
    }
    outcome.end_ns = common::now_ns();
    // Before the end, so that a program which has waited for the task holds the last copy of whatever it captured.
    finishing_node = job.id;
    job.task = nullptr;
    finishing_node = {};
  }
  const transaction ending{*this};
  m_graph.end_host_node(job.id, std::move(outcome));
}

}  // namespace clmux::detail
