#include "server/supervisor/workers/suspects.hpp"

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"

namespace clmux::supervisor {
namespace {

/// Also how long a program that has been cleared is remembered.
constexpr std::chrono::milliseconds longest_term = std::chrono::hours{1};
/// For one domain. A damaged activity record can name thousands.
constexpr std::size_t most_remembered = 1024;

}  // namespace

bool suspects::accuse(const tenancy& where, const exit_report& crash, std::chrono::milliseconds first_term) {
  bool any_new = false;
  const tenancy home = where.home();
  for (const piece_of_work& work : crash.work) {
    const server::program_hash program = work.source.program;
    if (program == server::program_hash{}) continue;
    auto& known = m_records[home];
    if (known.size() == most_remembered && !known.contains(program)) continue;
    record& entry = known[program];
    if (std::exchange(entry.latest_worker, crash.worker) == crash.worker) continue;

    any_new |= entry.reason.empty();
    // It names no process, since under `shared` isolation other users read it.
    entry.reason = fmt::format("it runs a program whose kernel '{}' was running when worker {} crashed",
                               work.source.kernel, crash.worker);
    const auto term =
        std::max(first_term, std::min(first_term * (1 << 2 * std::min(entry.crashes++, 12U)), longest_term));
    entry.timer = m_loop.after(term, [this, home, program] { clear(home, program); });
    spdlog::warn(
        "program {:016x}, with kernel `{}` of process {}, is suspected of that crash, and is kept apart for {}",
        common::raw(program), common::printable(work.source.kernel), work.source.pid, common::time_text(term));
  }
  return any_new;
}

void suspects::clear(const tenancy& home, server::program_hash program) {
  spdlog::info("program {:016x} is no longer suspected", common::raw(program));
  record& entry = m_records.at(home).at(program);
  entry.reason.clear();
  entry.timer = m_loop.after(longest_term, [this, home, program] {
    const auto known = m_records.find(home);
    known->second.erase(program);
    if (known->second.empty()) m_records.erase(known);
  });
  m_on_cleared();
}

std::vector<server::program_hash> suspects::in(const tenancy& where) const {
  std::vector<server::program_hash> found;
  if (const auto known = m_records.find(where.home()); known != m_records.end()) {
    for (const auto& [program, entry] : known->second) {
      if (!entry.reason.empty()) found.push_back(program);
    }
  }
  return found;
}

std::string suspects::case_against(const tenancy& where, server::program_hash program) const {
  const auto known = m_records.find(where.home());
  return known != m_records.end() && known->second.contains(program) ? known->second.at(program).reason : "";
}

}  // namespace clmux::supervisor
