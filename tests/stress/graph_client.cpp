#include <algorithm>
#include <atomic>
#include <list>
#include <optional>
#include <random>
#include <set>
#include <thread>

#include "tests/stress/client.hpp"
#include "tests/support/graphs/graph_runner.hpp"

namespace clmux::test::stress {
namespace {

using namespace std::chrono_literals;
using std::to_string;

/// Tells the stress program of one thread's errors. Only that program knows whether a fault explains them.
class witness {
 public:
  /// Reports the first error of each code, all of which concern work that began at `since`.
  void report(const std::vector<error>& errors, std::uint64_t since) {
    std::set<errc> told;
    for (const error& each : errors) {
      if (!told.insert(each.code).second) continue;
      say_error(name_of(each.code), since, each.text);
      clean = false;
    }
  }

  /// Each attempt answers for its own time alone, so a refusal cannot outlast its fault unnoticed.
  void insist(const std::function<void()>& call) {
    for (;; std::this_thread::sleep_for(50ms)) {
      const std::uint64_t since = monotonic_now();
      try {
        return call();
      } catch (const exception& /*failure*/) {
        report({describe(std::current_exception())}, since);
      }
    }
  }

  bool attached = true;
  bool shares_losses = false;
  bool clean = true;

 private:
  [[nodiscard]] std::string name_of(errc code) const {
    if (code != errc::device_lost && code != errc::daemon_unavailable) return to_string(static_cast<int>(code));
    if (!attached) return "start";
    if (code == errc::daemon_unavailable) return "unavailable";
    return shares_losses ? "lost-shared" : "lost";
  }
};

/// Whether the kernel may follow pointers into a discrete device's memory. It then fails while any USM there is lost.
bool needs_all_usm(const kernel& subject) {
  const device owner = subject.get_context().get_devices().front();
  return owner.has(aspect::usm_shared_allocations) && !owner.has(aspect::usm_atomic_shared_allocations);
}

/// A buffer or a USM allocation that lives through every fault. It must have the model's contents, or say that they
/// are lost.
class keepsake {
 public:
  keepsake(const kernel& advance, bool usm, witness& observer)
      : m_advance{advance},
        m_witness{observer},
        m_queue{advance.get_context().get_devices().front(), m_errors.collector(), property::queue::in_order{}} {
    if (usm) m_witness.insist([&] { m_pointer = malloc_device<word>(size, m_queue); });
    overwrite(1);
  }
  keepsake(const keepsake&) = delete;
  keepsake& operator=(const keepsake&) = delete;
  ~keepsake() { free(m_pointer, m_queue); }

  /// Leaves the only copy on the device.
  void change(word term) {
    if (!m_at_risk_since) m_at_risk_since = monotonic_now();
    m_witness.insist([&] {
      if (m_pointer == nullptr) launch(m_queue, m_advance, m_buffer, term);
      if (m_pointer != nullptr) m_queue.parallel_for(range{size}, m_advance, m_pointer, term);
    });
    m_model = advanced(m_model, term);
  }

  void check(word fresh) {
    const std::uint64_t since = m_at_risk_since.value_or(monotonic_now());
    words seen(size);
    std::vector<error> failures;
    m_queue.wait_and_throw();
    m_witness.report(m_errors.take(), since);
    if (m_pointer != nullptr) {
      m_witness.insist([&] { m_queue.copy(m_pointer, seen.data(), size); });
      m_queue.wait_and_throw();
      failures = m_errors.take();
    } else {
      try {
        seen = contents(m_buffer);
        // The host now has a copy, which no fault may take.
        m_at_risk_since.reset();
      } catch (const exception& /*failure*/) {
        failures.push_back(describe(std::current_exception()));
      }
    }
    m_witness.report(failures, since);
    if (failures.empty() && seen != m_model) {
      give_up(std::string{"a long-lived "} + (m_pointer != nullptr ? "USM allocation" : "buffer") +
              " has wrong contents, and no error said so");
    }
    // Reading USM leaves no copy on the host, so only overwriting it bounds the faults that can excuse its loss.
    if (!failures.empty() || (m_pointer != nullptr && fresh % 2 == 0)) overwrite(fresh);
  }

 private:
  static constexpr std::size_t size = 1024;

  void overwrite(word value) {
    m_at_risk_since = monotonic_now();
    m_witness.insist([&] {
      m_queue.submit([&](handler& group) {
        if (m_pointer != nullptr) return group.fill(m_pointer, value, size);
        group.fill(accessor{m_buffer, group, write_only, no_init}, value);
      });
    });
    m_model.assign(size, value);
  }

  kernel m_advance;
  witness& m_witness;
  error_log m_errors;
  queue m_queue;
  buffer<word> m_buffer{range{size}};
  word* m_pointer = nullptr;
  words m_model;
  /// From when a crash could have taken the contents.
  std::optional<std::uint64_t> m_at_risk_since;
};

std::vector<kernel> attach(const std::vector<std::size_t>& indices) {
  witness observer{.attached = false};
  std::vector<kernel> blends;
  for (const std::size_t index : indices) {
    observer.insist([&] {
      const std::vector<device> devices = device::get_devices();
      if (devices.empty()) throw exception{errc::daemon_unavailable, "no device is listed"};
      blends.push_back(common_kernel(queue{devices.at(index)}, "blend"));
    });
  }
  return blends;
}

void work(std::size_t thread, std::uint64_t seed, const std::vector<kernel>& blends, const std::atomic<bool>& finish) {
  std::mt19937_64 random{seed};
  witness observer{.shares_losses = std::ranges::any_of(blends, needs_all_usm)};
  graph_runner runner{blends, [&](const std::function<void()>& call) { observer.insist(call); }};
  std::list<keepsake> keepsakes;
  for (const kernel& blend : blends) {
    for (const bool usm : {false, true}) {
      keepsakes.emplace_back(blend.get_kernel_bundle().get_kernel("advance"), usm, observer);
    }
  }

  for (bool last = false; !last;) {
    last = finish;
    observer.clean = true;
    const std::uint64_t began = monotonic_now();
    for (keepsake& each : keepsakes) {
      if (random() % 2 == 0) each.change(static_cast<word>(random()));
    }
    const std::uint64_t graph = random();
    // Large objects keep the client busy, not the daemon.
    const graph_runner::report report = runner.run(graph, graph % 4 == 0, graph % 11 == 0);
    observer.report(report.foreign_errors, began);
    if (!report.fault.empty()) {
      const std::string cause = report.foreign_errors.empty() ? "" : "\nafter: " + report.foreign_errors.front().text;
      give_up(report.fault + "\nin graph " + to_string(graph) + cause);
    }
    for (keepsake& each : keepsakes) {
      if (random() % 3 == 0 || last) each.check(static_cast<word>(random()));
    }
    say_graph(thread, began, observer.clean);
    // A fault must find some clients idle.
    if (random() % 4 == 0) std::this_thread::sleep_for(random() % 200 * 1ms);
  }
}

}  // namespace

void run_graphs(std::uint64_t seed, std::size_t threads, const std::vector<std::size_t>& devices) {
  const std::vector<kernel> blends = attach(devices);
  run_threads(threads, [&](std::size_t thread, const std::atomic<bool>& finish) {
    work(thread, seed + thread, blends, finish);
  });
}

}  // namespace clmux::test::stress
