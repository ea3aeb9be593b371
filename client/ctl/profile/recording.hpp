#pragma once

#include <functional>
#include <map>
#include <optional>

#include "client/ctl/output.hpp"
#include "client/ctl/process/child.hpp"
#include "clmux/v1/control.pb.h"

namespace clmux::ctl {

struct recording_plan {
  /// It is recorded until this has exited; with none, until a signal comes.
  std::vector<std::string> command;
  /// Ends it sooner.
  std::optional<double> seconds;
  /// Whether to leave out the processes that the command did not start.
  bool only_command = false;
  /// `v1::StartRecordingRequest::profiled`.
  bool profiled = false;
  /// As `run_plan::opencl`.
  bool opencl = false;
};

/// What a recording lacks.
struct gaps {
  std::uint64_t dropped = 0;
  std::uint64_t cut_short = 0;
  /// Whether it stopped before its time.
  bool interrupted = false;

  /// Sentences, or nothing.
  [[nodiscard]] std::string text() const;
  void add_to(json& fields) const;
};

/// What is known only at a recording's end.
struct recording_summary {
  gaps missing;
  /// When the command exited.
  std::uint64_t end_ns = 0;
  /// `v1::ReadRecordingReply::others_time_ns`, added up.
  std::map<std::uint32_t, std::uint64_t> others_time_ns;
};

/// What becomes of the spans.
class span_sink {
 public:
  virtual ~span_sink() = default;

  /// Once the daemon is recording, and before the command runs.
  virtual common::result<> begin() = 0;
  virtual common::result<> add(const v1::SessionStatus& session, const v1::SpanList& list) = 0;
  virtual common::result<> finish(const recording_summary& whole) = 0;
};

/// With a command and no daemon, it uses a private one. Returns how to end.
common::result<ending> record(const recording_plan& plan, span_sink& sink);

}  // namespace clmux::ctl
