#include "client/ctl/profile/recording.hpp"

#include <unistd.h>

#include <future>
#include <random>

#include <nlohmann/json.hpp>

#include "client/ctl/admin.hpp"
#include "client/ctl/process/opencl_front.hpp"
#include "client/ctl/process/private_daemon.hpp"
#include "client/ctl/process/signal_relay.hpp"
#include "common/base/clock.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::ctl {
namespace {

using common::pass_on;
using common::result;

constexpr std::chrono::milliseconds reading_interval{100};

result<> read(const admin& daemon, bool finish, span_sink& sink, recording_summary& whole) {
  v1::ReadRecordingRequest request;
  request.set_finish(finish);
  const auto reply = daemon.call(request);
  if (!reply) return pass_on(reply);
  for (const auto& [device, time_ns] : reply->others_time_ns()) whole.others_time_ns[device] += time_ns;
  gaps& missing = whole.missing;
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

result<ending> record(const recording_plan& plan, span_sink& sink) {
  // Before signals are held back, so that Ctrl-C ends the wait for a daemon that does not answer.
  const result<bool> needs_daemon = lacks_daemon(!plan.command.empty());
  if (!needs_daemon) return pass_on(needs_daemon);
  const auto signals = signal_inbox::open();
  if (!signals) return pass_on(signals);
  private_daemon own_daemon{*signals};
  if (*needs_daemon) {
    if (auto launched = own_daemon.launch({}); !launched || !launched->is_success()) return launched;
  }
  if (const result<> wrapped = plan.opencl ? offer_only_clmux() : result<>{}; !wrapped) return pass_on(wrapped);
  v1::StartRecordingRequest terms;
  std::random_device entropy;
  if (plan.only_command) terms.set_tag(std::uniform_int_distribution<std::uint64_t>{1}(entropy));
  terms.set_profiled(plan.profiled);
  // It is forked while there is one thread, and held until the daemon is recording.
  std::optional<relayed_command> command;
  if (!plan.command.empty()) {
    auto forked = relayed_command::hold(plan.command, *signals, [&] {
      if (terms.tag() != 0) ::setenv(common::tag_variable, std::to_string(terms.tag()).c_str(), 1);
    });
    if (!forked) return pass_on(forked);
    command = std::move(*forked);
  }

  const auto daemon = admin::connect();
  const result<> begun = daemon.and_then([&](const admin& each) { return each.call(terms); })
                             .and_then([&](const v1::StartRecordingReply&) { return sink.begin(); });
  if (!begun) return pass_on(begun);
  recording_summary whole;
  // On a thread of its own, so that no signal waits for the daemon or the disk.
  std::future<ending> running;
  if (command) {
    running = std::async(std::launch::async, [&] {
      const ending ended = command->run();
      whole.end_ns = common::now_ns();
      return ended;
    });
  }

  const auto start = common::clock::now();
  result<> outcome;
  for (bool is_over = false; !is_over && outcome;) {
    is_over = command ? running.wait_for(reading_interval) == std::future_status::ready
                      : signals->next(-1, static_cast<int>(reading_interval.count())).has_value();
    is_over |= plan.seconds && common::clock::now() - start >= std::chrono::duration<double>{*plan.seconds};
    outcome = read(*daemon, is_over, sink, whole);
  }
  whole.missing.interrupted = !outcome;
  // Whatever has become of the recording, the command runs to its end.
  const ending ended = command ? running.get() : ending{};
  const result<> finished = sink.finish(whole);
  // The signal may have killed the daemon or the output's reader too.
  if (ended.signal != 0) return ended;
  return (outcome ? finished : outcome).map([&] { return ended; });
}

}  // namespace clmux::ctl
