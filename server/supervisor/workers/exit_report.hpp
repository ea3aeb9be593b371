#pragma once

#include <deque>
#include <vector>

#include "server/shared/activity.hpp"
#include "server/supervisor/accept/access.hpp"

namespace clmux::supervisor {

/// A command or a build that was in the driver.
struct piece_of_work {
  enum class kind { kernel, build, other_command };

  kind what = kind::kernel;
  server::activity source;
  /// Empty if it is not known.
  std::string process_name;
};

/// The distinct pieces of work in a record that may hold anything, kernels first. None has its `process_name` yet.
std::vector<piece_of_work> read_work(const server::activity_record& record);

/// What became of a worker.
struct exit_report {
  pid_t worker = 0;
  /// The rest of a sentence about the worker, such as "was killed by SIGSEGV".
  std::string ending;
  std::vector<piece_of_work> work;
  /// The users that it has served.
  std::set<uid_t> users;
  /// The processes that had sessions with it at the end.
  std::set<pid_t> clients;

  /// The rest of a sentence about the worker, on one line. It names only what `viewer` may see.
  [[nodiscard]] std::string text(const peer& viewer) const;
};

/// The exit reports of the latest workers that left clients behind.
class exit_history {
 public:
  void add(exit_report latest);

  /// The report on that worker. If `asker` may not see it, the answer is the same as for an unknown worker.
  [[nodiscard]] std::string tell(std::uint64_t worker, const peer& asker) const;
  [[nodiscard]] bool has_left_behind(const peer& caller) const;

 private:
  /// The newest first.
  std::deque<exit_report> m_reports;
  bool m_complete = true;
};

}  // namespace clmux::supervisor
