#include "client/examples/edges/clients.hpp"

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <memory>
#include <system_error>
#include <utility>

#include <fmt/format.h>

#include "client/examples/edges/graph.hpp"

namespace edges {
namespace {

using clock = std::chrono::steady_clock;

void check(bool succeeded, const char* call) {
  if (!succeeded) throw std::system_error{errno, std::generic_category(), call};
}

/// Opens once every process that inherited it has arrived or died, so a crash leaves nobody waiting.
class barrier {
 public:
  barrier() { check(::pipe(m_ends.data()) == 0, "pipe"); }
  barrier(const barrier&) = delete;
  barrier& operator=(const barrier&) = delete;
  ~barrier() {
    for (const int end : m_ends) {
      if (end >= 0) ::close(end);
    }
  }

  void arrive_and_wait() {
    ::close(std::exchange(m_ends[1], -1));
    char none = 0;
    check(TEMP_FAILURE_RETRY(::read(m_ends[0], &none, 1)) == 0, "read");
  }

 private:
  std::array<int, 2> m_ends{};
};

void record_failure(report& outcome, std::string_view text) {
  text.copy(outcome.failure.data(), outcome.failure.size() - 1);
}

edge_map find_and_check(edge_finder& finder, const job& work) {
  edge_map result = finder.find(work.input);
  if (result != work.expected) {
    throw std::runtime_error{fmt::format("the device and the host disagree on the edges of {:?}", work.name)};
  }
  return result;
}

void be_client(const clmux::device& device, const std::vector<job>& jobs, std::size_t process, std::size_t processes,
               std::chrono::duration<double> length, barrier& start, report& outcome) try {
  edge_finder finder{device};
  const std::vector<std::size_t> share = share_of(process, processes, jobs.size());
  for (const std::size_t index : share) {
    const edge_map result = find_and_check(finder, jobs[index]);
    if (index % processes == process) write_png(result.strength, jobs[index].output_path);
  }

  start.arrive_and_wait();
  const clock::time_point began = clock::now();
  do {
    const job& work = jobs[share[outcome.pictures % share.size()]];
    find_and_check(finder, work);
    ++outcome.pictures;
    outcome.pixels += work.input.pixels.size();
    outcome.seconds = std::chrono::duration<double>{clock::now() - began}.count();
  } while (outcome.seconds < length.count());
} catch (const std::exception& error) {
  record_failure(outcome, error.what());
}

}  // namespace

std::vector<std::size_t> share_of(std::size_t process, std::size_t processes, std::size_t jobs) {
  std::vector<std::size_t> share{process % jobs};
  for (std::size_t index = process + processes; index < jobs; index += processes) share.push_back(index);
  return share;
}

std::vector<report> run_clients(const clmux::device& device, const std::vector<job>& jobs, std::size_t processes,
                                std::chrono::duration<double> length) {
  const std::size_t bytes = processes * sizeof(report);
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  check(memory != MAP_FAILED, "mmap");
  const std::shared_ptr<report[]> reports{static_cast<report*>(memory), [bytes](report* all) { ::munmap(all, bytes); }};
  report* const first = reports.get();
  std::uninitialized_value_construct_n(first, processes);

  barrier start;
  std::fflush(nullptr);
  for (std::size_t process = 0; process < processes; ++process) {
    const pid_t pid = ::fork();
    check(pid >= 0, "fork");
    if (pid == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      be_client(device, jobs, process, processes, length, start, first[process]);
      ::_exit(0);
    }
    first[process].pid = pid;
  }
  start.arrive_and_wait();

  for (std::size_t process = 0; process < processes; ++process) {
    int status = 0;
    check(TEMP_FAILURE_RETRY(::waitpid(first[process].pid, &status, 0)) > 0, "waitpid");
    if (status != 0) {
      record_failure(first[process], WIFSIGNALED(status)
                                         ? fmt::format("a client process died: {}", ::strsignal(WTERMSIG(status)))
                                         : fmt::format("a client process exited with {}", WEXITSTATUS(status)));
    }
  }
  return {first, first + processes};
}

}  // namespace edges
