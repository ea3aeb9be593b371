#include <unistd.h>

#include <atomic>
#include <random>
#include <thread>

#include "tests/stress/client.hpp"
#include "tests/support/graphs/graph_runner.hpp"
#include "tests/support/opencl/random_commands.hpp"

namespace clmux::test::stress {
namespace {

void report_error(const std::string& code, std::uint64_t since, const std::string& text) {
  say_error(code, since, text);
  std::this_thread::sleep_for(std::chrono::milliseconds{50});
}

void report_error(const std::string& if_lost, std::uint64_t since, const cl::Error& error) {
  const cl_int status = error.err();
  const bool is_lost = status == CL_OUT_OF_RESOURCES || status == CL_DEVICE_NOT_AVAILABLE ||
                       status == CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST;
  report_error(is_lost ? if_lost : std::to_string(status), since, error.what() + (" gave " + std::to_string(status)));
}

cl::Program insist_on_program(const cl::Device& device) {
  for (;;) {
    const std::uint64_t since = monotonic_now();
    try {
      return build_for_random_commands(device);
    } catch (const cl::Error& error) {
      report_error("start", since, error);
    }
  }
}

void enqueue_until(const std::atomic<bool>& finish, std::size_t thread, std::uint64_t seed,
                   const std::vector<cl::Program>& programs) {
  std::mt19937_64 random{seed};
  for (bool last = false; !last;) {
    last = finish;
    const std::uint64_t began = monotonic_now();
    bool clean = true;
    for (const cl::Program& program : programs) {
      // Large buffers keep the client busy, not the daemon.
      const std::uint64_t commands = random() | (random() % 8 != 0 ? 1 : 0);
      const commands_report report = run_random_commands(program, commands);
      if (!report.fault.empty()) give_up(report.fault + " in commands " + std::to_string(commands));
      if (report.error) report_error("lost", began, *report.error);
      clean &= !report.error;
    }
    say_graph(thread, began, clean);
    // A fault must find some clients idle.
    if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::milliseconds{random() % 200});
  }
}

}  // namespace

void run_opencl(std::uint64_t seed, std::size_t threads, const std::vector<std::size_t>& devices, char** arguments) {
  const std::uint64_t since = monotonic_now();
  const std::vector<cl::Device> listed = opencl_devices();
  if (listed.empty()) {
    // The loader asks for platforms only once.
    report_error("start", since, "no platform is listed");
    ::execv("/proc/self/exe", arguments);
  }
  std::vector<cl::Program> programs;
  programs.reserve(devices.size());
  for (const std::size_t index : devices) programs.push_back(insist_on_program(listed.at(index)));
  run_threads(threads, [&](std::size_t thread, const std::atomic<bool>& finish) {
    enqueue_until(finish, thread, seed + thread, programs);
  });
}

}  // namespace clmux::test::stress
