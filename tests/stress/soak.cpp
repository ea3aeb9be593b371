// Runs the fleet in three domains, and strikes at their workers and daemons, one fault at a time.

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "tests/stress/fleet.hpp"
#include "tests/stress/footprint.hpp"
#include "tests/stress/modes.hpp"

namespace clmux::test::stress {
namespace {

/// Workers that crash in quicker succession are started again only after a pause.
constexpr clock::duration crash_spacing = 7s;
/// How long the library waits for the next daemon after a planned stop.
constexpr clock::duration restart_time = 3s;

std::vector<std::size_t> choose_devices(const site& home, std::vector<std::size_t> wanted) {
  const std::vector<std::string> names = home.devices();
  if (wanted.empty()) wanted = names.size() < 2 ? std::vector<std::size_t>{0} : std::vector<std::size_t>{0, 1};
  for (const std::size_t index : wanted) {
    if (index >= names.size())
      throw std::runtime_error{fmt::format("there is no device {}: see `clmuxctl devices`", index)};
    fmt::print("device {}: {}\n", index, names[index]);
  }
  return wanted;
}

class campaign {
 public:
  explicit campaign(const soak_options& options)
      : m_options{options},
        m_random{options.seed},
        m_devices{choose_devices(m_lasting, options.devices)},
        m_fleet{{&m_steady, &m_troubled, &m_restarted},
                {options.seed, m_devices, options.clients / 3 - 1, std::chrono::seconds{options.deadline_seconds}}} {}

  void run() try {
    const auto length = std::chrono::duration_cast<clock::duration>(m_options.minutes * 1min);
    // Every worker must have cached each kind's program by the baseline, or that would count as a leak.
    for (const client_kind kind : {client_kind::library, client_kind::opencl}) {
      m_fleet.launch(kind);
      m_fleet.run_for(std::clamp<clock::duration>(length / 20, 1s, 30s));
      m_fleet.retire();
    }
    const footprint warm{m_lasting};
    m_lasting.limit("suspect_time=1s");

    m_fleet.launch();
    const auto end = clock::now() + length;
    auto next_report = clock::now() + 1min;
    // Each kind once, however short the run.
    for (const std::string& fault : m_options.faults) strike(fault);
    while (clock::now() < end) {
      m_fleet.run_for(m_random() % 1000 * 1ms);
      const std::string fault = any_fault();
      if (std::ranges::count(m_options.faults, fault) != 0) strike(fault);
      if (clock::now() < next_report) continue;
      print_totals();
      next_report += 1min;
    }
    m_fleet.retire();
    print_totals();
    m_lasting.check_log();
    m_mortal.check_log();
    const footprint emptied{m_mortal};
    // Its spare would count as a leak.
    m_lasting.end_label(m_troubled.label);
    warm.require_return(m_lasting, m_steady.label);
  } catch (const std::exception& /*failure*/) {
    m_lasting.dump();
    m_mortal.dump();
    print_totals();
    fmt::print(stderr, "--- the last faults:\n{}\n", fmt::join(m_history, "\n"));
    throw;
  }

 private:
  std::string any_fault() {
    constexpr std::array kinds{"worker", "worker",  "worker", "worker", "daemon",
                               "daemon", "restart", "orphan", "overrun"};
    return kinds.at(m_random() % kinds.size());
  }

  void print_totals() {
    std::string line = fmt::format("{:.0f} s", seconds_in(clock::now() - m_start));
    for (const auto& [name, count] : m_fleet.totals) line += fmt::format(", {} {}", count, name);
    fmt::print("{}\n", line);
  }

  void strike(const std::string& fault) {
    const std::size_t device = m_devices[m_random() % m_devices.size()];
    const bool on_daemon = fault == "daemon" || fault == "restart";
    const domain& victims = on_daemon ? m_restarted : m_troubled;
    // Or a client could be excused for a planned fault by the crash before it.
    m_fleet.await_recovery(victims, m_calm_since[&victims]);
    if (fault == "worker") m_fleet.run_for(m_crashed[device] + crash_spacing - clock::now());

    if (m_history.size() == 5) m_history.erase(m_history.begin());
    m_history.push_back(fmt::format("{:.1f} s: {}{}", seconds_in(clock::now() - m_start), fault,
                                    on_daemon ? "" : fmt::format(" on device {}", device)));
    if (fault == "worker") kill_worker(device);
    if (fault == "daemon") kill_daemon();
    if (fault == "restart") restart_daemon();
    if (fault == "orphan" || fault == "overrun") run_away(device, fault == "orphan");
    m_calm_since[&victims] = clock::now();
  }

  pid_t troubled_worker(std::size_t device) {
    const pid_t worker = m_lasting.worker_for(m_troubled.label, device);
    if (worker == 0) throw std::runtime_error{"working clients have no worker in the daemon's status"};
    return worker;
  }

  void kill_worker(std::size_t device) {
    const pid_t worker = troubled_worker(device);
    m_fleet.begin_fault({&m_troubled, device});
    // The daemon takes the second for a kernel's doing, and keeps the programs that were running apart.
    ::kill(worker, m_fleet.totals["worker kills"]++ % 2 != 0 ? SIGKILL : SIGVTALRM);
    m_crashed[device] = clock::now();
    await_exit(worker, "a killed worker's exit");
    m_fleet.end_fault();
  }

  void kill_daemon() {
    const std::vector<worker_status> workers = m_mortal.workers();
    m_fleet.begin_fault({&m_restarted});
    m_mortal.server.stop(SIGKILL);
    ++m_fleet.totals["daemon kills"];
    if (m_random() % 2 == 0) m_fleet.run_for(m_random() % 1500 * 1ms);
    m_mortal.check_log();
    m_mortal.server.start();
    for (const worker_status& worker : workers) await_exit(worker.pid, "a worker to die with its daemon");
    m_fleet.end_fault();
  }

  void restart_daemon() {
    const excuse planned{.victims = &m_restarted, .newcomers_only = true};
    if (const int status = m_mortal.server.stop(SIGTERM); status != 0) {
      throw std::runtime_error{fmt::format("after SIGTERM the daemon exited with status {}", status)};
    }
    m_mortal.check_log();
    m_mortal.server.start();
    // On a machine too busy to restart it in time, errors are what is promised.
    const bool late = clock::now() > planned.from + restart_time;
    ++m_fleet.totals[late ? "late restarts" : "planned restarts"];
    m_fleet.begin_fault({.victims = &m_restarted, .newcomers_only = !late, .from = planned.from});
    m_fleet.end_fault();
  }

  /// An endless kernel, whose client is either killed or past its limit. It gives nobody else an excuse.
  void run_away(std::size_t device, bool orphan) {
    process rogue = m_lasting.start_puppet(m_troubled.label, device);
    const auto await = [&](const std::string& word) {
      m_fleet.run_until("a runaway kernel's client to say '" + word + "'",
                        [&] { return !rogue.output().empty() || !is_running(rogue.pid()); });
      expect(rogue, word);
    };
    await("ready");
    const pid_t worker = troubled_worker(device);
    // It holds for every killed client, so it is short only for now, and still far longer than a graph's kernels.
    if (orphan) m_lasting.limit("orphan_time=1500ms");
    if (!orphan) m_lasting.limit(rogue.pid(), "kernel_time=1s");
    rogue.write("spin\n");
    await("spinning");
    if (orphan) {
      rogue.signal(SIGKILL);
    } else {
      rogue.write("wait\n");
      await("ended exceeded");
      dismiss(rogue);
    }
    await_exit(worker, "the replacement of a worker with an endless kernel");
    if (orphan) m_lasting.limit("orphan_time=default");
    ++m_fleet.totals[orphan ? "orphaned kernels" : "overrunning kernels"];
  }

  /// Not `is_running`, which goes by the first thread: the others keep the sockets open.
  void await_exit(pid_t worker, const std::string& awaited) {
    m_fleet.run_until(awaited, [&] {
      counts left = process_counts(worker);
      return !is_running(worker) && left["threads"] <= 1;
    });
  }

  const soak_options& m_options;
  std::mt19937_64 m_random;
  const clock::time_point m_start = clock::now();
  /// This daemon and the workers of `m_steady` live through the whole run, so that a leak in them adds up.
  site m_lasting;
  site m_mortal;
  const domain m_steady{&m_lasting, "steady"};
  const domain m_troubled{&m_lasting, "troubled"};
  const domain m_restarted{&m_mortal, "restarted"};
  std::vector<std::size_t> m_devices;
  fleet m_fleet;
  std::map<const domain*, clock::time_point> m_calm_since;
  /// By device.
  std::map<std::size_t, clock::time_point> m_crashed;
  std::vector<std::string> m_history;
};

}  // namespace

void soak(const soak_options& options) { campaign{options}.run(); }

}  // namespace clmux::test::stress
