#include "tests/bench/team.hpp"

#include <set>
#include <sstream>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "tests/bench/workload.hpp"

namespace clmux::bench {

tally total_of(const std::vector<tally>& tallies) {
  tally total;
  for (const tally& own : tallies) {
    total.count += own.count;
    total.cpu_seconds += own.cpu_seconds;
    total.seconds = std::max(total.seconds, own.seconds);
  }
  return total;
}

team::team(const tenant_command& command, std::size_t size, lead_in before_runs)
    : m_command{command}, m_lead_in{before_runs} {
  grow(size);
}

std::string team::backend_in(const test::daemon& server) const {
  std::set<std::string> backends;
  const nlohmann::json status = server.status();
  for (const nlohmann::json& session : status.at("sessions")) {
    if (std::ranges::count(m_tenants, session.at("pid").get<pid_t>(), &test::process::pid) != 0)
      backends.insert(session.at("backend").get<std::string>());
  }
  if (backends.size() != 1) throw std::runtime_error{"the tenants are not on one back end: " + status.dump()};
  return *backends.begin();
}

void team::check_backend(const test::daemon& server, const std::string& expected) const {
  if (const std::string found = backend_in(server); found != expected)
    throw std::runtime_error{fmt::format("the tenants ran on the {} back end, not on the {} one", found, expected)};
}

void team::grow(std::size_t count) {
  const std::size_t first = m_tenants.size();
  while (m_tenants.size() < first + count) m_tenants.emplace_back(m_command.arguments, m_command.changes);
  for (std::size_t at = first; at < m_tenants.size(); ++at) m_greeting = m_tenants[at].read_line();
}

std::string team::ask(std::size_t tenant, const std::string& request) {
  m_tenants.at(tenant).write(request + '\n');
  return m_tenants[tenant].read_line();
}

void team::tell_all(const std::string& request) {
  for (const test::process& tenant : m_tenants) tenant.write(request + '\n');
  for (test::process& tenant : m_tenants) tenant.read_line();
}

void team::send(const std::vector<order>& orders, std::int64_t start) {
  m_orders = orders;
  m_start = start;
  for (std::size_t at = 0; at < orders.size(); ++at) {
    const order& own = orders[at];
    m_tenants.at(at).write(
        fmt::format("run {} {} {} {} {}\n", own.work, own.steps, own.batch, start + own.from_ns, start + own.until_ns));
  }
}

std::int64_t team::begin(const std::vector<order>& orders) {
  std::vector<order> settling = orders;
  for (order& own : settling) {
    own.from_ns = 0;
    own.until_ns = std::min(own.until_ns, m_lead_in.settling_ns);
  }
  send(settling, now_ns());
  collect();
  send(orders, now_ns() + m_lead_in.notice_ns);
  return m_start;
}

std::vector<tally> team::collect() {
  std::vector<tally> tallies;
  for (std::size_t at = 0; at < m_orders.size(); ++at) {
    const auto length = std::chrono::ceil<test::duration>(std::chrono::nanoseconds{m_orders[at].until_ns});
    const std::string line = m_tenants[at].read_line(length + test::patience);
    tally own;
    std::int64_t ended = 0;
    std::istringstream words{line};
    if (!(words >> own.count >> ended)) throw std::runtime_error{"a tenant said " + line};
    // The loops' tenant does not measure these.
    words >> own.cpu_seconds >> own.p99_us >> own.worst_us;
    const auto taken = static_cast<double>(ended - m_start - m_orders[at].from_ns);
    tallies.push_back({own.count, taken / 1e9, own.cpu_seconds / 1e9, own.p99_us / 1e3, own.worst_us / 1e3});
  }
  return tallies;
}

std::vector<tally> team::run(const std::vector<order>& orders) {
  begin(orders);
  return collect();
}

void team::dismiss() {
  for (test::process& tenant : m_tenants) tenant.close_input();
  for (test::process& tenant : m_tenants) {
    if (tenant.wait() != 0) throw std::runtime_error{"a tenant failed at its exit: " + tenant.errors()};
  }
  m_tenants.clear();
}

}  // namespace clmux::bench
