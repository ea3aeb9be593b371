#include "tests/support/process.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <iterator>
#include <system_error>
#include <thread>
#include <utility>

namespace clmux::test {
namespace {

namespace fs = std::filesystem;
using clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

template <typename Result>
Result check(Result result, const char* call) {
  if (result < 0) throw std::system_error{errno, std::generic_category(), call};
  return result;
}

void close_once(int& descriptor) {
  if (descriptor >= 0) ::close(std::exchange(descriptor, -1));
}

fs::path own_directory() { return fs::read_symlink("/proc/self/exe").parent_path(); }

std::vector<std::string> variables_after(const environment& changes) {
  std::vector<std::string> variables;
  for (char** each = environ; *each != nullptr; ++each) {
    std::string variable = *each;
    if (!changes.contains(variable.substr(0, variable.find('=')))) variables.push_back(std::move(variable));
  }
  for (const auto& [name, value] : changes) {
    if (value) variables.push_back(name + "=" + *value);
  }
  return variables;
}

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  for (std::size_t at = 0; at < texts.size(); ++at) pointers[at] = texts[at].data();
  return pointers;
}

/// Runs in the child of a process that may have threads, so it makes system calls only.
[[noreturn]] void become(char** arguments, char** variables, pid_t parent, std::array<int, 3> streams, int inherited) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(127);
  // A shell starts background jobs with some signals ignored, and children would inherit that.
  for (int number = 1; number < NSIG; ++number) ::signal(number, SIG_DFL);
  const sigset_t none{};
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  int number = 0;
  for (const int stream : streams) ::dup2(stream, number++);
  if (inherited >= 0) ::fcntl(inherited, F_SETFD, 0);
  ::execvpe(arguments[0], arguments, variables);
  constexpr std::string_view complaint = "cannot run the program: has it been built?\n";
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, complaint.data(), complaint.size());
  ::_exit(127);
}

}  // namespace

std::string product_path(std::string_view name) {
  return (own_directory() / CLMUX_TESTS_TO_PROGRAMS / name).lexically_normal();
}

std::string test_path(std::string_view name) { return own_directory() / name; }

bool eventually(const std::function<bool()>& condition, duration limit) {
  const auto deadline = clock::now() + limit;
  for (duration pause = 1ms; !condition(); pause = std::min(pause * 2, 100ms)) {
    if (clock::now() >= deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

bool is_running(pid_t pid) {
  std::ifstream file{"/proc/" + std::to_string(pid) + "/status"};
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("State:")) return line.find_first_of("ZX") == std::string::npos;
  }
  return false;
}

std::vector<pid_t> children_of(pid_t parent) {
  const std::string id = std::to_string(parent);
  std::ifstream list{"/proc/" + id + "/task/" + id + "/children"};
  return {std::istream_iterator<pid_t>{list}, {}};
}

temporary_directory::temporary_directory() {
  constexpr std::size_t longest_parent = 40;
  const fs::path parent = fs::absolute(fs::temp_directory_path());
  std::string pattern = (parent.native().size() <= longest_parent ? parent : "/tmp") / "clmux-test-XXXXXX";
  check(::mkdtemp(pattern.data()) == nullptr ? -1 : 0, "mkdtemp");
  m_path = pattern;
}

temporary_directory::~temporary_directory() {
  std::error_code ignored;
  fs::remove_all(m_path, ignored);
}

std::string temporary_directory::write(const std::string& name, std::string_view contents) const {
  std::string file = m_path / name;
  if (!(std::ofstream{file, std::ios::binary} << contents << std::flush)) {
    throw std::runtime_error{"cannot write " + file};
  }
  return file;
}

process::process(std::vector<std::string> arguments, const environment& changes, int inherited)
    : m_name{arguments.at(0)} {
  auto variables = variables_after(changes);
  auto argument_pointers = pointers_to(arguments);
  auto variable_pointers = pointers_to(variables);
  std::array<int, 2> input{};
  std::array<int, 2> output{};
  // A socket, so that writing to a dead child is an error and not SIGPIPE.
  check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, input.data()), "socketpair");
  check(::pipe2(output.data(), O_CLOEXEC), "pipe2");
  m_input = input[1];
  m_output = output[0];
  m_errors = check(::memfd_create("standard error", MFD_CLOEXEC), "memfd_create");
  ::fcntl(m_errors, F_SETFL, O_APPEND);

  const pid_t parent = ::getpid();
  m_pid = check(::fork(), "fork");
  if (m_pid == 0) {
    become(argument_pointers.data(), variable_pointers.data(), parent, {input[0], output[1], m_errors}, inherited);
  }
  ::close(input[0]);
  ::close(output[1]);
}

process::process(process&& other) noexcept
    : m_name{std::move(other.m_name)},
      m_pid{std::exchange(other.m_pid, -1)},
      m_status{other.m_status},
      m_input{std::exchange(other.m_input, -1)},
      m_output{std::exchange(other.m_output, -1)},
      m_errors{std::exchange(other.m_errors, -1)},
      m_unread{std::move(other.m_unread)} {}

process::~process() {
  if (m_pid > 0 && !m_status) {
    ::kill(m_pid, SIGKILL);
    TEMP_FAILURE_RETRY(::waitpid(m_pid, nullptr, 0));
  }
  close_once(m_input);
  close_once(m_output);
  close_once(m_errors);
}

void process::signal(int number) const {
  if (m_pid > 0 && !m_status) check(::kill(m_pid, number), "kill");
}

void process::write(std::string_view text) const {
  while (!text.empty()) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::send(m_input, text.data(), text.size(), MSG_NOSIGNAL));
    if (sent < 0) give_up("has closed its input");
    text.remove_prefix(static_cast<std::size_t>(sent));
  }
}

void process::close_input() {
  // Unlike closing alone, this also works while a forked child of the test holds a copy.
  ::shutdown(m_input, SHUT_WR);
  close_once(m_input);
}

std::string process::read_line(duration limit) {
  const auto deadline = clock::now() + limit;
  for (;;) {
    if (const auto end = m_unread.find('\n'); end != std::string::npos) {
      std::string line = m_unread.substr(0, end);
      m_unread.erase(0, end + 1);
      return line;
    }
    if (m_output < 0) give_up("ended its output without another line");
    if (clock::now() >= deadline) give_up("printed no line in time");
    collect(std::max(0ms, std::chrono::ceil<duration>(deadline - clock::now())));
  }
}

int process::wait(duration limit) {
  const auto deadline = clock::now() + limit;
  for (duration pause = 1ms; !m_status; pause = std::min(pause * 2, 20ms)) {
    int status = 0;
    if (check(::waitpid(m_pid, &status, WNOHANG), "waitpid") == m_pid) {
      m_status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    } else if (clock::now() >= deadline) {
      give_up("did not exit in time");
    } else if (const bool was_open = m_output >= 0; !collect(pause) && was_open && m_output < 0) {
      pause = 1ms;  // The end of the output heralds the exit.
    }
  }
  return *m_status;
}

const std::string& process::output() {
  while (collect(0ms)) continue;
  return m_unread;
}

std::string process::errors() const {
  std::string text;
  std::array<char, 4096> block{};
  while (const auto size =
             check(::pread(m_errors, block.data(), block.size(), static_cast<off_t>(text.size())), "pread")) {
    text.append(block.data(), static_cast<std::size_t>(size));
  }
  return text;
}

bool process::collect(duration limit) {
  pollfd watched{m_output, POLLIN};
  if (::poll(&watched, 1, static_cast<int>(limit.count())) <= 0) return false;
  std::array<char, 65536> block;
  const ssize_t size = check(TEMP_FAILURE_RETRY(::read(m_output, block.data(), block.size())), "read");
  if (size == 0) close_once(m_output);
  m_unread.append(block.data(), static_cast<std::size_t>(size));
  return size > 0;
}

void process::give_up(const std::string& why) const {
  throw std::runtime_error{m_name + " " + why + "\nits unread output:\n" + m_unread + "\nits errors:\n" + errors()};
}

outcome run(std::vector<std::string> arguments, const environment& changes, duration limit) {
  process child{std::move(arguments), changes};
  child.close_input();
  const int status = child.wait(limit);
  return {status, child.output(), child.errors()};
}

}  // namespace clmux::test
