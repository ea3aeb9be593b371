#include "client/ctl/recording.hpp"

#include <unistd.h>

#include <random>

#include <nlohmann/json.hpp>

#include "client/ctl/admin.hpp"
#include "client/ctl/opencl_front.hpp"
#include "client/ctl/private_daemon.hpp"
#include "common/base/clock.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::ctl {
namespace {

using common::pass_on;
using common::result;

constexpr int reading_interval_ms = 100;

/// A command that has been forked while there was one thread, and has yet to be let go.
class held_command {
 public:
  static result<held_command> fork(const std::vector<std::string>& command, const signal_inbox& signals,
                                   std::uint64_t tag) {
    auto gate = make_pipe();
    if (!gate) return pass_on(gate);
    const auto child = start(command, signals, SIGKILL, [&] {
      gate->writing.reset();
      if (char byte = 0; ::read(gate->reading.get(), &byte, 1) != 1) ::_exit(EXIT_FAILURE);
      if (tag != 0) ::setenv(common::tag_variable, std::to_string(tag).c_str(), 1);
    });
    return child.map([&](pid_t pid) { return held_command{pid, std::move(*gate)}; });
  }

  [[nodiscard]] result<pid_t> release() const {
    if (::write(m_gate.writing.get(), "", 1) != 1) return common::fail_system("cannot start the command");
    return m_pid;
  }

 private:
  held_command(pid_t pid, pipe_ends gate) : m_pid{pid}, m_gate{std::move(gate)} {}

  pid_t m_pid;
  pipe_ends m_gate;
};

result<> read(const admin& daemon, bool finish, span_sink& sink, gaps& missing) {
  v1::ReadRecordingRequest request;
  request.set_finish(finish);
  const auto reply = daemon.call(request);
  if (!reply) return pass_on(reply);
  missing.dropped += reply->dropped();
  missing.cut_short += reply->cut_short();
  for (const v1::ReadRecordingReply::Part& part : reply->parts()) {
    missing.dropped += part.list().dropped();
    if (auto added = sink.add(part.session(), part.list()); !added) return added;
  }
  return {};
}

}  // namespace

std::string gaps::text() const {
  std::string lines;
  if (dropped != 0) lines += fmt::format("Dropped, as they came faster than they were read: {} commands.\n", dropped);
  if (cut_short != 0)
    lines += fmt::format("Sessions whose last commands were lost with their worker: {}.\n", cut_short);
  return interrupted ? lines + "The recording stopped early.\n" : lines;
}

void gaps::add_to(json& fields) const {
  fields.update({{"dropped", dropped}, {"cut_short", cut_short}, {"interrupted", interrupted}});
}

result<int> record(const recording_plan& plan, span_sink& sink) {
  // Before signals are held back, so that Ctrl-C ends the wait for a daemon that does not answer.
  const result<bool> needs_daemon = lacks_daemon(!plan.command.empty());
  if (!needs_daemon) return pass_on(needs_daemon);
  const auto signals = signal_inbox::open();
  if (!signals) return pass_on(signals);
  private_daemon own_daemon{*signals};
  if (*needs_daemon) {
    if (auto launched = own_daemon.launch({}); !launched || *launched != 0) return launched;
  }
  if (const result<> wrapped = plan.opencl ? offer_only_clmux() : result<>{}; !wrapped) return pass_on(wrapped);
  v1::StartRecordingRequest terms;
  std::random_device entropy;
  if (plan.only_command) terms.set_tag(std::uniform_int_distribution<std::uint64_t>{1}(entropy));
  terms.set_profiled(plan.profiled);
  std::optional<held_command> command;
  if (!plan.command.empty()) {
    auto forked = held_command::fork(plan.command, *signals, terms.tag());
    if (!forked) return pass_on(forked);
    command = std::move(*forked);
  }

  const auto daemon = admin::connect();
  const auto child = daemon.and_then([&](const admin& each) { return each.call(terms); })
                         .and_then([&](const v1::StartRecordingReply&) { return sink.begin(); })
                         .and_then([&] { return command ? command->release() : 0; });
  if (!child) return pass_on(child);

  const auto start = common::clock::now();
  gaps missing;
  result<> outcome;
  std::optional<int> status;
  for (bool is_over = false; !is_over && outcome;) {
    if (command) status = await_command(*child, *signals, reading_interval_ms);
    is_over = command ? status.has_value() : signals->next(-1, reading_interval_ms).has_value();
    is_over |= plan.seconds && common::clock::now() - start >= std::chrono::duration<double>{*plan.seconds};
    outcome = read(*daemon, is_over, sink, missing);
  }
  missing.interrupted = !outcome;
  // Whatever has become of the recording, the command runs to its end.
  if (command && !status) status = await_command(*child, *signals);
  const result<> finished = sink.finish(missing);
  return (outcome ? finished : outcome).map([&] { return status.value_or(0); });
}

}  // namespace clmux::ctl
