#include "client/ctl/profile/trace_file.hpp"

#include <map>
#include <unordered_map>

#include <fmt/compile.h>
#include <boost/functional/hash.hpp>
#include <nlohmann/json.hpp>

#include "client/ctl/profile/command_kind.hpp"
#include "client/ctl/profile/kernel_names.hpp"
#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

using common::result;

/// Above every real process id, so that viewers confuse no track with a process.
constexpr std::uint32_t first_invented_id = 1U << 23;
constexpr std::uint32_t group_size = 128;

/// A map that forgets all but the last `Size` to `2 * Size` of its insertions.
template <typename Key, typename Value, std::size_t Size>
class recent_map {
 public:
  Value* find(const Key& key) {
    for (auto* entries : {&m_newer, &m_older}) {
      if (const auto found = entries->find(key); found != entries->end()) return &found->second;
    }
    return nullptr;
  }

  Value& insert(const Key& key, Value value) {
    if (m_newer.size() == Size) {
      m_older.swap(m_newer);
      m_newer.clear();
    }
    return m_newer[key] = std::move(value);
  }

 private:
  std::unordered_map<Key, Value, boost::hash<Key>> m_newer;
  std::unordered_map<Key, Value, boost::hash<Key>> m_older;
};

/// A moment inside a slice, to which an arrow binds.
struct anchor {
  std::uint32_t track = 0;
  std::uint64_t time_ns = 0;
};

/// Tracks with consecutive ids, since viewers sort by those.
struct track_group {
  std::uint32_t first = 0;
  /// When the last slice of each ends. 0 for one that has not been used.
  std::vector<std::uint64_t> ends_ns;
};

struct process_tracks {
  /// By device.
  std::map<std::uint32_t, track_group> lanes;
  /// For commands that have no lane. Slices on one track must not overlap, so a kind may need several.
  std::map<v1::CommandKind, track_group> rows;
};

class trace_writer final : public span_sink {
 public:
  trace_writer(std::string path, style form, bool has_command)
      : m_path{std::move(path)}, m_form{form}, m_has_command{has_command} {}

  result<> begin() override {
    auto opened = output::open(m_path);
    if (!opened) return common::pass_on(opened);
    m_file = std::move(*opened);
    if (!m_has_command) fmt::print(stderr, "Recording; Ctrl-C ends it.\n");
    return m_file.write(R"({"displayTimeUnit":"ns","traceEvents":[)");
  }

  result<> add(const v1::SessionStatus& session, const v1::SpanList& list) override {
    // Clients outside the daemon's PID namespace all have the pid 0.
    m_pid = session.pid() != 0 ? session.pid()
                               : 2 * first_invented_id + static_cast<std::uint32_t>(session.id() % first_invented_id);
    process_tracks* tracks = m_processes.find(m_pid);
    if (tracks == nullptr) {
      tracks = &m_processes.insert(m_pid, {});
      const std::string label = session.label().empty() ? "" : ", " + session.label();
      write_name("process", 0,
                 fmt::format("{} ({}{})", session.name(), owner_text(session.uid(), session.grant()), label));
    }
    for (const v1::Span& span : list.spans()) {
      if (!span.whole() && (span.kind() != v1::COMMAND_KIND_JOIN || !span.after().empty()))
        write_span(span, track_for(*tracks, session.device(), span));
    }
    result<> written = m_file.write({m_text.data(), m_text.size()});
    m_text.clear();
    return written;
  }

  result<> finish(const recording_summary& whole) override {
    const gaps& missing = whole.missing;
    json summary{{"commands", m_spans}};
    missing.add_to(summary);
    const std::string end = fmt::format("\n],\"metadata\":{}}}\n", json{{"clmux", summary}}.dump());
    if (auto written = m_file.write(end); !written || m_path == "-") return written;
    if (m_form == style::json) return print(document(summary));
    return print(fmt::format("Wrote {} commands to {}; Perfetto opens it.\n{}", m_spans, common::printable(m_path),
                             missing.text()));
  }

 private:
  using node_key = std::pair<std::uint32_t, std::uint64_t>;

  /// Starts an event, and leaves its braces open.
  void open_event(char phase, std::uint32_t track, std::uint64_t time_ns) {
    fmt::format_to(fmt::appender{m_text}, FMT_COMPILE("{}\n{{\"ph\":\"{}\",\"pid\":{},\"tid\":{},\"ts\":{}.{:03}"),
                   std::exchange(m_separator, ","), phase, m_pid, track, time_ns / 1000, time_ns % 1000);
  }

  void write_name(const char* of, std::uint32_t track, const std::string& name) {
    open_event('M', track, 0);
    fmt::format_to(fmt::appender{m_text}, R"(,"name":"{}_name","args":{{"name":{}}}}})", of, json_string(name));
  }

  std::uint32_t track_for(process_tracks& tracks, std::uint32_t device, const v1::Span& span) {
    track_group& group = span.has_lane() ? tracks.lanes[device] : tracks.rows[span.kind()];
    if (group.first == 0) group = {m_last_group += group_size, std::vector<std::uint64_t>(group_size)};
    std::uint32_t at = span.lane() % group_size;
    while (!span.has_lane() && at + 1 < group_size && group.ends_ns[at] > span.start_ns()) ++at;
    if (std::exchange(group.ends_ns[at], span.start_ns() + span.duration_ns() + 1) == 0) {
      write_name("thread", group.first + at,
                 span.has_lane() ? fmt::format("device {} lane {}", device, at)
                                 : fmt::format("{} row {}", kind_name(span.kind()), at + 1));
    }
    return group.first + at;
  }

  const std::string& encoded(const std::string& name) {
    const std::string* known = m_names.find(name);
    return known != nullptr ? *known : m_names.insert(name, json_string(name));
  }

  const std::string& encoded_demangled(const std::string& symbol) {
    const std::string* known = m_symbols.find(symbol);
    return known != nullptr ? *known : m_symbols.insert(symbol, json_string(demangled(symbol)));
  }

  void write_span(const v1::Span& span, std::uint32_t track) {
    ++m_spans;
    const bool is_kernel = span.kind() == v1::COMMAND_KIND_KERNEL;
    const std::string kind = kind_name(span.kind());
    const auto out = fmt::appender{m_text};
    open_event('X', track, span.start_ns());
    fmt::format_to(out, FMT_COMPILE(",\"dur\":{}.{:03},\"cat\":\"{}\",\"name\":{},\"args\":{{\"waiting_ns\":{}"),
                   span.duration_ns() / 1000, span.duration_ns() % 1000, kind,
                   !span.name().empty() ? encoded(span.name())
                   : is_kernel          ? encoded_demangled(span.kernel())
                                        : encoded(kind),
                   span.waiting_ns());
    const bool is_build = span.kind() == v1::COMMAND_KIND_BUILD;
    const bool hides_symbol =
        is_kernel && (!span.name().empty() || encoded_demangled(span.kernel()) != encoded(span.kernel()));
    if (is_build || hides_symbol) fmt::format_to(out, R"(,"kernel":{})", encoded(span.kernel()));
    if (is_build) fmt::format_to(out, R"(,"cached":{})", span.cached());
    if (!is_kernel && span.bytes() != 0) fmt::format_to(out, R"(,"bytes":{})", span.bytes());
    if (span.estimated()) m_text.append(std::string_view{R"(,"estimated":true)"});
    m_text.append(std::string_view{span.failed() ? R"(,"failed":true}})" : "}}"});

    const anchor start{track, span.start_ns() + std::min<std::uint64_t>(span.duration_ns() / 2, 1)};
    const anchor middle{track, span.start_ns() + span.duration_ns() / 2};
    for (const std::uint64_t node : span.after()) {
      // One on another device may come later.
      if (const anchor* source = m_anchors.find({m_pid, node})) {
        write_arrow(*source, start);
      } else {
        m_awaited.insert({m_pid, node}, start);
      }
    }
    if (anchor* target = m_awaited.find({m_pid, span.node()})) write_arrow(middle, std::exchange(*target, {}));
    m_anchors.insert({m_pid, span.node()}, middle);
  }

  void write_arrow(const anchor& from, const anchor& to) {
    if (from.time_ns > to.time_ns) return;
    open_event('s', from.track, from.time_ns);
    fmt::format_to(fmt::appender{m_text}, FMT_COMPILE(",\"cat\":\"edge\",\"name\":\"edge\",\"id\":{}}}"), ++m_arrows);
    open_event('f', to.track, to.time_ns);
    fmt::format_to(fmt::appender{m_text}, FMT_COMPILE(",\"cat\":\"edge\",\"name\":\"edge\",\"id\":{},\"bp\":\"e\"}}"),
                   m_arrows);
  }

  std::string m_path;
  style m_form;
  bool m_has_command;
  output m_file;
  fmt::memory_buffer m_text;
  const char* m_separator = "";
  /// Whose spans are being written.
  std::uint32_t m_pid = 0;
  std::uint32_t m_last_group = first_invented_id;
  std::uint64_t m_spans = 0;
  std::uint64_t m_arrows = 0;
  recent_map<std::uint32_t, process_tracks, 4096> m_processes;
  recent_map<std::string, std::string, 4096> m_names;
  recent_map<std::string, std::string, 4096> m_symbols;
  recent_map<node_key, anchor, 65536> m_anchors;
  recent_map<node_key, anchor, 4096> m_awaited;
};

}  // namespace

result<ending> trace(const recording_plan& plan, const std::string& path, style form) {
  trace_writer sink{path, form, !plan.command.empty()};
  return record(plan, sink);
}

}  // namespace clmux::ctl
