#include "client/ctl/inspect/reports.hpp"

#include <ctime>

#include <fmt/chrono.h>
#include <nlohmann/json.hpp>

#include "client/ctl/output.hpp"
#include "common/base/text.hpp"
#include "common/protocol/device_filter.hpp"
#include "common/protocol/device_info.hpp"

namespace clmux::ctl {
namespace {

using common::size_text;
using std::to_string;

const char* transport(const v1::SessionStatus& session) { return session.ring() ? "ring" : "grpc"; }

std::string confinement_text(const v1::WorkerStatus& worker) {
  if (!worker.has_confinement()) return "";
  const bool seccomp = worker.confinement().seccomp();
  if (worker.confinement().landlock()) return seccomp ? "full" : "no seccomp";
  return seccomp ? "no Landlock" : "no Landlock, no seccomp";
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
          {"id", device.id()},
          {"uuid", text_or_null(device.uuid())},
          {"pci_address", text_or_null(device.pci_address())},
          {"memory_bytes", common::memory_size_of(device)},
          {"in_place", device.in_place()},
          {"node", text_or_null(device.node())},
          {"locations", locations}};
}

const char* priority_name(v1::Priority level) {
  return level == v1::PRIORITY_LOW ? "low" : level == v1::PRIORITY_HIGH ? "high" : "normal";
}

json describe(const v1::Limits& limits) {
  json fields = json::object();
  for (int at = 0; at < v1::Limits::descriptor()->field_count(); ++at) {
    const auto* field = v1::Limits::descriptor()->field(at);
    if (!v1::Limits::GetReflection()->HasField(limits, field)) continue;
    if (field->number() == v1::Limits::kPriorityFieldNumber) {
      fields[field->name()] = priority_name(limits.priority());
    } else {
      fields[field->name()] = v1::Limits::GetReflection()->GetUInt64(limits, field);
    }
  }
  return fields;
}

json describe(const v1::SessionStatus& session) {
  const v1::SessionUsage& usage = session.usage();
  return {{"id", session.id()},
          {"pid", session.pid()},
          {"uid", session.uid()},
          {"grant", text_or_null(session.grant())},
          {"name", session.name()},
          {"label", session.label()},
          {"device", session.device()},
          {"worker_pid", session.worker_pid()},
          {"backend", text_or_null(session.backend())},
          {"moved_because", text_or_null(session.moved_because())},
          {"transport", transport(session)},
          {"buffers", usage.buffers()},
          {"buffer_bytes", usage.buffer_bytes()},
          {"programs", usage.programs()},
          {"pending", usage.pending()},
          {"launches", usage.launches()},
          {"uploaded_bytes", usage.uploaded_bytes()},
          {"downloaded_bytes", usage.downloaded_bytes()},
          {"device_time_ns", usage.device_time_ns()},
          {"waiting_ns", usage.waiting_ns()},
          {"builds", usage.builds()},
          {"build_time_ns", usage.build_time_ns()},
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
          {"backend", text_or_null(worker.backend())},
          {"why_not_cuda", text_or_null(worker.why_not_cuda())},
          {"responding", worker.responding()},
          {"confinement", {{"landlock", worker.confinement().landlock()}, {"seccomp", worker.confinement().seccomp()}}},
          {"native_queues", usage.native_queues()},
          {"buffers", usage.buffers()},
          {"events", usage.events()},
          {"segments", usage.segments()},
          {"pooled_bytes", usage.pooled_bytes()},
          {"cached_programs", usage.cached_programs()},
          {"cached_program_bytes", usage.cached_program_bytes()},
          {"resident_bytes", worker.resident_bytes()},
          {"cpu_time_ns", worker.cpu_time_ns()},
          {"builds", usage.builds()},
          {"build_time_ns", usage.build_time_ns()},
          {"launches", usage.launches()},
          {"locations", locations}};
}

json describe(const v1::DeviceStatus& device) {
  return {{"index", device.index()},       {"serving", device.serving()}, {"drained", device.drained()},
          {"sessions", device.sessions()}, {"workers", device.workers()}, {"buffer_bytes", device.buffer_bytes()}};
}

json describe(const v1::Account& account) {
  const v1::Tally& tally = account.tally();
  return {{"uid", account.uid()},
          {"grant", text_or_null(account.grant())},
          {"label", account.label()},
          {"device", account.device()},
          {"device_id", text_or_null(account.device_id())},
          {"sessions", tally.sessions()},
          {"launches", tally.launches()},
          {"device_time_ns", tally.device_time_ns()},
          {"waiting_ns", tally.waiting_ns()},
          {"uploaded_bytes", tally.uploaded_bytes()},
          {"downloaded_bytes", tally.downloaded_bytes()},
          {"builds", tally.builds()},
          {"build_time_ns", tally.build_time_ns()},
          {"last_used", account.last_used()}};
}

json describe(const v1::Grant& grant) {
  return {{"name", grant.name()},
          {"directory", grant.directory()},
          {"uid", grant.uid()},
          {"device", grant.has_device() ? json(grant.device()) : json(nullptr)},
          {"device_id", grant.device_id()},
          {"domain", text_or_null(grant.domain())},
          {"worker_uid", grant.worker_uid()},
          {"limits", describe(grant.limits())}};
}

/// With an empty line before it, unless there are none.
std::string grants_table(const v1::Status& status) {
  table rows{{"UID", "DEVICE", "MEMORY", "LIMIT", "DOMAIN", "GRANT"}};
  for (const v1::Grant& grant : status.grants()) {
    std::uint64_t bytes = 0;
    for (const v1::SessionStatus& session : status.sessions()) {
      if (session.uid() == grant.uid()) bytes += session.usage().buffer_bytes();
    }
    const std::uint64_t most = grant.limits().user_memory();
    rows.add({to_string(grant.uid()), grant.has_device() ? to_string(grant.device()) : "missing", size_text(bytes),
              most == 0 ? "" : size_text(most), grant.domain(), grant.name()});
  }
  return rows.has_rows() ? '\n' + rows.text() : "";
}

std::string unfit_devices(const v1::Status& status) {
  std::string lines;
  for (const v1::DeviceStatus& device : status.devices()) {
    if (!device.serving())
      lines += fmt::format("Device {} is {}.\n", device.index(), device.drained() ? "drained" : "not serving");
  }
  return lines;
}

template <typename Messages>
json describe_all(const Messages& messages) {
  json list = json::array();
  for (const auto& each : messages) list.push_back(describe(each));
  return list;
}

}  // namespace

std::string move_text(const v1::SessionStatus& session) {
  return fmt::format("has moved to worker {} ({}), as {}", session.worker_pid(), common::printable(session.backend()),
                     common::printable(session.moved_because()));
}

std::string as_tables(const v1::DeviceList& list) {
  table devices{{"DEVICE", "TYPE", "MEMORY", "BUFFERS", "NAME", "PLATFORM"}};
  table locations{{"DEVICE", "LOCATION", "NAME", "SIZE"}};
  for (const v1::Device& device : list.devices()) {
    devices.add({to_string(device.index()), std::string{common::type_name(device.type())},
                 size_text(common::memory_size_of(device)), device.in_place() ? "in place" : "copied", device.name(),
                 device.platform().name()});
    for (const v1::Location& each : device.locations()) {
      locations.add({to_string(device.index()), to_string(each.id()), each.name(), size_text(each.size())});
    }
  }
  return devices.text() + (locations.has_rows() ? '\n' + locations.text() : "");
}

std::string as_tables(const v1::Status& status) {
  table workers{{"WORKER", "DEVICE", "UID", "RESPONDING", "QUEUES", "BUFFERS", "EVENTS", "POOLED", "LAUNCHES",
                 "BACKEND", "CONFINEMENT", "LABEL"}};
  table costs{{"WORKER", "RESIDENT", "CPU", "BUILDS", "BUILDING", "PROGRAMS", "CACHED"}};
  table locations{{"WORKER", "LOCATION", "NAME", "USED", "SIZE"}};
  for (const v1::WorkerStatus& worker : status.workers()) {
    const v1::WorkerUsage& usage = worker.usage();
    workers.add({to_string(worker.pid()), to_string(worker.device()),
                 worker.has_uid() ? to_string(worker.uid()) : "all", worker.responding() ? "yes" : "no",
                 to_string(usage.native_queues()), to_string(usage.buffers()), to_string(usage.events()),
                 size_text(usage.pooled_bytes()), to_string(usage.launches()), worker.backend(),
                 confinement_text(worker), worker.label()});
    costs.add({to_string(worker.pid()), size_text(worker.resident_bytes()),
               duration_text(static_cast<double>(worker.cpu_time_ns())), to_string(usage.builds()),
               duration_text(static_cast<double>(usage.build_time_ns())), to_string(usage.cached_programs()),
               size_text(usage.cached_program_bytes())});
    for (const v1::LocationUsage& each : usage.locations()) {
      locations.add({to_string(worker.pid()), to_string(each.id()), each.name(), size_text(each.used_bytes()),
                     each.size() == 0 ? "" : size_text(each.size())});
    }
  }
  table sessions{{"SESSION", "PID", "UID", "DEVICE", "WORKER", "TRANSPORT", "BUFFERS", "MEMORY", "PENDING", "LAUNCHES",
                  "TIME", "WEIGHT", "PRIORITY", "LEASE", "NAME"}};
  std::string notes;
  for (const v1::SessionStatus& session : status.sessions()) {
    if (!session.moved_because().empty()) notes += fmt::format("Session {} {}.\n", session.id(), move_text(session));
    const v1::SessionUsage& usage = session.usage();
    sessions.add({to_string(session.id()), to_string(session.pid()), to_string(session.uid()),
                  to_string(session.device()), to_string(session.worker_pid()), transport(session),
                  to_string(usage.buffers()), size_text(usage.buffer_bytes()), to_string(usage.pending()),
                  to_string(usage.launches()),
                  fmt::format("{:.3f} s", static_cast<double>(usage.device_time_ns()) / 1e9),
                  to_string(session.limits().weight()), priority_name(session.limits().priority()),
                  usage.holds_lease() ? "held" : "", session.name()});
  }
  for (const v1::WorkerStatus& spare : status.spare_workers())
    notes += fmt::format("Worker {} is a spare for device {}.\n", spare.pid(), spare.device());
  if (!workers.has_rows()) return unfit_devices(status) + "No workers or sessions.\n" + notes + grants_table(status);
  return unfit_devices(status) + workers.text() + '\n' + costs.text() +
         (locations.has_rows() ? '\n' + locations.text() : "") + '\n' +
         (sessions.has_rows() ? sessions.text() : "No sessions.\n") + grants_table(status) +
         (notes.empty() ? "" : '\n' + notes);
}

std::string as_tables(const v1::ChangeLimitsReply& limits) {
  table rows{{"LIMIT", "VALUE"}};
  for (const v1::LimitText& each : limits.texts()) rows.add({each.key(), each.value()});
  return rows.text();
}

std::string as_tables(const v1::AccountList& list) {
  table rows{{"USER", "DEVICE", "SESSIONS", "LAUNCHES", "TIME", "WAITING", "BUILDS", "BUILDING", "UP", "DOWN",
              "LAST USED", "LABEL"}};
  for (const v1::Account& account : list.accounts()) {
    const v1::Tally& tally = account.tally();
    rows.add({owner_text(account.uid(), account.grant()), to_string(account.device()), to_string(tally.sessions()),
              to_string(tally.launches()), duration_text(static_cast<double>(tally.device_time_ns())),
              duration_text(static_cast<double>(tally.waiting_ns())), to_string(tally.builds()),
              duration_text(static_cast<double>(tally.build_time_ns())), size_text(tally.uploaded_bytes()),
              size_text(tally.downloaded_bytes()),
              fmt::format("{:%F %R}", fmt::localtime(static_cast<std::time_t>(account.last_used()))), account.label()});
  }
  return rows.has_rows() ? rows.text() : "No accounts.\n";
}

std::string as_json(const v1::AccountList& list) { return document({{"accounts", describe_all(list.accounts())}}); }

std::string as_json(const v1::ChangeLimitsReply& limits) { return document({{"limits", describe(limits.limits())}}); }

std::string as_json(const v1::DeviceList& list) { return document({{"devices", describe_all(list.devices())}}); }

std::string as_json(const v1::Grant& grant) { return document({{"grant", describe(grant)}}); }

std::string as_json(const v1::Status& status) {
  return document({{"sessions", describe_all(status.sessions())},
                   {"workers", describe_all(status.workers())},
                   {"spare_workers", describe_all(status.spare_workers())},
                   {"grants", describe_all(status.grants())},
                   {"devices", describe_all(status.devices())}});
}

}  // namespace clmux::ctl
