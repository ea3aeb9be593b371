//   stress-client graphs|opencl SEED THREADS DEVICE...
//   stress-client puppet|launcher DEVICE

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <stdexcept>
#include <thread>

#include "tests/integration/library/workload.hpp"
#include "tests/stress/client.hpp"

namespace clmux::test::stress {

void say(std::string line) {
  std::ranges::replace(line, '\n', ' ');
  std::fputs((line + '\n').c_str(), stdout);
  std::fflush(stdout);
}

void say_graph(std::size_t thread, std::uint64_t began, bool clean) {
  say("graph " + std::to_string(thread) + ' ' + std::to_string(began) + (clean ? " 1" : " 0"));
}

void say_error(const std::string& code, std::uint64_t since, const std::string& text) {
  say("error " + code + ' ' + std::to_string(since) + ' ' + std::to_string(monotonic_now()) + ' ' + text);
}

void give_up(const std::string& reason) {
  std::fputs((reason + '\n').c_str(), stderr);
  say("wrong");
  std::_Exit(EXIT_FAILURE);
}

void run_threads(std::size_t threads, const std::function<void(std::size_t, const std::atomic<bool>&)>& work) {
  std::atomic<bool> finish = false;
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) running.emplace_back([&, thread] { work(thread, finish); });
  std::cin.ignore(std::numeric_limits<std::streamsize>::max());
  finish = true;
}

}  // namespace clmux::test::stress

int main(int count, char** arguments) try {
  using namespace clmux::test::stress;
  const std::string role = count > 1 ? arguments[1] : "";
  std::vector<std::size_t> numbers;
  for (int at = 2; at < count; ++at) numbers.push_back(std::stoull(arguments[at]));
  if (role == "graphs" && numbers.size() > 2) {
    run_graphs(numbers[0], numbers[1], {numbers.begin() + 2, numbers.end()});
  } else if (role == "opencl" && numbers.size() > 2) {
    run_opencl(numbers[0], numbers[1], {numbers.begin() + 2, numbers.end()}, arguments);
  } else if (role == "puppet" && numbers.size() == 1) {
    run_puppet(numbers[0]);
  } else if (role == "launcher" && numbers.size() == 1) {
    run_launcher(numbers[0]);
  } else {
    give_up("this program is for clmux-stress to start");
  }
  return EXIT_SUCCESS;
} catch (const std::exception& failure) {
  clmux::test::stress::give_up(failure.what());
}
