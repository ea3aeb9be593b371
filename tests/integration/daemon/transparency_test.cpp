// A command under `clmuxctl run` or `profile` must fare as it does under `env`.

#include <sys/wait.h>

#include <fstream>

#include "common/os/process_state.hpp"
#include "tests/integration/daemon/checks.hpp"

namespace clmux::test {
namespace {

using command_words = std::vector<std::string>;

class wrapper : public testing::TestWithParam<command_words> {
 protected:
  /// One for all, since they only need it to be there.
  static const daemon& server() {
    static const daemon shared;
    return shared;
  }

  static command_words around(const command_words& command, command_words before = {}) {
    before.push_back(product_path("clmuxctl"));
    before.insert(before.end(), GetParam().begin(), GetParam().end());
    before.emplace_back("--");
    before.insert(before.end(), command.begin(), command.end());
    return before;
  }

  static process start_job() {
    return process{around({test_path("signalled")}, {test_path("signalled")}), server().client_environment()};
  }

  /// What the command has got since the last call, with semicolons.
  static std::string arrivals(process& job) {
    const std::string fence = std::to_string(SIGRTMAX) + " 0";
    job.signal(SIGRTMAX);
    std::string all;
    for (std::string line; (line = job.read_line()) != fence;) all += line + ";";
    return all;
  }

  static std::string once(int signal, int value = 0) {
    return std::to_string(signal) + " " + std::to_string(value) + ";";
  }

  /// As its parent sees it, without reaping it.
  static siginfo_t await_change(const process& job, int kinds) {
    siginfo_t change{};
    EXPECT_TRUE(eventually([&] {
      return ::waitid(P_PID, static_cast<id_t>(job.pid()), &change, kinds | WNOHANG | WNOWAIT) == 0 &&
             change.si_pid != 0;
    }));
    return change;
  }
};

TEST_P(wrapper, each_signal_arrives_once_whether_it_is_sent_to_the_process_or_to_its_group) {
  process job = start_job();
  job.read_line();
  for (const int signal : {SIGHUP, SIGINT, SIGUSR1, SIGPIPE, SIGTERM, SIGCHLD, SIGWINCH, SIGRTMIN}) {
    for (const pid_t target : {job.pid(), -job.pid()}) {
      ASSERT_EQ(::kill(target, signal), 0);
      EXPECT_EQ(arrivals(job), once(signal)) << target;
    }
  }
  for (const int value : {7, 8}) ::sigqueue(job.pid(), SIGRTMIN, {value});
  ::kill(-job.pid(), SIGRTMIN + 1);
  const std::string found = arrivals(job);
  EXPECT_TRUE(mentions(found, {once(SIGRTMIN, 7), once(SIGRTMIN, 8), once(SIGRTMIN + 1)}));
  EXPECT_EQ(std::ranges::count(found, ';'), 3) << found;
}

TEST_P(wrapper, a_signal_arrives_once_if_its_sender_picks_processes_by_their_program_or_their_words) {
  process job = start_job();
  job.read_line();
  const auto file_of = [](pid_t pid, const std::string& name) {
    std::string text;
    std::getline(std::ifstream{"/proc/" + std::to_string(pid) + "/" + name}, text);
    return text;
  };
  std::vector family = children_of(job.pid());
  family.insert(family.begin(), job.pid());
  for (const std::string word : {"clmuxctl", "signalled"}) {
    const auto is_passed_over = [&](pid_t pid) {
      const std::string program = std::filesystem::read_symlink("/proc/" + std::to_string(pid) + "/exe");
      return !mentions(program + file_of(pid, "cmdline"), {word});
    };
    // Until the witness has started its own program.
    ASSERT_TRUE(eventually([&] {
      return std::ranges::count_if(family, [&](pid_t pid) { return file_of(pid, "comm") == "clmuxctl"; }) <= 1;
    }));
    std::vector picked = family;
    std::erase_if(picked, is_passed_over);
    if (picked.empty()) continue;
    // The wrapper is last, so that it does not matter how slow this is.
    for (auto pid = picked.rbegin(); pid != picked.rend(); ++pid) ::kill(*pid, SIGTERM);
    EXPECT_EQ(arrivals(job), once(SIGTERM)) << word;
  }
}

TEST_P(wrapper, it_stops_and_continues_with_its_command) {
  process job = start_job();
  const pid_t command = std::stoi(job.read_line());
  for (const int signal : {SIGTSTP, SIGSTOP}) {
    for (const pid_t target : {job.pid(), -job.pid(), command}) {
      ASSERT_EQ(::kill(target, signal), 0);
      EXPECT_EQ(await_change(job, WSTOPPED).si_status, signal) << target;
      EXPECT_TRUE(eventually([&] { return common::is_stopped(command); })) << signal << " to " << target;
      ASSERT_EQ(::kill(target, SIGCONT), 0);
      EXPECT_EQ(arrivals(job), once(SIGCONT)) << signal << " to " << target;
    }
  }
}

TEST_P(wrapper, a_death_by_signal_is_seen_as_one) {
  for (const int signal : {SIGINT, SIGKILL}) {
    const process job{around({"sh", "-c", "kill -" + std::to_string(signal) + " $$"}, {"env", "--default-signal"}),
                      server().client_environment()};
    const siginfo_t end = await_change(job, WEXITED);
    EXPECT_EQ(end.si_code, CLD_KILLED);
    EXPECT_EQ(end.si_status, signal);
  }
}

TEST_P(wrapper, the_command_inherits_blocked_and_ignored_signals_and_closed_descriptors) {
  const command_words odd{"env", "--block-signal=USR1,TERM", "--ignore-signal=CHLD,HUP,PIPE"};
  const command_words report{"grep", "-E", "Sig(Blk|Ign)", "/proc/self/status"};
  command_words direct = odd;
  direct.insert(direct.end(), report.begin(), report.end());
  EXPECT_EQ(run(around(report, odd), server().client_environment()).output, run(direct).output);

  const command_words check{"sh", "-c", "for n in 0 1 2; do [ ! -e /proc/$$/fd/$n ] || exit; done; exit 9"};
  EXPECT_EQ(run(around(check, {"sh", "-c", "exec \"$@\" <&- >&- 2>&-", "sh"}), server().client_environment()).status,
            9);
}

TEST_P(wrapper, the_command_gets_an_absolute_directory) {
  const std::filesystem::path directory = server().dir();
  const outcome ended = run(around({"printenv", "CLMUX_DIR"}, {"env", "-C", directory.parent_path()}),
                            {{"CLMUX_DIR", directory.filename()}});
  EXPECT_TRUE(ended.output.starts_with('/')) << ended.output << ended.errors;
}

INSTANTIATE_TEST_SUITE_P(clmuxctl, wrapper,
                         testing::Values(command_words{"run"}, command_words{"run", "--opencl"},
                                         command_words{"profile", "-o", "/dev/null"}));

}  // namespace
}  // namespace clmux::test
