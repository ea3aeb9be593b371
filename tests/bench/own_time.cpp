// clmux's own time for a streamed launch of 16 arguments, in an OpenCL program and in the worker. The worker's driver
// is given no launches, so that its time is all clmux's. So nothing runs, and the only check is the daemon's count.

#include <algorithm>
#include <deque>
#include <fstream>
#include <iostream>
#include <thread>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "tests/bench/workload.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/opencl/wide_launches.hpp"

namespace clmux::bench {
namespace {

constexpr int runs = 5;
constexpr int round_size = 100;
constexpr int rounds = 500;
/// Enough to keep the worker busy.
constexpr int crowd = 6;

/// For each line of input it makes a run, and prints the nanoseconds that it spent in calls. If the line says `alone`,
/// it waits for the worker outside those, so that they include the reading of completions and no waiting.
void be_client() {
  test::wide_launches launches;
  for (std::string line; std::getline(std::cin, line);) {
    std::int64_t spent = 0;
    for (int round = 0; round < rounds; ++round) {
      spent -= now_ns();
      launches.enqueue(round_size);
      if (line == "alone") {
        spent += now_ns();
        std::this_thread::sleep_for(std::chrono::microseconds{300});
        spent -= now_ns();
      }
      launches.finish();
      spent += now_ns();
    }
    std::cout << spent << std::endl;
  }
}

/// The processor time of the worker's thread that does all of a launch's work.
double dispatch_ns(pid_t worker) {
  for (const auto& task : std::filesystem::directory_iterator{fmt::format("/proc/{}/task", worker)}) {
    std::string name;
    double time = 0;
    if (std::ifstream{task.path() / "comm"} >> name && name == "dispatch" &&
        std::ifstream{task.path() / "schedstat"} >> time)
      return time;
  }
  throw std::runtime_error{"the kernel does not say how long the worker's threads have run"};
}

void print(const char* where, std::vector<double> nanoseconds) {
  std::ranges::sort(nanoseconds);
  fmt::print("{}: {:.2f} µs ({:.2f}-{:.2f})\n", where, nanoseconds[runs / 2] / 1e3, nanoseconds.front() / 1e3,
             nanoseconds.back() / 1e3);
}

void measure() {
  const test::daemon server{"[[device]]\ncompletion = \"poll\"\n",
                            {{"LD_PRELOAD", test::test_path("libbench-no-launches.so")}}};
  std::deque<test::process> clients;
  while (clients.size() < crowd)
    clients.emplace_back(std::vector<std::string>{test::test_path("clmux-own-time"), "--client"},
                         server.opencl_environment());
  const auto run_all = [&] {
    for (test::process& each : clients) each.write("together\n");
    for (test::process& each : clients) each.read_line();
  };
  run_all();
  const pid_t worker = server.status().at("workers").at(0).at("pid");

  std::vector<double> in_client;
  std::vector<double> in_worker;
  for (int run = 0; run < runs; ++run) {
    clients.front().write("alone\n");
    in_client.push_back(std::stod(clients.front().read_line()) / (rounds * round_size));
    const double before = dispatch_ns(worker);
    run_all();
    in_worker.push_back((dispatch_ns(worker) - before) / (crowd * rounds * round_size));
  }
  if (server.status().at("workers").at(0).at("launches") != ((runs + 1) * crowd + runs) * rounds * round_size)
    throw std::runtime_error{"the daemon did not count every launch"};
  fmt::print("Median (min-max) of {} runs, for each launch of 16 arguments\n", runs);
  print("In the client", in_client);
  print("In the worker", in_worker);
}

}  // namespace
}  // namespace clmux::bench

int main(int count, char** arguments) try {
  if (count > 1 && arguments[1] != std::string_view{"--client"}) throw std::runtime_error{"it takes no arguments"};
  count > 1 ? clmux::bench::be_client() : clmux::bench::measure();
  return 0;
} catch (const std::exception& error) {
  std::cerr << "clmux-own-time: " << error.what() << '\n';
  return 1;
}
