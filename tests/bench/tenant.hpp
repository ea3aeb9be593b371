#pragma once

#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <string>
#include <thread>

#include "tests/bench/workload.hpp"

namespace clmux::bench {

/// One process's use of a device, through OpenCL or through clmux. It starts with `states_after(0)` in its buffer.
class backend {
 public:
  virtual ~backend() = default;

  [[nodiscard]] virtual std::string device_name() const = 0;
  /// For the launches that follow.
  virtual void set_steps(std::uint32_t steps) = 0;
  /// Launches the kernel `count` times on an in-order queue, and waits for the last.
  virtual void launch_and_wait(std::uint64_t count) = 0;
  /// Launches it once on a queue with profiling, and returns the nanoseconds that it took on the device.
  virtual std::uint64_t profile() = 0;
  virtual std::vector<std::uint32_t> read() = 0;
};

/// Prints the device's name once it has a first result, then answers each line of standard input with one line:
///
///     length STEPS                ->  the kernel's median time on the device
///     warm STEPS BATCH            ->  "warm"
///     run STEPS BATCH START END   ->  the number of launches, and when the last one ended
///
/// BATCH is the number of launches between waits, and times are as from `now_ns`. Nothing is answered until the buffer
/// has been checked against all the launches so far.
class tenant {
 public:
  explicit tenant(backend& device) : m_device{device} {}

  void serve() {
    m_device.set_steps(m_steps);
    launch(1);
    answer(m_device.device_name());
    for (std::string verb; std::cin >> verb >> m_steps;) {
      m_device.set_steps(m_steps);
      std::uint64_t batch = 0;
      std::int64_t start = 0;
      std::int64_t end = 0;
      if (verb == "length") {
        answer(std::to_string(median_length()));
      } else if (verb == "warm" && std::cin >> batch) {
        launch_until(now_ns() + settling_ns, batch);
        answer("warm");
      } else if (verb == "run" && std::cin >> batch >> start >> end) {
        std::this_thread::sleep_for(std::chrono::nanoseconds{start - now_ns()});
        const std::uint64_t launches = launch_until(end, batch);
        const std::int64_t ended = now_ns();
        answer(std::to_string(launches) + ' ' + std::to_string(ended));
      } else {
        throw std::runtime_error{"unknown request: this program is for clmux-bench to run"};
      }
    }
  }

 private:
  static constexpr std::int64_t settling_ns = 30'000'000;

  void launch(std::uint64_t count) {
    m_device.launch_and_wait(count);
    m_total_steps += count * m_steps;
  }

  std::uint64_t launch_until(std::int64_t end, std::uint64_t batch) {
    std::uint64_t launches = 0;
    do {
      launch(batch);
      launches += batch;
    } while (now_ns() < end);
    return launches;
  }

  std::uint64_t median_length() {
    std::vector<std::uint64_t> lengths;
    for (const std::int64_t end = now_ns() + settling_ns; lengths.size() < 5 || now_ns() < end;) {
      lengths.push_back(m_device.profile());
      m_total_steps += m_steps;
    }
    std::sort(lengths.begin(), lengths.end());
    return lengths[lengths.size() / 2];
  }

  void answer(const std::string& line) {
    if (m_device.read() != states_after(m_total_steps)) {
      throw std::runtime_error{"wrong result after " + std::to_string(m_total_steps) + " steps"};
    }
    std::cout << line << std::endl;
  }

  backend& m_device;
  std::uint32_t m_steps = 1;
  std::uint64_t m_total_steps = 0;
};

}  // namespace clmux::bench
