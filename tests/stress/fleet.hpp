#pragma once

#include <list>
#include <random>

#include "tests/stress/site.hpp"

namespace clmux::test::stress {

/// Clients that share workers.
struct domain {
  site* home;
  std::string label;
};

/// Whom a fault may give errors, and when.
struct excuse {
  const domain* victims;
  /// Absent if the fault is the daemon's.
  std::optional<std::size_t> device;
  /// For a planned stop, which may only turn away those who have not attached yet.
  bool newcomers_only = false;
  clock::time_point from = clock::now();
  clock::time_point until = clock::time_point::max();
  /// When every thread of the client had run a graph with no error, begun after `until`.
  clock::time_point recovered = clock::time_point::max();
};

enum class client_kind { library, opencl };

/// Keeps graph and OpenCL clients running in each domain, kills and stops them, and judges all that they say. Whatever
/// it finds wrong, it throws. Nothing happens between its calls.
class fleet {
 public:
  struct settings {
    std::uint64_t seed;
    std::vector<std::size_t> devices;
    /// Besides one that uses every device and is never killed.
    std::size_t mortals_per_domain;
    /// How long a running thread may take over one graph.
    clock::duration deadline;
  };

  fleet(std::vector<const domain*> domains, settings chosen);

  /// Starts the clients, and returns when each has finished a graph. `lasting` is the kind of those that are never
  /// killed, which is otherwise left to chance.
  void launch(std::optional<client_kind> lasting = {});
  /// Has every client check what it holds and exit.
  void retire();

  void run_for(clock::duration length);
  /// Throws that `awaited` did not happen if `condition` does not come to hold by the deadline.
  void run_until(const std::string& awaited, const std::function<bool()>& condition);
  /// Runs until every thread in the domain has finished a graph with no error, begun after `since`.
  void await_recovery(const domain& victims, clock::time_point since);

  /// Call just before the fault.
  void begin_fault(const excuse& fault);
  /// Call once its cause has gone. Runs for as long as clients may take to notice it.
  void end_fault();

  /// What has happened so far.
  counts totals;

 private:
  struct thread_state {
    clock::time_point heard;
    /// When its last graph with no error began.
    clock::time_point clean;
  };

  struct client {
    process child;
    std::string description;
    const domain* home;
    std::vector<std::size_t> devices;
    bool mortal;
    bool is_opencl;
    std::vector<thread_state> threads;
    clock::time_point born = clock::now();
    /// Its start, or the end of its last stop.
    clock::time_point running_since = born;
    clock::time_point stopped_at;
    std::optional<clock::time_point> stopped_until;
    bool leaving = false;
    std::vector<excuse> excuses;

    [[nodiscard]] clock::time_point least_heard() const;
    [[nodiscard]] bool is_working() const;
  };

  void start(const domain& home, bool mortal, std::optional<client_kind> kind = {});
  void tick();
  void harass();
  void resume(client& subject);
  void kill(std::list<client>::iterator victim);
  /// Whether it is still there.
  bool watch(client& subject);
  void listen(client& subject);
  void judge_error(client& subject, const std::string& line);
  [[noreturn]] static void blame(const client& subject, const std::string& what);

  std::vector<const domain*> m_domains;
  settings m_settings;
  /// Apart, so that each client's seed does not depend on timing.
  std::mt19937_64 m_births;
  std::mt19937_64 m_blows;
  std::list<client> m_clients;
  std::optional<excuse> m_fault;
  /// Absent while clients are left in peace.
  std::optional<clock::time_point> m_next_blow;
};

}  // namespace clmux::test::stress
