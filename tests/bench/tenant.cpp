#include "tests/bench/tenant.hpp"

#include <algorithm>
#include <iostream>
#include <random>
#include <thread>
#include <utility>

#include "client/examples/edges/reference.hpp"

namespace clmux::bench {
namespace {

using std::to_string;

class tenant {
 public:
  explicit tenant(backend& device) : m_device{device} {}

  void serve() {
    reset(usual_items);
    launch(1);
    const backend::device_facts facts = m_device.facts();
    answer(to_string(facts.is_cpu ? 1 : 0) + ' ' + to_string(facts.compute_units) + ' ' + facts.name);
    for (std::string verb; std::cin >> verb;) answer(obey(verb));
  }

 private:
  template <typename T>
  static T next() {
    if (T value{}; std::cin >> value) return value;
    throw std::runtime_error{"a request is cut short: this program is for clmux-bench to run"};
  }

  std::string obey(const std::string& verb) {
    if (verb == "run") return run(next<std::string>());
    if (verb == "length") return to_string(median_length(next<std::uint32_t>()));
    if (verb == "move" || verb == "copy") {
      const auto trip = verb == "move" ? &backend::round_trip : &backend::ordinary_round_trip;
      const backend::transfer_times taken = (m_device.*trip)(next<std::size_t>(), ++m_trips);
      return to_string(taken.up_ns) + ' ' + to_string(taken.down_ns);
    }
    if (verb == "items") {
      reset(next<std::size_t>());
    } else if (verb == "share") {
      m_device.share_table(next<std::size_t>());
    } else {
      throw std::runtime_error{"unknown request: this program is for clmux-bench to run"};
    }
    return "done";
  }

  void reset(std::size_t items) {
    m_device.reset(m_items = items);
    m_device.set_steps(m_steps);
    m_total_steps = 0;
  }

  std::string run(const std::string& work) {
    m_device.set_steps(m_steps = next<std::uint32_t>());
    const auto batch = next<std::uint64_t>();
    const auto start = next<std::int64_t>();
    const auto end = next<std::int64_t>();
    const auto once = work == "graph" ? &tenant::run_graph : work == "picture" ? &tenant::find_edges : &tenant::launch;

    m_waits.clear();
    std::this_thread::sleep_for(std::chrono::nanoseconds{start - now_ns()});
    const std::clock_t cpu_before = std::clock();
    std::int64_t last = now_ns();
    do {
      (this->*once)(batch);
      const std::int64_t before = std::exchange(last, now_ns());
      m_waits.push_back(last - before);
    } while (last < end);
    const std::int64_t cpu_ns = (std::clock() - cpu_before) * (1'000'000'000 / CLOCKS_PER_SEC);

    std::ranges::sort(m_waits);
    return to_string(m_waits.size() * batch) + ' ' + to_string(last) + ' ' + to_string(cpu_ns) + ' ' +
           to_string(m_waits[m_waits.size() * 99 / 100]) + ' ' + to_string(m_waits.back());
  }

  void launch(std::uint64_t count) {
    m_device.launch_and_wait(count);
    m_total_steps += count * m_steps;
  }

  void run_graph(std::uint64_t /*batch*/) {
    m_device.run_graph();
    m_total_steps += 2 * graph_rounds;
  }

  /// Two pictures in turn, so that a result left from the last would be wrong.
  void find_edges(std::uint64_t /*batch*/) {
    while (m_pictures.size() < 2) {
      constexpr std::size_t width = 640;
      constexpr std::size_t height = 480;
      std::minstd_rand noise{m_pictures.size() + 1};
      edges::picture drawn{width, height};
      for (std::size_t at = 0; at < width * height; ++at)
        drawn.pixels.push_back(static_cast<std::uint8_t>(at % width / 40 * 48 + noise() % 8));
      m_pictures.emplace_back(drawn, edges::find_edges_on_host(drawn));
    }
    const auto& [input, expected] = m_pictures[m_trips++ % 2];
    if (m_device.find_edges(input) != expected) throw std::runtime_error{"wrong edges"};
  }

  std::uint64_t median_length(std::uint32_t steps) {
    constexpr std::int64_t settling_ns = 30'000'000;
    m_device.set_steps(m_steps = steps);
    std::vector<std::uint64_t> lengths;
    for (const std::int64_t end = now_ns() + settling_ns; lengths.size() < 5 || now_ns() < end;) {
      lengths.push_back(m_device.profile());
      m_total_steps += m_steps;
    }
    std::ranges::sort(lengths);
    return lengths[lengths.size() / 2];
  }

  void answer(const std::string& line) {
    leap{m_total_steps}.check(m_device.read().data(), m_items);
    std::cout << line << std::endl;
  }

  backend& m_device;
  std::size_t m_items = 0;
  std::uint32_t m_steps = 1;
  std::uint64_t m_total_steps = 0;
  std::uint32_t m_trips = 0;
  std::vector<std::int64_t> m_waits;
  std::vector<std::pair<edges::picture, edges::edge_map>> m_pictures;
};

}  // namespace

void serve(backend& device) { tenant{device}.serve(); }

}  // namespace clmux::bench
