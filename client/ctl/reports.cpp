#include "client/ctl/reports.hpp"

#include <vector>

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "common/device_filter.hpp"
#include "common/text.hpp"

namespace clmux::ctl {
namespace {

using common::size_text;
using std::to_string;
using json = nlohmann::ordered_json;

constexpr int schema_version = 1;

std::uint64_t memory_size(const v1::Device& device) {
  constexpr std::uint32_t cl_device_global_mem_size = 0x101F;
  const auto answer = device.numbers().find(cl_device_global_mem_size);
  return answer == device.numbers().end() ? 0 : answer->second;
}

const char* transport(const v1::SessionStatus& session) { return session.ring() ? "ring" : "grpc"; }

std::string confinement_text(const v1::WorkerStatus& worker) {
  if (!worker.has_confinement()) return "";
  const bool seccomp = worker.confinement().seccomp();
  if (worker.confinement().landlock()) return seccomp ? "full" : "no seccomp";
  return seccomp ? "no Landlock" : "no Landlock, no seccomp";
}

/// The columns that the text takes on a terminal, which fmt knows from padding it.
std::size_t width_of(const std::string& text) {
  const std::size_t padding = fmt::formatted_size("{:<{}}", text, text.size()) - text.size();
  return text.size() - padding;
}

class table {
 public:
  explicit table(std::vector<std::string> headings) : m_widths(headings.size()) { add(std::move(headings)); }

  void add(std::vector<std::string> row) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = row[column].empty() ? "-" : common::printable(row[column]);
      m_widths.at(column) = std::max(m_widths.at(column), width_of(row[column]));
    }
    m_rows.push_back(std::move(row));
  }

  [[nodiscard]] bool has_rows() const { return m_rows.size() > 1; }

  [[nodiscard]] std::string text() const {
    std::string lines;
    for (const auto& row : m_rows) {
      for (std::size_t column = 0; column + 1 < row.size(); ++column) {
        lines += fmt::format("{:<{}}  ", row[column], m_widths[column]);
      }
      lines += row.back() + '\n';
    }
    return lines;
  }

 private:
  std::vector<std::size_t> m_widths;
  std::vector<std::vector<std::string>> m_rows;
};

std::string document(const json& contents) {
  json whole{{"schema_version", schema_version}};
  whole.update(contents);
  // ASCII alone, so that no name can hold a control character for the terminal.
  return whole.dump(2, ' ', true, json::error_handler_t::replace) + '\n';
}

json describe(const v1::Device& device) {
  json locations = json::array();
  for (const v1::Location& each : device.locations()) {
    locations.push_back({{"id", each.id()}, {"name", each.name()}, {"size", each.size()}});
  }
  return {{"index", device.index()},
          {"type", common::type_name(device.type())},
          {"name", device.name()},
          {"platform", device.platform().name()},
          {"memory_bytes", memory_size(device)},
          {"in_place", device.in_place()},
          {"node", device.node().empty() ? json(nullptr) : json(device.node())},
          {"locations", locations}};
}

json describe(const v1::Limits& limits) {
  json fields = json::object();
  for (int at = 0; at < v1::Limits::descriptor()->field_count(); ++at) {
    const auto* field = v1::Limits::descriptor()->field(at);
    fields[field->name()] = v1::Limits::GetReflection()->GetUInt64(limits, field);
  }
  return fields;
}

json describe(const v1::SessionStatus& session) {
  const v1::SessionUsage& usage = session.usage();
  return {{"id", session.id()},
          {"pid", session.pid()},
          {"uid", session.uid()},
          {"name", session.name()},
          {"label", session.label()},
          {"device", session.device()},
          {"worker_pid", session.worker_pid()},
          {"transport", transport(session)},
          {"buffers", usage.buffers()},
          {"buffer_bytes", usage.buffer_bytes()},
          {"programs", usage.programs()},
          {"pending", usage.pending()},
          {"launches", usage.launches()},
          {"uploaded_bytes", usage.uploaded_bytes()},
          {"downloaded_bytes", usage.downloaded_bytes()},
          {"device_time_ns", usage.device_time_ns()},
          {"holds_lease", usage.holds_lease()},
          {"limits", describe(session.limits())}};
}

json describe(const v1::WorkerStatus& worker) {
  const v1::WorkerUsage& usage = worker.usage();
  json locations = json::array();
  for (const v1::LocationUsage& each : usage.locations()) {
    locations.push_back(
        {{"id", each.id()}, {"name", each.name()}, {"size", each.size()}, {"used_bytes", each.used_bytes()}});
  }
  return {{"pid", worker.pid()},
          {"device", worker.device()},
          {"uid", worker.has_uid() ? json(worker.uid()) : json(nullptr)},
          {"label", worker.label()},
          {"responding", worker.responding()},
          {"confinement", {{"landlock", worker.confinement().landlock()}, {"seccomp", worker.confinement().seccomp()}}},
          {"native_queues", usage.native_queues()},
          {"buffers", usage.buffers()},
          {"events", usage.events()},
          {"segments", usage.segments()},
          {"pooled_bytes", usage.pooled_bytes()},
          {"cached_programs", usage.cached_programs()},
          {"builds", usage.builds()},
          {"launches", usage.launches()},
          {"locations", locations}};
}

template <typename Messages>
json describe_all(const Messages& messages) {
  json list = json::array();
  for (const auto& each : messages) list.push_back(describe(each));
  return list;
}

}  // namespace

std::string as_tables(const v1::DeviceList& list) {
  table devices{{"DEVICE", "TYPE", "MEMORY", "BUFFERS", "NAME", "PLATFORM"}};
  table locations{{"DEVICE", "LOCATION", "NAME", "SIZE"}};
  for (const v1::Device& device : list.devices()) {
    devices.add({to_string(device.index()), std::string{common::type_name(device.type())},
                 size_text(memory_size(device)), device.in_place() ? "in place" : "copied", device.name(),
                 device.platform().name()});
    for (const v1::Location& each : device.locations()) {
      locations.add({to_string(device.index()), to_string(each.id()), each.name(), size_text(each.size())});
    }
  }
  return devices.text() + (locations.has_rows() ? '\n' + locations.text() : "");
}

std::string as_tables(const v1::Status& status) {
  table workers{{"WORKER", "DEVICE", "UID", "RESPONDING", "QUEUES", "BUFFERS", "EVENTS", "POOLED", "LAUNCHES",
                 "CONFINEMENT", "LABEL"}};
  table locations{{"WORKER", "LOCATION", "NAME", "USED", "SIZE"}};
  for (const v1::WorkerStatus& worker : status.workers()) {
    const v1::WorkerUsage& usage = worker.usage();
    workers.add({to_string(worker.pid()), to_string(worker.device()),
                 worker.has_uid() ? to_string(worker.uid()) : "all", worker.responding() ? "yes" : "no",
                 to_string(usage.native_queues()), to_string(usage.buffers()), to_string(usage.events()),
                 size_text(usage.pooled_bytes()), to_string(usage.launches()), confinement_text(worker),
                 worker.label()});
    for (const v1::LocationUsage& each : usage.locations()) {
      locations.add({to_string(worker.pid()), to_string(each.id()), each.name(), size_text(each.used_bytes()),
                     each.size() == 0 ? "" : size_text(each.size())});
    }
  }
  table sessions{{"SESSION", "PID", "UID", "DEVICE", "WORKER", "TRANSPORT", "BUFFERS", "MEMORY", "PENDING", "LAUNCHES",
                  "TIME", "WEIGHT", "LEASE", "NAME"}};
  for (const v1::SessionStatus& session : status.sessions()) {
    const v1::SessionUsage& usage = session.usage();
    sessions.add({to_string(session.id()), to_string(session.pid()), to_string(session.uid()),
                  to_string(session.device()), to_string(session.worker_pid()), transport(session),
                  to_string(usage.buffers()), size_text(usage.buffer_bytes()), to_string(usage.pending()),
                  to_string(usage.launches()),
                  fmt::format("{:.3f} s", static_cast<double>(usage.device_time_ns()) / 1e9),
                  to_string(session.limits().weight()), usage.holds_lease() ? "held" : "", session.name()});
  }
  if (!workers.has_rows()) return "No workers or sessions.\n";
  return workers.text() + (locations.has_rows() ? '\n' + locations.text() : "") + '\n' +
         (sessions.has_rows() ? sessions.text() : "No sessions.\n");
}

std::string as_tables(const v1::ChangeLimitsReply& limits) {
  table rows{{"LIMIT", "VALUE"}};
  for (const v1::LimitText& each : limits.texts()) rows.add({each.key(), each.value()});
  return rows.text();
}

std::string as_json(const v1::ChangeLimitsReply& limits) { return document({{"limits", describe(limits.limits())}}); }

std::string as_json(const v1::DeviceList& list) { return document({{"devices", describe_all(list.devices())}}); }

std::string as_json(const v1::Status& status) {
  return document({{"sessions", describe_all(status.sessions())}, {"workers", describe_all(status.workers())}});
}

}  // namespace clmux::ctl
