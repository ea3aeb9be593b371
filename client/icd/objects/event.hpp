#pragma once

#include "client/icd/objects/queue.hpp"

namespace clmux::icd {

class event : public object<event, cl_event, CL_INVALID_EVENT> {
 public:
  /// The nodes of one command.
  struct nodes {
    detail::node_ref first;
    detail::node_ref last;
    /// The one whose end is the command's, for profiling.
    detail::node_ref timed;
  };

  event(queue& from, cl_command_type command_type, nodes made);
  /// A user event.
  explicit event(context& home);
  event(const event&) = delete;
  event& operator=(const event&) = delete;
  ~event();

  [[nodiscard]] context& owner() const { return source ? *source->owner : *m_context; }
  /// It looks for completions first, since the program may do nothing but ask.
  [[nodiscard]] cl_int status() const;
  /// False if it has been set already.
  bool set_status(cl_int chosen);

  /// Null for a user event.
  const ref<queue> source;
  const cl_command_type type;
  const nodes parts;
  /// 0 unless its queue profiles.
  const std::uint64_t queued_ns = 0;

 private:
  // A user event's.
  ref<context> m_context;
  std::atomic<cl_int> m_set_to = CL_SUBMITTED;
};

}  // namespace clmux::icd
