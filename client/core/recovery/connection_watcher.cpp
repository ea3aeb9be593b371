#include "client/core/recovery/connection_watcher.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include "client/core/graph/graph_reports.hpp"
#include "client/core/memory/trimming.hpp"
#include "client/core/recovery/reconnect.hpp"
#include "common/os/thread.hpp"

namespace clmux::detail {

connection_watcher& connection_watcher::get() {
  static auto& instance = *new connection_watcher{runtime::get()};
  return instance;
}

common::result<std::shared_ptr<link>> connection_watcher::attach(const std::string& directory,
                                                                 const v1::Device& device) {
  const std::uint64_t start_ns = common::now_ns();
  auto remote = session::attach({directory, device, [this] { const runtime::transaction reaping{*m_process}; }});
  if (!remote) return common::pass_on(remote);
  return start().map([&] {
    std::shared_ptr<link> made = m_process->add_link(std::move(*remote));
    common::ring_doorbell(m_doorbell);
    const runtime::transaction reporting{*m_process};
    report_start(*made, start_ns);
    return made;
  });
}

common::result<> connection_watcher::start() {
  const std::lock_guard lock{m_start_mutex};
  if (wake_trimmer.load() != nullptr) return {};
  auto doorbell = common::make_doorbell();
  if (!doorbell) return common::pass_on(doorbell);
  m_doorbell = std::move(*doorbell);
  return m_process->pool()
      .start()
      .and_then([this] { return common::start_thread("clmux", [this] { run(); }); })
      .map([] { wake_trimmer = [] { common::ring_doorbell(get().m_doorbell); }; });
}

void connection_watcher::run() {
  for (;;) {
    const int timeout = trim_when_due();
    std::vector<std::pair<std::shared_ptr<link>, std::shared_ptr<connection>>> links;
    std::vector<pollfd> watched{{m_doorbell.get(), POLLIN}};
    {
      // A transaction reads the completions, which is all that a Notice asks for.
      const runtime::transaction reaping{*m_process};
      for (const std::shared_ptr<link>& through : reaping.links()) {
        if (through->is_paused) continue;
        links.emplace_back(through, through->remote->current());
        watched.push_back({links.back().second->socket().get(), POLLIN});
      }
    }
    if (::poll(watched.data(), watched.size(), timeout) <= 0) continue;

    if (eventfd_t rings = 0; watched[0].revents != 0) ::eventfd_read(m_doorbell.get(), &rings);
    for (std::size_t index = 0; index < links.size(); ++index) {
      if (watched[index + 1].revents != 0) read_notices(links[index].first, links[index].second);
    }
  }
}

int connection_watcher::trim_when_due() {
  const common::clock::time_point now = common::clock::now();
  if (m_trim_at && now >= *m_trim_at) {
    m_trim_at.reset();
    is_trim_requested = false;
    const bool has_spares = m_process->trim(now - spare_keep_time);
    const bool lacks_threads = m_process->pool().review(now);
    if (trim_host_memory(now - segment_keep_time) || has_spares || lacks_threads) is_trim_requested = true;
  }
  if (!m_trim_at && is_trim_requested) m_trim_at = now + trim_interval;
  return m_trim_at ? static_cast<int>(std::chrono::ceil<std::chrono::milliseconds>(*m_trim_at - now).count()) : -1;
}

void connection_watcher::read_notices(const std::shared_ptr<link>& through, const std::shared_ptr<connection>& worker) {
  if (const std::optional<disconnection> how = worker->read_notices())
    return begin_reconnect(*m_process, through, worker, *how, [this] { common::ring_doorbell(m_doorbell); });
  const std::uint64_t question = worker->take_question();
  if (question == 0) return;
  const runtime::transaction answering{*m_process};
  v1::Entry answer;
  *answer.mutable_pending() = describe_pending(answering.graph());
  answer.mutable_pending()->set_question(question);
  through->send(answer);
}

}  // namespace clmux::detail
