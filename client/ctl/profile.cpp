#include "client/ctl/profile.hpp"

#include <bit>
#include <map>

#include <nlohmann/json.hpp>

#include "client/ctl/command_kind.hpp"
#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

using common::result;

/// The commands of one kernel, or of one other kind.
class sums {
 public:
  void add(const v1::Span& span) {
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
                    {"calls", each.calls},
                    {"failed", each.failed},
                    {"estimated", each.estimated},
                    {"total_ns", each.total_ns},
                    {"mean_ns", each.mean_ns()},
                    {"p99_ns", each.p99_ns()},
                    {"waiting_ns", each.waiting_ns},
                    {"bytes", each.bytes}});
  }
  return list;
}

std::string tabulate(const named_sums& all, const char* heading) {
  const auto time = [](std::uint64_t nanoseconds) { return duration_text(static_cast<double>(nanoseconds)); };
  table rows{{"CALLS", "TOTAL", "MEAN", "P99", "WAITING", "MOVED", heading}};
  for (const auto* entry : longest_first(all)) {
    const auto& [name, each] = *entry;
    rows.add({std::to_string(each.calls), time(each.total_ns), time(each.mean_ns()), time(each.p99_ns()),
              time(each.waiting_ns), common::size_text(each.bytes),
              name + (each.failed == 0 ? "" : fmt::format(" ({} more failed)", each.failed))});
  }
  return rows.has_rows() ? rows.text() : "";
}

class profiler final : public span_sink {
 public:
  profiler(std::string path, style form) : m_path{std::move(path)}, m_form{form} {}

  result<> begin() override {
    return output::open(m_path).map([&](output opened) { m_output = std::move(opened); });
  }

  result<> add(const v1::SessionStatus& /*session*/, const v1::SpanList& list) override {
    for (const v1::Span& span : list.spans()) {
      if (span.kind() == v1::COMMAND_KIND_JOIN) continue;
      sums& row = span.kind() == v1::COMMAND_KIND_KERNEL ? m_kernels[span.kernel()] : m_others[kind_name(span.kind())];
      if (span.failed()) {
        ++row.failed;
        continue;
      }
      row.add(span);
      if (span.kind() == v1::COMMAND_KIND_DOWNLOAD && m_kernels.contains(span.kernel()))
        m_kernels.at(span.kernel()).bytes += span.bytes();
    }
    return {};
  }

  result<> finish(const gaps& missing) override {
    if (m_form == style::json) {
      json fields{{"kernels", describe(m_kernels)}, {"others", describe(m_others)}};
      missing.add_to(fields);
      return m_output.write(document(fields));
    }
    std::string text = m_kernels.empty() && missing.text().empty()
                           ? "No kernel was recorded: the command ran none, used another daemon, or is an OpenCL "
                             "program and needs --opencl.\n"
                           : tabulate(m_kernels, "KERNEL");
    if (!m_others.empty()) text += '\n' + tabulate(m_others, "OTHER COMMANDS");
    std::uint64_t estimated = 0;
    for (const auto& [name, each] : m_kernels) estimated += each.estimated;
    if (estimated != 0)
      text += fmt::format("Calls whose times the worker observed, as the driver gave none: {}.\n", estimated);
    return m_output.write(text + missing.text());
  }

 private:
  std::string m_path;
  style m_form;
  output m_output;
  named_sums m_kernels;
  named_sums m_others;
};

}  // namespace

result<ending> profile(const std::vector<std::string>& command, bool opencl, const std::string& path, style form) {
  profiler sink{path, form};
  return record({.command = command, .only_command = true, .profiled = true, .opencl = opencl}, sink);
}

}  // namespace clmux::ctl
