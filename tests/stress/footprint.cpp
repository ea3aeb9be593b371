#include "tests/stress/footprint.hpp"

#include <algorithm>
#include <fstream>
#include <thread>

#include <fmt/core.h>

namespace clmux::test::stress {
namespace {

namespace fs = std::filesystem;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
constexpr bool sanitized = true;
#else
constexpr bool sanitized = false;
#endif

/// How far a count may rise with no leak, or nothing for one that is only printed. None of these grows with the length
/// of a run, so a longer run shows a smaller leak.
std::optional<std::int64_t> slack_for(const std::string& name) {
  // gRPC's pools and the C library's arenas grow on demand, to sizes that go by the cores.
  const std::int64_t cores = std::thread::hardware_concurrency();
  if (name == "threads") return 2 + 2 * cores;
  // A sanitizer keeps freed memory.
  if (name == "mappings") return sanitized ? std::nullopt : std::optional{16 + 16 * cores};
  if (name == "resident_kib") return sanitized ? std::nullopt : std::optional{(8 + cores) << 10};
  if (name == "pooled_bytes" || name == "private_kib") return std::nullopt;
  return 0;
}

bool is_idle(const worker_status& worker) {
  return worker.responding && worker.held.at("sessions") == 0 && worker.held.at("buffers") == 0 &&
         worker.held.at("events") == 0 && worker.held.at("segments") == 0;
}

}  // namespace

counts process_counts(pid_t pid) {
  const fs::path folder = "/proc/" + std::to_string(pid);
  counts found;
  std::ifstream status{folder / "status"};
  for (std::string word; status >> word;) {
    if (word == "Threads:") status >> found["threads"];
    if (word == "VmRSS:") status >> found["resident_kib"];
    if (word == "RssAnon:") status >> found["private_kib"];
  }
  std::error_code denied;
  if (const fs::directory_iterator descriptors{folder / "fd", denied}; !denied) {
    found["descriptors"] = std::distance(descriptors, {});
  }
  std::ifstream maps{folder / "maps"};
  for (std::string line; std::getline(maps, line);) {
    ++found["mappings"];
    found["shared_mappings"] += line.find("/memfd:") != std::string::npos ? 1 : 0;
  }
  return found;
}

footprint::footprint(const site& subject) {
  std::vector<worker_status> workers;
  if (!eventually([&] { return std::ranges::all_of(workers = subject.workers(), is_idle); })) {
    throw std::runtime_error{"with every client gone, a worker still has sessions, buffers, segments or events"};
  }
  m_processes[subject.server.pid()].name = "daemon";
  for (const worker_status& worker : workers) {
    m_processes[worker.pid] = {fmt::format("worker '{}' of device {}", worker.label, worker.device), worker.label,
                               worker.held};
  }
  // Nothing signals the end of a teardown, and a baseline that is too high would hide a leak.
  for (bool fell = true; fell;) {
    std::this_thread::sleep_for(200ms);
    fell = false;
    for (auto& [pid, each] : m_processes) {
      for (const auto& [name, count] : process_counts(pid)) {
        fell |= !each.held.contains(name) || count < each.held[name];
        each.held[name] = count;
      }
    }
  }
}

std::string footprint::growth_to(const footprint& later) const {
  std::string text;
  for (const auto& [pid, before] : m_processes) {
    if (!later.m_processes.contains(pid)) continue;
    const counts& after = later.m_processes.at(pid).held;
    for (const auto& [name, count] : before.held) {
      const std::optional<std::int64_t> slack = slack_for(name);
      if (!slack || after.at(name) <= count + *slack) continue;
      text += fmt::format("\n  {}: {} rose from {} to {}", before.name, name, count, after.at(name));
    }
  }
  return text;
}

void footprint::require_return(const site& subject, const std::string& lasting) const {
  std::optional<footprint> later;
  // Long enough for a worker to trim its pool.
  const bool returned = eventually([&] { return growth_to(later.emplace(subject)).empty(); }, 45s);
  for (const auto& [pid, before] : m_processes) {
    if (!later->m_processes.contains(pid)) {
      if (before.label.empty() || before.label == lasting) throw std::runtime_error{before.name + " was replaced"};
      continue;
    }
    fmt::print("{:<30} {:>10} {:>10}\n", before.name, "warm", "at the end");
    for (const auto& [name, count] : before.held) {
      fmt::print("  {:<28} {:>10} {:>10}\n", name, count, later->m_processes.at(pid).held.at(name));
    }
    if (!before.held.contains("mappings")) fmt::print("  (its descriptors and mappings can be counted only by root)\n");
  }
  if (!returned) throw std::runtime_error{"a leak:" + growth_to(*later)};
}

}  // namespace clmux::test::stress
