#pragma once

#include <string>
#include <vector>

#include "tests/support/daemon.hpp"

namespace clmux::bench {

/// How to start a tenant of one kind.
struct tenant_command {
  std::vector<std::string> arguments;
  test::environment changes;
};

/// What one tenant does in a run. Its times count from the common start.
struct order {
  std::uint32_t steps = 1;
  std::uint64_t batch = 1;
  const char* work = "launch";
  std::int64_t from_ns = 0;
  std::int64_t until_ns = 0;
};

/// What comes before each timed run.
struct lead_in {
  /// Of the same work, untimed.
  std::int64_t settling_ns = 100'000'000;
  /// Time enough for every tenant to have read its order before the common start.
  std::int64_t notice_ns = 20'000'000;
};

struct tally {
  double count = 0;
  /// Until the last had ended.
  double seconds = 0;
  double cpu_seconds = 0;
  double p99_us = 0;
  double worst_us = 0;

  [[nodiscard]] double rate() const { return count / seconds; }
};

/// The sum of the counts and of the CPU's time, over the longest time.
tally total_of(const std::vector<tally>& tallies);

/// Tenants of one kind, which have had their first results. A wrong result or a dead tenant throws.
class team {
 public:
  team(const tenant_command& command, std::size_t size, lead_in before_runs = {});

  [[nodiscard]] const tenant_command& command() const { return m_command; }
  [[nodiscard]] std::size_t size() const { return m_tenants.size(); }
  /// What the last tenant said of its device.
  [[nodiscard]] const std::string& greeting() const { return m_greeting; }
  /// The back end on which `server` runs them. Throws unless it runs them all on the same one.
  [[nodiscard]] std::string backend_in(const test::daemon& server) const;
  /// Throws unless that is `expected`: figures of two back ends must not pass for those of one.
  void check_backend(const test::daemon& server, const std::string& expected) const;
  void grow(std::size_t count);
  std::string ask(std::size_t tenant, const std::string& request);
  void tell_all(const std::string& request);

  /// Has the first tenants settle into their orders, and returns when they will start on them together.
  std::int64_t begin(const std::vector<order>& orders);
  std::vector<tally> collect();
  std::vector<tally> run(const std::vector<order>& orders);
  /// Waits for their exits.
  void dismiss();

 private:
  void send(const std::vector<order>& orders, std::int64_t start);

  tenant_command m_command;
  lead_in m_lead_in;
  std::vector<test::process> m_tenants;
  std::string m_greeting;
  std::vector<order> m_orders;
  std::int64_t m_start = 0;
};

}  // namespace clmux::bench
