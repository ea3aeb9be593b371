#pragma once

#include "tests/stress/site.hpp"

namespace clmux::test::stress {

/// What /proc tells of a process. Only root may see a confined worker's descriptors and mappings: others get no count.
counts process_counts(pid_t pid);

/// What a daemon and its workers hold while they have no client.
class footprint {
 public:
  /// Waits for the sessions to end and for the counts to stop falling. Throws if a worker keeps a session's objects.
  explicit footprint(const site& subject);

  /// Measures again until the processes that have lived throughout are back at these counts, and prints both. Throws if
  /// they do not get there, or if the daemon or a worker for the label `lasting` has been replaced.
  void require_return(const site& subject, const std::string& lasting) const;

 private:
  struct entry {
    std::string name;
    std::string label;
    counts held;
  };

  /// Says what has grown from here to there, or nothing.
  [[nodiscard]] std::string growth_to(const footprint& later) const;

  std::map<pid_t, entry> m_processes;
};

}  // namespace clmux::test::stress
