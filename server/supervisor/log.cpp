#include "server/supervisor/log.hpp"

#include <vector>

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/sinks/systemd_sink.h>
#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "server/shared/journal_stream.hpp"

namespace clmux::supervisor {

void start_log(const std::string& level) {
  spdlog::set_default_logger(server::logs_to_journal() ? spdlog::systemd_logger_mt("clmuxd", "clmuxd")
                                                       : spdlog::stderr_logger_mt("clmuxd"));
  spdlog::set_level(spdlog::level::from_str(level));
  ::setenv("SPDLOG_LEVEL", level.c_str(), 1);
}

void log_session_end(const v1::SessionStatus& session, std::string_view ending, std::uint64_t length_ns) {
  if (!spdlog::should_log(spdlog::level::info)) return;
  const v1::SessionUsage& usage = session.usage();
  const std::string name = common::printable(session.name());
  const std::string label = common::printable(session.label());
  const std::string grant = common::printable(session.grant());
  const std::string owner = grant.empty() ? fmt::format("user {}", session.uid()) : fmt::format("grant `{}`", grant);
  const std::string line = fmt::format(
      "session {} {}: process {} ({}) of {}{} on device {}: {} launches, {} on the device, {} up, {} down",
      session.id(), ending, session.pid(), name, owner, label.empty() ? "" : " with label " + label, session.device(),
      usage.launches(), common::time_text(std::chrono::nanoseconds{usage.device_time_ns()}),
      common::size_text(usage.uploaded_bytes()), common::size_text(usage.downloaded_bytes()));
  if (!server::logs_to_journal()) return spdlog::info(line);

  std::vector<std::string> fields{"MESSAGE=" + line, "PRIORITY=6", "SYSLOG_IDENTIFIER=clmuxd",
                                  "MESSAGE_ID=6f1c0b5e9a7d4c38b2e4d1a90c57f3e6"};
  const auto add = [&](std::string_view key, const auto& value) {
    fields.push_back(fmt::format("CLMUX_{}={}", key, value));
  };
  add("SESSION", session.id());
  add("ENDING", ending);
  add("PID", session.pid());
  add("UID", session.uid());
  add("NAME", name);
  add("LABEL", label);
  if (!grant.empty()) add("GRANT", grant);
  add("DEVICE", session.device());
  add("LENGTH_NS", length_ns);
  add("LAUNCHES", usage.launches());
  add("DEVICE_TIME_NS", usage.device_time_ns());
  add("WAITING_NS", usage.waiting_ns());
  add("UPLOADED_BYTES", usage.uploaded_bytes());
  add("DOWNLOADED_BYTES", usage.downloaded_bytes());
  std::vector<iovec> parts;
  parts.reserve(fields.size());
  for (std::string& field : fields) parts.push_back({field.data(), field.size()});
  sd_journal_sendv(parts.data(), static_cast<int>(parts.size()));
}

}  // namespace clmux::supervisor
