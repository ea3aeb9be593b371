// Scenarios with several processes, one for each argument. It exits with 0 if the result is right.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <optional>
#include <random>

#include "counting.hpp"

namespace {

constexpr std::size_t pattern_length = 1 << 20;
constexpr int pattern = 0x5ec2e7;

const auto global_queue = std::getenv("HAS_GLOBAL_QUEUE") != nullptr ? std::optional{sycl::queue{}} : std::nullopt;

int status_of(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

/// This program in another process, in the role that is named. The constructor waits for its first output or its end.
class neighbour {
 public:
  explicit neighbour(const char* role) {
    int ends[2];
    if (pipe(ends) != 0) std::abort();
    m_pid = fork();
    if (m_pid == 0) {
      dup2(ends[1], STDOUT_FILENO);
      execl("/proc/self/exe", "processes", role, nullptr);
      _exit(1);
    }
    close(ends[1]);
    char first = 0;
    m_has_spoken = read(ends[0], &first, 1) == 1;
    close(ends[0]);
  }
  neighbour(const neighbour&) = delete;
  ~neighbour() {
    if (m_pid == 0) return;
    send(SIGKILL);
    wait();
  }

  void send(int signal) const { kill(m_pid, signal); }
  /// Whether it played its role to the end.
  bool wait() { return status_of(std::exchange(m_pid, 0)) == 0 && m_has_spoken; }
  [[nodiscard]] bool has_spoken() const { return m_has_spoken; }

 private:
  pid_t m_pid = 0;
  bool m_has_spoken = false;
};

bool say_ready() { return write(STDOUT_FILENO, "!", 1) == 1; }

bool counts_to(int total, sycl::queue& q, int* count) {
  for (int next = *count; next < total; ++next) increment(q, count).wait();
  return *count == total;
}

/// Has a chain of slow kernels in flight.
bool flooder() {
  sycl::queue q{sycl::property::queue::in_order{}};
  int* count = counter(q);
  increment(q, count).wait();
  for (int link = 0; link < 2000; ++link) {
    q.single_task([=] {
      dawdle();
      ++*count;
    });
  }
  say_ready();
  q.wait();
  return *count == 2001;
}

bool counting() {
  sycl::queue q;
  int* count = counter(q);
  return counts_to(1, q, count) && say_ready() && counts_to(20'000, q, count);
}

bool crasher() {
  sycl::queue q;
  int* count = counter(q);
  increment(q, count).wait();
  say_ready();
  q.single_task([=] { count[std::size_t{1} << 58] = 1; }).wait_and_throw();
  return true;
}

bool pattern_writer() {
  sycl::queue q;
  int* secret = sycl::malloc_device<int>(pattern_length, q);
  q.fill(secret, pattern, pattern_length).wait();
  sycl::free(secret, q);
  return say_ready();
}

/// A program with a global queue reaches `main` although there is no device.
bool no_device() {
  const bool is_clmux = sycl::platform{}.get_info<sycl::info::platform::name>() == "clmux";
  setenv(is_clmux ? "CLMUX_DIR" : "OCL_ICD_VENDORS", "/nonexistent", 1);
  setenv("HAS_GLOBAL_QUEUE", "1", 1);
  return neighbour{"say_ready"}.wait();
}

/// The child that uses an inherited queue gets an error or a result, and does not hang.
bool forked_child() {
  sycl::queue q;
  int* count = counter(q);
  counts_to(1, q, count);
  const pid_t child = fork();
  if (child == 0) {
    alarm(10);
    try {
      increment(q, count).wait_and_throw();
    } catch (const sycl::exception& error) {
      std::cerr << error.what() << '\n';
    }
    _exit(0);
  }
  return status_of(child) == 0 && *count == 1 && counts_to(100, q, count);
}

bool killed_in_kernel() {
  sycl::queue q;
  int* count = counter(q);
  return counts_to(1, q, count) && neighbour{"flooder"}.has_spoken() && counts_to(100, q, count);
}

bool killed_at_random() {
  sycl::queue q;
  int* count = counter(q);
  std::minstd_rand random{1};
  for (int total = 0, round = 0; round < 20; ++round) {
    const neighbour victim{"counting"};
    total += static_cast<int>(random() % 200);
    if (!victim.has_spoken() || !counts_to(total, q, count)) return false;
  }
  return true;
}

bool stopped_neighbour() {
  sycl::queue q;
  neighbour stopped{"counting"};
  stopped.send(SIGSTOP);
  const bool is_right = counts_to(1000, q, counter(q));
  stopped.send(SIGCONT);
  return is_right && stopped.wait();
}

bool crashing_neighbour() {
  sycl::queue q;
  int* count = counter(q);
  counts_to(10, q, count);
  neighbour culprit{"crasher"};
  return culprit.has_spoken() && !culprit.wait() && *count == 10 && counts_to(100, q, count);
}

bool freed_pattern() {
  sycl::queue q;
  if (!neighbour{"pattern_writer"}.wait()) return false;
  std::vector<int> seen(pattern_length);
  q.copy(sycl::malloc_device<int>(pattern_length, q), seen.data(), pattern_length).wait();
  return std::count(seen.begin(), seen.end(), pattern) == 0;
}

/// The backlog lasts far longer than a scenario may.
bool flooding_neighbour() {
  sycl::queue q;
  const neighbour greedy{"flooder"};
  return greedy.has_spoken() && counts_to(100, q, counter(q));
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::map<std::string, bool (*)()> roles{{"counting", counting},
                                                {"crasher", crasher},
                                                {"crashing_neighbour", crashing_neighbour},
                                                {"flooder", flooder},
                                                {"flooding_neighbour", flooding_neighbour},
                                                {"forked_child", forked_child},
                                                {"freed_pattern", freed_pattern},
                                                {"killed_at_random", killed_at_random},
                                                {"killed_in_kernel", killed_in_kernel},
                                                {"no_device", no_device},
                                                {"pattern_writer", pattern_writer},
                                                {"say_ready", say_ready},
                                                {"stopped_neighbour", stopped_neighbour}};
  return roles.at(arguments[1])() ? 0 : 1;
}
