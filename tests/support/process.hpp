#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Real processes for tests. Whatever fails, or misses its deadline, throws std::runtime_error.
namespace clmux::test {

using duration = std::chrono::milliseconds;

/// The deadline for what must happen. Only a failing test waits this long.
inline constexpr duration patience = std::chrono::seconds{120};

/// Changes to the test's own environment. `std::nullopt` removes a variable.
using environment = std::map<std::string, std::optional<std::string>>;

// Paths are relative to the running test, so a build tree works wherever it is copied.
/// A program of the product, such as "clmuxctl".
std::string product_path(std::string_view name);
/// A file that is built beside the tests.
std::string test_path(std::string_view name);

/// Whether `condition` comes to hold in time. For states that send no signal.
[[nodiscard]] bool eventually(const std::function<bool()>& condition, duration limit = patience);

/// Whether the process, which need not be a child, exists and has not exited.
[[nodiscard]] bool is_running(pid_t pid);
/// Those that its first thread has started.
[[nodiscard]] std::vector<pid_t> children_of(pid_t parent);

/// Removed, with its contents, by the destructor. Its path is short enough to hold sockets.
class temporary_directory {
 public:
  temporary_directory();
  temporary_directory(const temporary_directory&) = delete;
  temporary_directory& operator=(const temporary_directory&) = delete;
  ~temporary_directory();

  [[nodiscard]] const std::filesystem::path& path() const { return m_path; }
  /// Returns the new file's path.
  [[nodiscard]] std::string write(const std::string& name, std::string_view contents) const;

 private:
  std::filesystem::path m_path;
};

/// A child, killed and reaped by the destructor. The kernel kills it if the thread that started it ends first.
class process {
 public:
  /// Searches `$PATH` for `arguments[0]`. The descriptor `inherited` stays open in the child, under the same number.
  explicit process(std::vector<std::string> arguments, const environment& changes = {}, int inherited = -1);
  process(process&& other) noexcept;
  process& operator=(process&&) = delete;
  ~process();

  [[nodiscard]] pid_t pid() const { return m_pid; }
  /// Does nothing once it has been reaped.
  void signal(int number) const;

  /// To its standard input.
  void write(std::string_view text) const;
  void close_input();

  /// The next line of its standard output, without the newline. Throws if the output ends first.
  std::string read_line(duration limit = patience);

  /// Its exit status, or 128 plus the signal that killed it.
  int wait(duration limit = patience);

  /// The standard output so far, less what `read_line` has taken.
  [[nodiscard]] const std::string& output();
  /// The standard error so far. It goes to a file in memory, so a child never blocks on it.
  [[nodiscard]] std::string errors() const;

 private:
  /// Waits up to `limit` for output, and returns whether some came.
  bool collect(duration limit);
  [[noreturn]] void give_up(const std::string& why) const;

  std::string m_name;
  pid_t m_pid = -1;
  std::optional<int> m_status;
  int m_input = -1;
  int m_output = -1;
  int m_errors = -1;
  std::string m_unread;
};

struct outcome {
  int status = 0;
  std::string output;
  std::string errors;
};

/// Runs a command to its end, with an empty standard input.
outcome run(std::vector<std::string> arguments, const environment& changes = {}, duration limit = patience);

}  // namespace clmux::test
