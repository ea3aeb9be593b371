#include <unistd.h>

#include <atomic>
#include <deque>
#include <iostream>
#include <span>
#include <thread>

#include "tests/integration/library/workload.hpp"
#include "tests/stress/client.hpp"

namespace clmux::test::stress {
namespace {

using namespace std::chrono_literals;
using std::to_string;

constexpr const char* source = R"(
kernel void spin(global uint* data, ulong rounds) {
  uint value = data[get_global_id(0)];
  for (ulong i = 0; i < rounds; ++i) value = value * 1664525 + 1013904223;
  data[get_global_id(0)] = value;
}
kernel void number(global uint* data, uint first) { data[get_global_id(0)] = first + get_global_id(0); }
)";

constexpr const char* stray_source = "kernel void stray(global uint* data, ulong far) { data[far] = 1; }";
constexpr std::uint64_t check_rounds = 100;

class puppet {
 public:
  explicit puppet(const device& target)
      : m_queue{target, m_errors.collector()},
        m_spin{build_source(m_queue.get_context(), source).get_kernel("spin")},
        m_full_size{target.get_info<info::device::max_compute_units>() * std::size_t{2048}} {}

  void obey(const std::string& order) {
    if (order == "check" || order == "recover") {
      order == "check" ? check() : recover();
      say("right " + to_string(monotonic_now()));
    } else if (order == "spin") {
      spin();
      say("spinning");
    } else if (order == "wait") {
      const std::vector<error> errors = settle();
      if (errors.empty()) give_up("an endless kernel succeeded");
      const bool exceeded = errors.front().code == errc::limit_exceeded;
      say("ended " + (exceeded ? "exceeded" : to_string(static_cast<int>(errors.front().code))) + ' ' +
          errors.front().text);
    } else if (order == "endless") {
      start_endless();
      say("submitted");
    } else if (order == "submit") {
      for (int count = 0; count < 3; ++count) launch(m_queue, m_spin, m_cell, check_rounds);
      say("submitted");
    } else if (order == "verify") {
      say(verify());
    } else if (order == "crash") {
      crash();
      say("crashed");
    } else if (order == "work") {
      m_flood = std::jthread{[this](const std::stop_token& stop) { work(stop); }};
    } else if (order == "report") {
      m_flood = {};
      say(m_report);
    } else if (std::uint64_t number = 0; order == "calibrate" && std::cin >> number) {
      say(to_string(calibrate(number * 1000)));
    } else if (std::string pattern; order == "flood" && std::cin >> pattern >> number) {
      m_flood = std::jthread{[this, pattern, number](const std::stop_token& stop) { flood(pattern, number, stop); }};
    } else if (order == "hold" && std::cin >> number) {
      hold(number);
      say("held");
    } else if (order == "inspect") {
      say(inspect() ? "kept" : "lost");
    } else if (order == "count") {
      say(to_string(m_completed));
    } else {
      give_up("unknown order: " + order);
    }
  }

 private:
  std::vector<error> settle() {
    m_queue.wait_and_throw();
    return m_errors.take();
  }

  void check() {
    // Unlike any other process's or check's.
    m_first = static_cast<word>(::getpid()) * 1000 + ++m_checks;
    host_accessor{m_cell, write_only, no_init}[0] = m_first;
    launch(m_queue, m_spin, m_cell, check_rounds);
    if (contents(m_cell) != words{spun(m_first, check_rounds)}) give_up("a wrong result");
  }

  void recover() {
    for (;; std::this_thread::sleep_for(1ms)) {
      try {
        return check();
      } catch (const exception& failure) {
        if (failure.code() != errc::device_lost) throw;
        settle();
      }
    }
  }

  std::string verify() try {
    const std::size_t errors = settle().size();
    if (contents(m_cell) != words{spun(m_first, 4 * check_rounds)}) give_up("a wrong result");
    return "right, with " + to_string(errors) + " errors";
  } catch (const exception& failure) {
    if (failure.code() != errc::device_lost) throw;
    return "lost";
  }

  void crash() {
    if (!m_stray) m_stray = build_source(m_queue.get_context(), stray_source).get_kernel("stray");
    buffer<word> data = buffer_of({0});
    launch(m_queue, *m_stray, data, std::uint64_t{1} << 45);
    const std::vector<error> errors = settle();
    if (errors.size() != 1 || errors.front().code != errc::device_lost)
      give_up("a stray store did not fail as it must");
  }

  void hold(std::size_t mebibytes) {
    const kernel number = build_source(m_queue.get_context(), source).get_kernel("number");
    constexpr std::size_t most_words = std::size_t{64} << 20;
    for (std::size_t done = 0, all = mebibytes << 18; done < all; done += m_held.back().size())
      launch(m_queue, number, m_held.emplace_back(range{std::min(most_words, all - done)}), static_cast<word>(done));
    m_queue.wait();
  }

  bool inspect() try {
    word next = 0;
    for (buffer<word>& each : m_held) {
      const host_accessor seen{each, read_only};
      for (const word value : std::span{&seen[0], each.size()}) {
        if (value != next++) give_up("a wrong result");
      }
    }
    return settle().empty();
  } catch (const exception& failure) {
    if (failure.code() != errc::device_lost) throw;
    return false;
  }

  void work(const std::stop_token& stop) {
    std::uint64_t errors = 0;
    std::uint64_t checks = 0;
    std::uint64_t longest_gap = 0;
    for (std::uint64_t last = monotonic_now(); !stop.stop_requested();) {
      try {
        check();
        ++checks;
        const std::uint64_t now = monotonic_now();
        longest_gap = std::max(longest_gap, now - std::exchange(last, now));
      } catch (const exception& failure) {
        if (failure.code() != errc::device_lost) throw;
        settle();
        ++errors;
      }
    }
    m_report = to_string(errors) + ' ' + to_string(longest_gap) + ' ' + to_string(checks);
  }

  /// The first launch puts the buffer on the device, so that the second has nothing to wait for.
  void start_endless() {
    launch(m_queue, m_spin, m_endless, std::uint64_t{1}).wait();
    launch(m_queue, m_spin, m_endless, std::numeric_limits<std::uint64_t>::max());
  }

  void spin() {
    start_endless();
    // A session's ready kernels start in order, so once this has run the driver has the endless one.
    check();
  }

  std::uint64_t calibrate(std::uint64_t wanted_ns) {
    buffer<word> data = buffer_of(words(m_full_size));
    const auto time_of = [&](std::uint64_t rounds) {
      const std::uint64_t start = monotonic_now();
      launch(m_queue, m_spin, data, rounds).wait();
      return monotonic_now() - start;
    };
    for (std::uint64_t rounds = 16;; rounds *= 2) {
      const std::uint64_t taken = std::min({time_of(rounds), time_of(rounds), time_of(rounds)});
      if (taken >= std::max<std::uint64_t>(wanted_ns, 10'000'000)) return 1 + rounds * wanted_ns / taken;
    }
  }

  void flood(const std::string& pattern, std::uint64_t rounds, const std::stop_token& stop) {
    // More than a worker's lanes can hold, so that the session is always backlogged.
    const std::size_t depth = pattern == "wait" ? 1 : 128;
    std::vector<buffer<word>> buffers;
    const std::size_t chains = pattern == "independent" ? depth : pattern == "queues" ? 14 : 1;
    while (buffers.size() < chains) buffers.push_back(buffer_of(words(m_full_size)));
    std::deque<event> unfinished;
    std::uint64_t launches = 0;
    for (; !stop.stop_requested() || launches < buffers.size(); ++launches) {
      unfinished.push_back(launch(m_queue, m_spin, buffers[launches % buffers.size()], rounds));
      if (unfinished.size() < depth) continue;
      unfinished.front().wait();
      unfinished.pop_front();
      ++m_completed;
    }
    for (std::size_t at = 0; at < buffers.size(); ++at) {
      const std::uint64_t own = launches / buffers.size() + (at < launches % buffers.size() ? 1 : 0);
      if (contents(buffers[at]) != words(m_full_size, spun(0, own * rounds))) give_up("a wrong result");
    }
  }

  error_log m_errors;
  queue m_queue;
  kernel m_spin;
  /// Enough items to occupy every compute unit.
  std::size_t m_full_size;
  buffer<word> m_cell{range{1}};
  buffer<word> m_endless = buffer_of({1});
  std::vector<buffer<word>> m_held;
  std::optional<kernel> m_stray;
  word m_checks = 0;
  word m_first = 0;
  std::string m_report;
  std::atomic<std::uint64_t> m_completed = 0;
  std::jthread m_flood;
};

}  // namespace

void run_puppet(std::size_t device) {
  puppet self{device::get_devices().at(device)};
  say("ready");
  for (std::string order; std::cin >> order;) self.obey(order);
}

}  // namespace clmux::test::stress
