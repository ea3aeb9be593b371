#include "client/core/graph/runtime.hpp"

#include <thread>

#include "common/protocol/channel.hpp"

namespace clmux::detail {
namespace {

using common::node_id;

thread_local node_id finishing_node{};

}  // namespace

runtime& runtime::get() {
  static auto& instance = *new runtime;
  return instance;
}

runtime::transaction::transaction() : m_runtime{&get()}, m_lock{m_runtime->m_mutex} { m_runtime->reap(); }

runtime::transaction::~transaction() {
  m_runtime->settle();
  m_runtime->release(m_lock);
}

common::result<std::shared_ptr<link>> runtime::attach(const std::string& directory, const v1::Device& device) try {
  auto remote = session::attach({directory, device, [] { const transaction reaping; }});
  if (!remote) return common::pass_on(remote);
  auto made = make_parent_owned<link>(std::move(*remote));

  const std::lock_guard lock{m_mutex};
  if (!m_doorbell) {
    auto doorbell = common::make_doorbell();
    if (!doorbell) return common::pass_on(doorbell);
    std::thread{[this] { watch_sockets(); }}.detach();
    m_doorbell = std::move(*doorbell);
  }
  if (!made->device().in_place()) made->memory = place{++m_places};
  m_links.push_back(made);
  common::ring_doorbell(m_doorbell);
  return made;
} catch (const std::system_error& failure) {
  return common::fail(common::error_code::limit_exceeded, "cannot start a thread ({}): raise `ulimit -u`",
                      failure.what());
}

node_ref runtime::add(node_request&& request) {
  node_ref state = request.state;
  const transaction adding;
  m_graph.add(std::move(request));
  return state;
}

void runtime::end_hold(const node_state& hold) {
  const transaction ending;
  m_graph.end_host_node(hold.id, {});
}

void runtime::send(const std::weak_ptr<link>& through, v1::Entry& entry) {
  const std::shared_ptr<link> target = through.lock();
  const std::lock_guard lock{m_mutex};
  if (target && !target->has_ended) target->remote->send(entry);
}

void runtime::catch_up(const std::shared_ptr<link>& through) {
  // The ends of nodes release their storage, which must come first.
  { const transaction reaping; }
  await_releases();
  wait_for_end(*add({.work = device_work{through}}));
}

std::vector<command_error> runtime::take_errors(node_group& from) {
  const std::lock_guard lock{m_mutex};
  return std::exchange(from.errors, {});
}

void runtime::collect_garbage_promptly() {
  const transaction marking;
  for (const std::shared_ptr<link>& through : m_links) through->holds_garbage = true;
}

bool runtime::wait(const awaited_node& awaited, deadline limit) {
  std::unique_lock lock{m_mutex};
  for (;;) {
    reap();
    settle();
    const node_id unfinished = awaited();
    if (unfinished == node_id{} || (limit && common::clock::now() >= *limit)) {
      if (auto* work = m_graph.ended.empty() ? nullptr : std::get_if<device_work>(&m_graph.ended.back()->work))
        m_scrap.Swap(&work->command);
      release(lock);
      return unfinished == node_id{};
    }
    // A watcher must do nothing but wait, since others count on it to reap.
    if (!m_graph.ended.empty()) {
      release(lock);
      lock.lock();
      continue;
    }
    const std::shared_ptr<link> watched = link_to_watch(unfinished);
    const std::shared_ptr<connection> carrying = watched ? watched->remote->current() : nullptr;
    carrier* entries = watched ? &carrying->entries() : nullptr;
    common::wake_word& word = watched ? entries->wake() : m_local_wake;
    const std::uint32_t seen = word.changes.load();
    // Whatever came before `seen` was read gives no later wake-up.
    if (watched && entries->has_completions()) continue;
    std::size_t& watchers = watched ? watched->watchers : m_local_watchers;
    ++watchers;
    if (watched) entries->want_notice(false);
    m_scrap.clear_command();
    lock.unlock();
    common::await_change(word, seen, watched ? entries->spin_time() : std::chrono::microseconds{}, limit);
    lock.lock();
    --watchers;
  }
}

bool runtime::wait_for_end(const node_state& awaited, deadline limit) {
  return awaited.has_ended() || wait([&] { return awaited.has_ended() ? node_id{} : awaited.id; }, limit);
}

bool runtime::wait_for_group(const node_group& awaited, deadline limit) {
  std::optional<node_id> newest;
  return wait(
      [&] {
        const auto& unfinished = awaited.unfinished;
        if (unfinished.empty()) return node_id{};
        newest = newest.value_or(unfinished.back().rank);
        return unfinished.front().rank <= *newest ? unfinished.front().state->id : node_id{};
      },
      limit);
}

void runtime::wait_for_start(const node_state& awaited) {
  wait([&] { return awaited.status == node_status::waiting ? awaited.id : node_id{}; });
}

node_id runtime::finishing_host_node() { return finishing_node; }

void runtime::reap() {
  m_graph.traced_link = nullptr;
  for (const std::shared_ptr<link>& through : m_links) {
    if (!through->is_paused && through->remote->current()->is_traced()) m_graph.traced_link = through.get();
  }
  for (const std::shared_ptr<link>& through : m_links) m_graph.reap(*through);
}

void runtime::settle() {
  for (bool again = true; again;) {
    m_graph.advance(m_links);
    again = false;
    for (const std::shared_ptr<link>& through : m_links) {
      if (through->is_paused) continue;
      carrier& entries = through->remote->current()->entries();
      const bool matters = through->outstanding != 0 && (m_graph.has_local_nodes() || through->holds_garbage);
      const bool wanted = matters && through->watchers == 0;
      entries.want_notice(wanted);
      if (!wanted || !entries.has_completions()) continue;
      m_graph.reap(*through);
      again = true;
    }
  }
  for (host_job& job : m_graph.jobs) m_pool.post([this, job = std::move(job)]() mutable { run(job); });
  m_graph.jobs.clear();
  if (!std::exchange(m_graph.has_changed, false)) return;
  if (m_local_watchers != 0) common::wake_all(m_local_wake);
  for (const std::shared_ptr<link>& through : m_links) {
    if (through->watchers != 0 && !through->is_paused) common::wake_all(through->remote->current()->entries().wake());
  }
}

void runtime::release(std::unique_lock<std::mutex>& lock) {
  if (m_graph.ended.empty()) return lock.unlock();
  std::vector<std::unique_ptr<node>> ended = std::exchange(m_graph.ended, {});
  ++m_releasing;
  lock.unlock();
  ended.clear();
  if (--m_releasing == 0) common::wake_all(m_released);
}

void runtime::await_releases() {
  // Not for ever, since an OpenCL destructor callback among them may want a lock that this thread holds.
  const auto limit = common::clock::now() + std::chrono::seconds{1};
  for (;;) {
    const std::uint32_t seen = m_released.changes.load();
    if (m_releasing == 0 || common::clock::now() >= limit) return;
    common::await_change(m_released, seen, {}, limit);
  }
}

std::shared_ptr<link> runtime::link_to_watch(node_id awaited) const {
  const link* own = m_graph.link_of(awaited);
  std::shared_ptr<link> chosen;
  for (const std::shared_ptr<link>& through : m_links) {
    if (through->is_paused) continue;
    if (through.get() == own) return through;
    if (through->outstanding != 0) chosen = through;
  }
  return chosen;
}

void runtime::run(host_job& job) {
  transaction{}.graph().begin_host_node(job.id);
  host_outcome outcome;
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
  const transaction ending;
  m_graph.end_host_node(job.id, std::move(outcome));
}

}  // namespace clmux::detail
