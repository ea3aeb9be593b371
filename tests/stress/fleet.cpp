#include "tests/stress/fleet.hpp"

#include <algorithm>
#include <sstream>
#include <thread>
#include <utility>

#include <fmt/format.h>

namespace clmux::test::stress {
namespace {

/// How long after a fault a running client on a busy machine may still send commands to the worker that has gone.
constexpr clock::duration notice_time = 1500ms;

}  // namespace

clock::time_point fleet::client::least_heard() const {
  return std::ranges::min(threads, {}, &thread_state::heard).heard;
}

/// One that is stuck must be left alive, so that it misses its deadline.
bool fleet::client::is_working() const { return !leaving && clock::now() < least_heard() + 1500ms; }

fleet::fleet(std::vector<const domain*> domains, settings chosen)
    : m_domains{std::move(domains)},
      m_settings{std::move(chosen)},
      m_births{m_settings.seed + 1},
      m_blows{m_settings.seed + 2} {}

void fleet::start(const domain& home, bool mortal, std::optional<client_kind> kind) {
  std::vector<std::size_t> devices = m_settings.devices;
  if (mortal && m_births() % 3 != 0) devices = {devices[m_births() % devices.size()]};
  const std::size_t threads = 2 + m_births() % 2;
  const char* transport = m_births() % 2 == 0 ? "ring" : "grpc";
  const bool is_opencl = kind ? kind == client_kind::opencl : m_births() % 3 == 0;
  totals["OpenCL clients"] += is_opencl ? 1 : 0;
  std::vector<std::string> arguments{is_opencl ? "opencl" : "graphs", std::to_string(m_births()),
                                     std::to_string(threads)};
  for (const std::size_t device : devices) arguments.push_back(std::to_string(device));
  m_clients.push_back({
      .child = home.home->start_client(arguments, home.label, {{"CLMUX_TRANSPORT", transport}}),
      .description = fmt::format("CLMUX_DOMAIN={} CLMUX_TRANSPORT={} stress-client {}", home.label, transport,
                                 fmt::join(arguments, " ")),
      .home = &home,
      .devices = devices,
      .mortal = mortal,
      .is_opencl = is_opencl,
      .threads = std::vector<thread_state>(threads),
  });
  if (m_fault) m_clients.back().excuses.push_back(*m_fault);
}

void fleet::launch(std::optional<client_kind> lasting) {
  for (const domain* home : m_domains) {
    start(*home, false, lasting);
    for (std::size_t count = 0; count < m_settings.mortals_per_domain; ++count) start(*home, true);
  }
  run_until("the clients' start", [&] {
    return std::ranges::none_of(m_clients,
                                [](const client& each) { return each.least_heard() == clock::time_point{}; });
  });
  m_next_blow = clock::now();
}

void fleet::retire() {
  m_next_blow.reset();
  for (client& each : m_clients) {
    if (each.stopped_until) resume(each);
    if (!std::exchange(each.leaving, true)) each.child.close_input();
  }
  run_until("the clients' exit", [&] { return m_clients.empty(); });
}

void fleet::run_for(clock::duration length) {
  for (const auto end = clock::now() + length; clock::now() < end;) tick();
}

void fleet::run_until(const std::string& awaited, const std::function<bool()>& condition) {
  // Later than a client's own deadline, whose report says more.
  for (const auto end = clock::now() + m_settings.deadline + 10s; !condition(); tick()) {
    if (clock::now() > end) throw std::runtime_error{"a hang: still waiting for " + awaited};
  }
}

void fleet::await_recovery(const domain& victims, clock::time_point since) {
  const auto has_recovered = [&](const client& each) {
    return each.home != &victims || each.born > since ||
           std::ranges::all_of(each.threads, [&](const thread_state& thread) { return thread.clean > since; });
  };
  run_until("the clients of '" + victims.label + "' to recover",
            [&] { return std::ranges::all_of(m_clients, has_recovered); });
}

void fleet::begin_fault(const excuse& fault) {
  m_fault = fault;
  for (client& each : m_clients) each.excuses.push_back(fault);
}

void fleet::end_fault() {
  const auto until = clock::now() + notice_time;
  m_fault->until = until;
  for (client& each : m_clients) each.excuses.back().until = until;
  run_for(notice_time);
  m_fault.reset();
}

void fleet::tick() {
  std::this_thread::sleep_for(20ms);
  for (auto at = m_clients.begin(); at != m_clients.end();) {
    if (watch(*at)) {
      ++at;
      continue;
    }
    if (m_next_blow) start(*at->home, true);
    at = m_clients.erase(at);
  }
  if (m_next_blow && clock::now() >= *m_next_blow) harass();
}

void fleet::harass() {
  const std::uint64_t roll = m_blows() % 100;
  const auto victim = std::next(m_clients.begin(), static_cast<std::ptrdiff_t>(m_blows() % m_clients.size()));
  const bool is_newborn = victim->least_heard() == clock::time_point{} && clock::now() < victim->born + 300ms;
  if (roll < 80 && victim->mortal && victim->is_working()) {
    ++totals["kills of working clients"];
    kill(victim);
  } else if (roll < 10 && victim->mortal && is_newborn) {
    ++totals["kills of starting clients"];
    kill(victim);
  } else if (roll >= 80 && roll < 85 && victim->mortal && victim->is_working() && !victim->stopped_until) {
    ++totals["clean exits"];
    victim->leaving = true;
    victim->child.close_input();
  } else if (roll >= 90 && victim->is_working() && !victim->stopped_until) {
    ++totals["stops"];
    victim->child.signal(SIGSTOP);
    victim->stopped_at = clock::now();
    victim->stopped_until = victim->stopped_at + m_blows() % 2500 * 1ms;
  } else {
    return;
  }
  m_next_blow = clock::now() + m_blows() % 300 * 1ms;
}

void fleet::resume(client& subject) {
  subject.child.signal(SIGCONT);
  subject.running_since = clock::now();
  // It can notice only now what happened while it was stopped.
  for (excuse& each : subject.excuses) {
    if (each.until > subject.stopped_at) each.until = std::max(each.until, subject.running_since + notice_time);
  }
  subject.stopped_until.reset();
}

void fleet::kill(std::list<client>::iterator victim) {
  victim->child.signal(SIGKILL);
  const int status = victim->child.wait();
  listen(*victim);
  if (status != 128 + SIGKILL) blame(*victim, fmt::format("died unkilled, with status {}", status));
  start(*victim->home, true);
  m_clients.erase(victim);
}

bool fleet::watch(client& subject) {
  const bool running = is_running(subject.child.pid());
  listen(subject);
  if (!running) {
    const int status = subject.child.wait();
    if (status != 0 || !subject.leaving) blame(subject, fmt::format("died unkilled, with status {}", status));
  } else if (subject.stopped_until) {
    if (clock::now() >= *subject.stopped_until) resume(subject);
  } else if (clock::now() > std::max(subject.least_heard(), subject.running_since) + m_settings.deadline) {
    blame(subject, fmt::format("hangs: a thread has finished no graph in {:.0f} s", seconds_in(m_settings.deadline)));
  }
  return running;
}

void fleet::listen(client& subject) {
  while (subject.child.output().find('\n') != std::string::npos) {
    const std::string line = subject.child.read_line();
    std::istringstream words{line};
    std::string kind;
    std::size_t thread = 0;
    std::uint64_t began = 0;
    bool clean = false;
    if (words >> kind >> thread >> began >> clean && kind == "graph") {
      ++totals[subject.is_opencl ? "OpenCL graphs" : "graphs"];
      subject.threads.at(thread).heard = clock::now();
      if (clean) subject.threads.at(thread).clean = time_from(began);
      for (excuse& each : subject.excuses) {
        if (std::ranges::min(subject.threads, {}, &thread_state::clean).clean > each.until)
          each.recovered = std::min(each.recovered, clock::now());
      }
    } else if (kind == "error") {
      judge_error(subject, line);
    } else {
      blame(subject, kind == "wrong" ? "got a wrong result" : "said: " + line);
    }
  }
}

void fleet::judge_error(client& subject, const std::string& line) {
  std::istringstream words{line};
  std::string kind;
  std::string code;
  std::uint64_t since = 0;
  std::uint64_t until = 0;
  std::string text;
  std::getline(words >> kind >> code >> since >> until >> std::ws, text);
  const auto explains = [&](const excuse& fault) {
    if (fault.victims != subject.home || time_from(until) < fault.from) return false;
    if (time_from(since) > (code == "lost-shared" ? fault.recovered : fault.until)) return false;
    if (fault.device && std::ranges::count(subject.devices, *fault.device) == 0) return false;
    if (code == "start") return true;
    return !fault.newcomers_only && (code.starts_with("lost") || (code == "unavailable" && !fault.device));
  };
  if (std::ranges::none_of(subject.excuses, explains)) {
    blame(subject, fmt::format("got an error that no fault explains, for work from {:.2f} s to {:.2f} s ago: [{}] {}",
                               seconds_in(clock::now() - time_from(since)), seconds_in(clock::now() - time_from(until)),
                               code, text));
  }
  ++totals["explained errors"];
}

void fleet::blame(const client& subject, const std::string& what) {
  throw std::runtime_error{
      fmt::format("{}client {} ({}) {}", subject.child.errors(), subject.child.pid(), subject.description, what)};
}

}  // namespace clmux::test::stress
