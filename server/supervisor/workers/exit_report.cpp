#include "server/supervisor/workers/exit_report.hpp"

#include <tuple>

#include "common/base/text.hpp"

namespace clmux::supervisor {
namespace {

using common::printable;
using kind = piece_of_work::kind;

constexpr std::size_t max_named = 8;
constexpr std::size_t max_remembered = 256;

std::string describe(const piece_of_work& work, const peer& viewer) {
  const char* noun = work.what == kind::kernel ? "kernel" : work.what == kind::build ? "build" : "transfer";
  if (!viewer.oversees(work.source.uid)) return fmt::format("another user's {}", noun);
  return fmt::format(
      "{} of process {}{}",
      work.what == kind::kernel ? fmt::format("kernel `{}`", printable(work.source.kernel)) : fmt::format("a {}", noun),
      work.source.pid, work.process_name.empty() ? "" : fmt::format(" ({})", printable(work.process_name)));
}

}  // namespace

std::vector<piece_of_work> read_work(const server::activity_record& record) {
  std::vector<piece_of_work> found;
  std::set<std::tuple<kind, common::session_id, std::string, server::program_hash>> seen;
  const auto note = [&](const server::activity_slot& slot, bool build) {
    server::activity source = slot.load();
    if (source.session == common::session_id{}) return;
    const kind what = build ? kind::build : source.kernel.empty() ? kind::other_command : kind::kernel;
    if (seen.emplace(what, source.session, source.kernel, source.program).second)
      found.push_back({what, std::move(source)});
  };
  // A lane runs its commands in order, so those at the heads of the lanes are the likeliest to have been running.
  for (std::uint64_t place = 0; place < server::lane_depth; ++place) {
    for (const server::lane_activity& lane : record.lanes) {
      const std::uint64_t ended = lane.ended;
      const std::uint64_t started = lane.started;
      if (started > ended && started - ended > place) note(lane.commands[(ended + place) % server::lane_depth], false);
    }
  }
  for (const server::activity_slot& slot : record.builds) note(slot, true);

  std::vector<piece_of_work> ordered;
  for (const kind what : {kind::kernel, kind::build, kind::other_command}) {
    std::copy_if(found.begin(), found.end(), std::back_inserter(ordered),
                 [&](auto& each) { return each.what == what; });
  }
  return ordered;
}

std::string exit_report::text(const peer& viewer) const {
  std::vector<std::string> names;
  for (const piece_of_work& each : work) {
    std::string name = describe(each, viewer);
    if (std::find(names.begin(), names.end(), name) != names.end()) continue;
    const bool full = names.size() == max_named;
    names.push_back(full ? "more" : std::move(name));
    if (full) break;
  }
  std::string line = ending;
  for (std::size_t at = 0; at < names.size(); ++at) {
    line += (at == 0 ? " while it ran " : at + 1 == names.size() ? " and " : ", ") + names[at];
  }
  return line;
}

void exit_history::add(exit_report latest) {
  m_reports.push_front(std::move(latest));
  if (m_reports.size() <= max_remembered) return;
  m_reports.pop_back();
  m_complete = false;
}

std::string exit_history::tell(std::uint64_t worker, const peer& asker) const {
  for (const exit_report& each : m_reports) {
    if (std::cmp_equal(each.worker, worker) && (asker.administrator || each.users.contains(asker.uid))) {
      return each.text(asker);
    }
  }
  return m_complete ? "has gone, and the daemon has been restarted since"
                    : "has gone, and the daemon no longer knows why";
}

bool exit_history::has_left_behind(const peer& caller) const {
  return std::any_of(m_reports.begin(), m_reports.end(), [&](const exit_report& each) {
    return each.users.contains(caller.uid) && each.clients.contains(caller.pid);
  });
}

}  // namespace clmux::supervisor
