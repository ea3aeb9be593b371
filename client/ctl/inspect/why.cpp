#include "client/ctl/inspect/why.hpp"

#include <map>

#include <nlohmann/json.hpp>

#include "client/ctl/inspect/reports.hpp"
#include "client/ctl/output.hpp"
#include "client/ctl/profile/command_kind.hpp"
#include "client/ctl/profile/kernel_names.hpp"
#include "common/base/ids.hpp"
#include "common/base/text.hpp"

namespace clmux::ctl {
namespace {

using pending = v1::PendingCommand;

constexpr std::size_t commands_in_table = 10;
constexpr std::uint64_t first_internal = common::raw(common::first_internal);

/// The pending commands that the client lists, merged with those that its workers list.
struct pending_graph {
  struct command {
    pending info;
    /// Null unless a worker has it.
    const v1::Explanation* host = nullptr;
    /// The command, perhaps itself, that holds it back and waits for no other.
    const command* cause = nullptr;
  };

  /// By their ids, and so oldest first, but for those that workers have added.
  std::map<std::uint64_t, command> commands;
  std::uint64_t omitted = 0;
  bool client_answered = false;

  explicit pending_graph(const v1::ExplainReply& reply) {
    const v1::PendingGraph* in_client = &v1::PendingGraph::default_instance();
    bool knows_all_sent = true;
    // Each worker numbers its own nodes from the same start.
    std::uint64_t last_added = first_internal;
    for (const v1::Explanation& session : reply.sessions()) {
      if (session.has_in_client()) in_client = &session.in_client();
      client_answered |= session.has_in_client();
      knows_all_sent = knows_all_sent && session.has_in_worker() && session.in_worker().omitted() == 0;
      omitted += session.in_worker().omitted();
      std::map<std::uint64_t, std::uint64_t> added;
      const auto renumbered = [&](std::uint64_t id) {
        return id < first_internal ? id : added.contains(id) ? added.at(id) : added[id] = ++last_added;
      };
      for (pending each : session.in_worker().commands()) {
        each.set_node(renumbered(each.node()));
        for (std::uint64_t& id : *each.mutable_after()) id = renumbered(id);
        commands.insert({each.node(), {each, &session}});
      }
    }
    if (client_answered) omitted = in_client->omitted();
    for (const pending& each : in_client->commands()) {
      // A command that the client has sent and that no worker lists has ended.
      if (each.state() != pending::STATE_SENT || !knows_all_sent) commands.insert({each.node(), {each}});
    }
    for (auto& [id, each] : commands) each.cause = find_cause(each);
  }

  [[nodiscard]] const command* first_predecessor(const command& of) const {
    for (const std::uint64_t id : of.info.after()) {
      if (commands.contains(id)) return &commands.at(id);
    }
    return nullptr;
  }

  /// Bounded, since a client may claim a cycle.
  [[nodiscard]] const command* find_cause(const command& of) const {
    const command* at = &of;
    for (std::size_t steps = 0; steps < commands.size() && at->cause == nullptr; ++steps) {
      const command* next = first_predecessor(*at);
      if (next == nullptr) break;
      at = next;
    }
    return at->cause != nullptr ? at->cause : at;
  }
};

/// The worker's own are w1, w2 and so on.
std::string id_text(std::uint64_t id) {
  return id < first_internal ? std::to_string(id) : fmt::format("w{}", id - first_internal);
}

const char* state_name(const pending& command) {
  switch (command.state()) {
    case pending::STATE_RUNNING: return "running";
    case pending::STATE_SENT: return "sent";
    case pending::STATE_ON_LANE: return "on_lane";
    case pending::STATE_NEEDS_LANE: return "needs_lane";
    case pending::STATE_NEEDS_SHARE: return "needs_share";
    case pending::STATE_NEEDS_LEASE: return "needs_lease";
    case pending::STATE_NEEDS_TURN: return "needs_turn";
    case pending::STATE_NEEDS_WINDOW: return "needs_window";
    case pending::STATE_NEEDS_WORKER: return "needs_worker";
    case pending::STATE_NEEDS_THREAD: return "needs_thread";
    default: return "after_others";
  }
}

std::string lease_holder(const v1::Explanation* session) {
  const std::uint32_t pid = session != nullptr ? session->lease_holder() : 0;
  return pid != 0 ? fmt::format("process {}", pid) : "another process";
}

/// What a command that waits for no other command is doing, as the rest of a sentence about it.
std::string condition(const pending_graph::command& subject) {
  const pending& command = subject.info;
  const std::string age = command.age_ns() == 0 ? "" : " for " + duration_text(static_cast<double>(command.age_ns()));
  switch (command.state()) {
    case pending::STATE_RUNNING:
      if (command.kind() == v1::COMMAND_KIND_HOST_ACCESSOR) return "has been held by the program" + age;
      if (command.kind() == v1::COMMAND_KIND_USER_EVENT) return "has awaited clSetUserEventStatus" + age;
      return "has been running" + (command.has_lane() ? fmt::format(" on lane {}", command.lane()) : "") + age;
    case pending::STATE_SENT: return "is with the worker";
    case pending::STATE_ON_LANE: return fmt::format("is behind other commands on lane {}", command.lane());
    case pending::STATE_NEEDS_LANE: return "has waited" + age + " for a free lane";
    case pending::STATE_NEEDS_SHARE: return "has waited" + age + " for its session's fair share";
    case pending::STATE_NEEDS_LEASE:
      return "has waited" + age + " for the lease of " + lease_holder(subject.host) + " to end";
    case pending::STATE_NEEDS_TURN:
      return "has waited" + age + " for its program's turn on the board, or its turn to print";
    case pending::STATE_NEEDS_WINDOW: return "waits for room among the session's commands in the worker";
    case pending::STATE_NEEDS_WORKER: return "waits for the next worker";
    case pending::STATE_NEEDS_THREAD: return "waits for a thread";
    default: return "waits for commands that are not listed";
  }
}

/// A command's name is the program's label for it, or else its kernel's symbol.
bool has_mangled_name(const pending& command) {
  return command.kind() == v1::COMMAND_KIND_KERNEL && command.name().starts_with("_Z");
}

std::string title(const pending& command) {
  const std::string name = has_mangled_name(command) ? short_name(command.name()) : command.name();
  return fmt::format("{} {}{}", kind_name(command.kind()), id_text(command.node()),
                     name.empty() ? "" : " (" + name + ")");
}

std::string reason(const pending_graph::command& subject) {
  if (subject.cause == &subject) return condition(subject);
  return fmt::format("waits for {}, which {}", title(subject.cause->info), condition(*subject.cause));
}

}  // namespace

std::string as_tables(const v1::ExplainReply& reply) {
  const pending_graph graph{reply};
  const v1::SessionStatus& first = reply.sessions(0).session();
  // The question reaches the process through its workers.
  const bool was_asked = std::any_of(reply.sessions().begin(), reply.sessions().end(),
                                     [](const v1::Explanation& each) { return each.has_in_worker(); });
  std::string text =
      fmt::format("Process {} ({}); unfinished commands: {}.\n", first.pid(), common::printable(first.name()),
                  was_asked ? std::to_string(graph.commands.size() + graph.omitted) : "unknown");
  if (was_asked && !graph.client_answered)
    text += "It did not answer, and may be stopped: only what its workers hold is known.\n";
  for (const v1::Explanation& each : reply.sessions()) {
    const std::string start = fmt::format("On device {}, ", each.session().device());
    if (!each.has_in_worker())
      text += fmt::format(
          "{}its worker did not answer: if that lasts, kill process {}, which fails its sessions' commands.\n", start,
          each.session().worker_pid());
    if (!each.session().moved_because().empty()) text += start + "it " + move_text(each.session()) + ".\n";
    if (each.building()) text += start + "it waits for the build of a program.\n";
    if (each.awaits_lease())
      text += start + "it waits for the lease, until " + lease_holder(&each) + " has finished.\n";
  }
  table oldest{{"COMMAND", "STATE"}};
  std::size_t rows = 0;
  for (auto each = graph.commands.begin(); each != graph.commands.end() && rows++ < commands_in_table; ++each)
    oldest.add({title(each->second.info), reason(each->second)});
  return oldest.has_rows() ? text + '\n' + oldest.text() : text;
}

std::string as_json(const v1::ExplainReply& reply, const std::vector<std::uint32_t>& others) {
  const pending_graph graph{reply};
  json sessions = json::array();
  for (const v1::Explanation& each : reply.sessions()) {
    const std::string& moved_because = each.session().moved_because();
    sessions.push_back({{"id", each.session().id()},
                        {"device", each.session().device()},
                        {"worker_pid", each.session().worker_pid()},
                        {"backend", each.session().backend()},
                        {"moved_because", moved_because.empty() ? json(nullptr) : json(moved_because)},
                        {"worker_answered", each.has_in_worker()},
                        {"building", each.building()},
                        {"awaits_lease", each.awaits_lease()},
                        {"lease_holder", each.lease_holder() != 0 ? json(each.lease_holder()) : json(nullptr)}});
  }
  json commands = json::array();
  for (const auto& [id, each] : graph.commands) {
    json after = json::array();
    for (const std::uint64_t other : each.info.after()) {
      if (graph.commands.contains(other)) after.push_back(id_text(other));
    }
    commands.push_back({{"id", id_text(id)},
                        {"kind", kind_name(each.info.kind())},
                        {"name", each.info.name()},
                        {"demangled", has_mangled_name(each.info) ? demangled(each.info.name()) : each.info.name()},
                        {"state", state_name(each.info)},
                        {"lane", each.info.has_lane() ? json(each.info.lane()) : json(nullptr)},
                        {"age_ns", each.info.age_ns()},
                        {"after", after},
                        {"cause", id_text(each.cause->info.node())}});
  }
  const v1::SessionStatus& first = reply.sessions(0).session();
  return document({{"pid", first.pid()},
                   {"name", first.name()},
                   {"client_answered", graph.client_answered},
                   {"sessions", sessions},
                   {"commands", commands},
                   {"omitted", graph.omitted},
                   {"other_pids", others}});
}

std::string as_graphviz(const v1::ExplainReply& reply) {
  const pending_graph graph{reply};
  std::string text = "digraph pending {\n  node [shape=box];\n";
  for (const auto& [id, each] : graph.commands) {
    // The escapes for quotes and backslashes are Graphviz's too, and it would read an entity after an ampersand.
    std::string label;
    for (const char letter : common::printable(title(each.info)))
      label += letter == '&' ? "&amp;" : std::string{letter};
    const bool is_cause = each.cause == &each;
    text += fmt::format("  \"{}\" [label=\"{}{}\"{}];\n", id_text(id), label, is_cause ? "\\n" + condition(each) : "",
                        is_cause ? ", style=filled, fillcolor=gold" : "");
    for (const std::uint64_t other : each.info.after()) {
      if (graph.commands.contains(other)) text += fmt::format("  \"{}\" -> \"{}\";\n", id_text(other), id_text(id));
    }
  }
  if (graph.omitted != 0) text += fmt::format("  more [label=\"{} more\", shape=plaintext];\n", graph.omitted);
  return text + "}\n";
}

}  // namespace clmux::ctl
