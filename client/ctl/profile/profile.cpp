#include "client/ctl/profile/profile.hpp"

#include <bit>
#include <map>
#include <numeric>
#include <set>

#include <nlohmann/json.hpp>

#include "client/ctl/profile/advice.hpp"
#include "client/ctl/profile/command_kind.hpp"
#include "client/ctl/profile/kernel_names.hpp"
#include "client/ctl/profile/run_time.hpp"
#include "common/base/clock.hpp"
#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

using common::result;

/// The commands of one kernel, or of one other kind.
class sums {
 public:
  void add(const v1::Span& span) {
    if (span.failed()) return static_cast<void>(++failed);
    ++calls;
    total_ns += span.duration_ns();
    waiting_ns += span.waiting_ns();
    bytes += span.bytes();
    estimated += span.estimated() ? 1U : 0U;
    m_longest_ns = std::max(m_longest_ns, span.duration_ns());
    const auto width = static_cast<int>(std::bit_width(span.duration_ns()));
    ++m_counts[span.duration_ns() | ((std::uint64_t{1} << std::max(width - exact_bits, 0)) - 1)];
  }

  [[nodiscard]] std::uint64_t mean_ns() const { return calls == 0 ? 0 : total_ns / calls; }

  [[nodiscard]] std::uint64_t bytes_per_second() const {
    return total_ns == 0 ? 0
                         : static_cast<std::uint64_t>(
                               std::min(1e18, static_cast<double>(bytes) * 1e9 / static_cast<double>(total_ns)));
  }

  /// Less than 1% too high.
  [[nodiscard]] std::uint64_t p99_ns() const {
    std::uint64_t counted = 0;
    for (const auto& [most, count] : m_counts) {
      if ((counted += count) * 100 >= calls * 99) return std::min(most, m_longest_ns);
    }
    return 0;
  }

  std::uint64_t calls = 0;
  std::uint64_t failed = 0;
  std::uint64_t estimated = 0;
  std::uint64_t total_ns = 0;
  std::uint64_t waiting_ns = 0;
  std::uint64_t bytes = 0;

 private:
  static constexpr int exact_bits = 8;

  /// By the longest duration that has the same leading bits.
  std::map<std::uint64_t, std::uint64_t> m_counts;
  std::uint64_t m_longest_ns = 0;
};

using named_sums = std::map<std::string, sums>;

std::vector<const named_sums::value_type*> longest_first(const named_sums& all) {
  std::vector<const named_sums::value_type*> sorted;
  for (const auto& each : all) sorted.push_back(&each);
  std::stable_sort(sorted.begin(), sorted.end(),
                   [](auto* left, auto* right) { return left->second.total_ns > right->second.total_ns; });
  return sorted;
}

json describe(const named_sums& all) {
  json list = json::array();
  for (const auto* entry : longest_first(all)) {
    const auto& [name, each] = *entry;
    list.push_back({{"name", name},
                    {"demangled", demangled(name)},
                    {"calls", each.calls},
                    {"failed", each.failed},
                    {"estimated", each.estimated},
                    {"total_ns", each.total_ns},
                    {"mean_ns", each.mean_ns()},
                    {"p99_ns", each.p99_ns()},
                    {"waiting_ns", each.waiting_ns},
                    {"bytes", each.bytes},
                    {"bytes_per_second", each.bytes_per_second()}});
  }
  return list;
}

std::string nanoseconds_text(std::uint64_t time) { return duration_text(static_cast<double>(time)); }

/// With an empty line after it, unless there are no rows.
std::string tabulate(const named_sums& all, bool of_kernels) {
  table rows{{"CALLS", "TOTAL", "MEAN", "P99", of_kernels ? "WAITING" : "BYTES", of_kernels ? "MOVED" : "RATE",
              of_kernels ? "KERNEL" : "COMMAND"}};
  for (const auto* entry : longest_first(all)) {
    const auto& [name, each] = *entry;
    const std::string bytes = common::size_text(each.bytes);
    // A mapping need not move its bytes.
    const bool has_rate = each.bytes_per_second() != 0 && !name.ends_with("map");
    const std::string rate = common::size_text(each.bytes_per_second()) + "/s";
    rows.add({std::to_string(each.calls), nanoseconds_text(each.total_ns), nanoseconds_text(each.mean_ns()),
              nanoseconds_text(each.p99_ns()),
              of_kernels        ? nanoseconds_text(each.waiting_ns)
              : each.bytes != 0 ? bytes
                                : "",
              of_kernels ? bytes
              : has_rate ? rate
                         : "",
              short_name(name) + (each.failed == 0 ? "" : fmt::format(" ({} more failed)", each.failed))});
  }
  return rows.has_rows() ? rows.text() + '\n' : "";
}

struct run_part {
  const char* key;
  const char* title;
  std::uint64_t run_figures::*time;
};

constexpr std::array<run_part, 8> run_parts{{{"start_up_ns", "start-up", &run_figures::start_up},
                                             {"builds_ns", "builds", &run_figures::builds},
                                             {"transfers_ns", "transfers", &run_figures::transfers},
                                             {"kernels_ns", "kernels", &run_figures::kernels},
                                             {"waiting_for_others_ns", "waiting for others", &run_figures::others},
                                             {"launching_ns", "launching", &run_figures::launching},
                                             {"own_ns", "the program's own code", &run_figures::own},
                                             {"total_ns", "the whole run", &run_figures::total}}};

std::string tabulate(const run_figures& run) {
  table rows{{"TIME", "PART", "SPENT ON"}};
  for (const run_part& each : run_parts) {
    const double part =
        static_cast<double>(run.*each.time) / static_cast<double>(std::max<std::uint64_t>(run.total, 1));
    rows.add({nanoseconds_text(run.*each.time), fmt::format("{:.0f}%", part * 100), each.title});
  }
  return rows.text();
}

activity activity_of(const v1::Span& span) {
  switch (span.kind()) {
    case v1::COMMAND_KIND_KERNEL:
    case v1::COMMAND_KIND_REPLAY: return activity::kernels;
    case v1::COMMAND_KIND_BUILD: return activity::builds;
    case v1::COMMAND_KIND_START: return activity::start_up;
    case v1::COMMAND_KIND_HOST_TASK:
    case v1::COMMAND_KIND_HOST_ACCESSOR:
    case v1::COMMAND_KIND_USER_EVENT: return activity::own;
    default: return activity::transfers;
  }
}

const sums& row_of(const named_sums& all, const char* name) {
  static const sums none;
  return all.contains(name) ? all.at(name) : none;
}

class profiler final : public span_sink {
 public:
  profiler(std::string path, style form) : m_path{std::move(path)}, m_form{form} {}

  result<> begin() override {
    return output::open(m_path).map([&](output opened) {
      m_output = std::move(opened);
      m_time = run_time{common::now_ns()};
    });
  }

  result<> add(const v1::SessionStatus& session, const v1::SpanList& list) override {
    m_devices.insert(session.device());
    for (const v1::Span& span : list.spans()) {
      if (span.kind() == v1::COMMAND_KIND_JOIN) continue;
      add_time(span);
      add_to_rows(span);
    }
    return {};
  }

  result<> finish(const recording_summary& whole) override {
    // A library that does not report its commands leaves only the device's part of them.
    for (const char* name : {"copy", "fill"}) {
      if (!m_has_whole_commands && m_nodes.contains(name)) m_commands.emplace(name, m_nodes.at(name));
    }
    const run_figures run = figures(whole);
    return m_output.write(m_form == style::json ? as_json(run, whole.missing) : as_text(run, whole.missing));
  }

 private:
  static constexpr const char* compiled_build = "build (compiled)";
  static constexpr const char* cached_build = "build (cached)";

  void add_time(const v1::Span& span) {
    constexpr std::uint64_t long_wait_ns = 10'000'000;
    if (const activity what = activity_of(span); what != activity::own)
      m_time.add(what, span.start_ns(), span.start_ns() + span.duration_ns());
    m_time.add(activity::waiting, span.start_ns() - span.waiting_ns(), span.start_ns());
    (span.waiting_ns() >= long_wait_ns ? m_long_waits_ns : m_brief_waits_ns) += span.waiting_ns();
  }

  void add_to_rows(const v1::Span& span) {
    const char* kind = kind_name(span.kind());
    m_has_whole_commands |= span.whole();
    if (span.whole()) return m_commands[kind].add(span);
    if (span.kind() == v1::COMMAND_KIND_KERNEL) return m_kernels[span.kernel()].add(span);
    if (span.kind() == v1::COMMAND_KIND_BUILD) {
      // A worker names only the builds that repeat an earlier one.
      if (!span.name().empty()) ++m_repeated_builds;
      return m_commands[span.cached() ? cached_build : compiled_build].add(span);
    }
    if (span.kind() == v1::COMMAND_KIND_START) return;
    m_nodes[kind].add(span);
    if (activity_of(span) != activity::transfers && !span.part()) m_commands[kind].add(span);
    if (span.kind() == v1::COMMAND_KIND_DOWNLOAD && !span.failed() && m_kernels.contains(span.kernel()))
      m_kernels.at(span.kernel()).bytes += span.bytes();
  }

  run_figures figures(const recording_summary& whole) {
    run_time::totals time = m_time.finish(whole.end_ns);
    // A worker cannot tell what a command waited for. But other processes cannot have delayed it by more than the
    // device time that they used.
    std::uint64_t others_ns = 0;
    for (const auto& [device, used_ns] : whole.others_time_ns) others_ns += m_devices.contains(device) ? used_ns : 0;
    others_ns = std::min(others_ns, time.of(activity::waiting));
    const sums& compiled = row_of(m_commands, compiled_build);
    const sums& cached = row_of(m_commands, cached_build);
    run_figures run{.start_up = time.of(activity::start_up),
                    .builds = time.of(activity::builds),
                    .transfers = time.of(activity::transfers),
                    .kernels = time.of(activity::kernels),
                    .others = others_ns,
                    .launching = time.of(activity::waiting) - others_ns,
                    .own = time.of(activity::own),
                    .total = std::reduce(time.begin(), time.end()),
                    .compiled_builds = compiled.calls,
                    .cached_builds = cached.calls,
                    .repeated_builds = m_repeated_builds,
                    .mostly_compiled = compiled.total_ns >= cached.total_ns,
                    .has_long_waits = m_long_waits_ns > m_brief_waits_ns,
                    .is_complete = whole.missing.text().empty()};
    const auto count_transfers = [&](const named_sums& all, std::initializer_list<const char*> names) {
      for (const char* name : names) {
        run.transfer_count += row_of(all, name).calls;
        run.transfer_bytes += row_of(all, name).bytes;
      }
    };
    count_transfers(m_commands, {"read", "write", "copy", "map"});
    if (run.transfer_count == 0) count_transfers(m_nodes, {"upload", "download"});
    std::uint64_t kernels_ns = 0;
    for (const auto& [name, each] : m_kernels) {
      run.launches += each.calls;
      kernels_ns += each.total_ns;
    }
    if (kernels_ns != 0) {
      const auto& [name, longest] = *longest_first(m_kernels).front();
      run.longest_kernel = short_name(name);
      run.longest_kernels_part = static_cast<double>(longest.total_ns) / static_cast<double>(kernels_ns);
    }
    return run;
  }

  [[nodiscard]] std::string as_json(const run_figures& run, const gaps& missing) const {
    json fields{{"kernels", describe(m_kernels)}, {"commands", describe(m_commands)}, {"others", describe(m_nodes)}};
    for (const run_part& each : run_parts) fields["run"][each.key] = run.*each.time;
    fields["advice"] = advice_for(run);
    missing.add_to(fields);
    return document(fields);
  }

  [[nodiscard]] std::string as_text(const run_figures& run, const gaps& missing) const {
    if (m_devices.empty() && run.is_complete) {
      return "Nothing was recorded: the command used no device, used another daemon, or is an OpenCL program and needs "
             "--opencl.\n";
    }
    std::string notes;
    for (const auto& [kind, way] : {std::pair{"upload", "to"}, {"download", "from"}}) {
      const sums& moved = row_of(m_nodes, kind);
      if (moved.bytes != 0)
        notes += fmt::format("clmux moved {} {} the device, at {}/s.\n", common::size_text(moved.bytes), way,
                             common::size_text(moved.bytes_per_second()));
    }
    std::uint64_t estimated = 0;
    for (const auto& [name, each] : m_kernels) estimated += each.estimated;
    if (estimated != 0)
      notes += fmt::format("Calls whose times the worker observed, as the driver gave none: {}.\n", estimated);
    notes += missing.text();
    for (const std::string& line : advice_for(run)) notes += line + '\n';
    return tabulate(m_kernels, true) + tabulate(m_commands, false) + tabulate(run) +
           (notes.empty() ? "" : '\n' + notes);
  }

  std::string m_path;
  style m_form;
  output m_output;
  run_time m_time{0};
  std::set<std::uint32_t> m_devices;
  named_sums m_kernels;
  /// The rest, as the program made them; and as the nodes that they became.
  named_sums m_commands;
  named_sums m_nodes;
  bool m_has_whole_commands = false;
  std::uint64_t m_repeated_builds = 0;
  std::uint64_t m_long_waits_ns = 0;
  std::uint64_t m_brief_waits_ns = 0;
};

}  // namespace

result<ending> profile(const std::vector<std::string>& command, bool opencl, const std::string& path, style form) {
  profiler sink{path, form};
  return record({.command = command, .only_command = true, .profiled = true, .opencl = opencl}, sink);
}

}  // namespace clmux::ctl
