#include "server/worker/recovery/retirement.hpp"

#include <thread>

#include <spdlog/spdlog.h>

#include "common/protocol/wire_error.hpp"
#include "server/worker/recovery/saved_buffers.hpp"

namespace clmux::server {
namespace {

using namespace std::chrono_literals;
using common::clock;

/// Creating a large segment takes a while, and the supervisor must hear of progress meanwhile.
constexpr auto progress_interval = 200ms;
constexpr auto drain_interval = 5ms;

/// One session's departure. The dispatch thread and the driver may use it until the process exits.
struct departure {
  std::shared_ptr<client_session> session;
  v1::Handover handover;
  saved_buffers buffers;
};

class handing_over {
 public:
  handing_over(const retirement& plan, dispatcher& dispatch) : m_plan{plan}, m_dispatch{&dispatch} {}

  bool run(const watchdog& watcher) {
    m_plan.report_progress();
    if (!on_dispatch_thread([this] { m_dispatch->freeze(); })) return false;
    const auto deadline = clock::now() + m_plan.drain_time;
    for (; !m_sealed; std::this_thread::sleep_for(m_sealed ? 0ms : drain_interval)) {
      // Only that thread can tell the end of a replay from the moment between two of its pieces.
      const auto seal_if_drained = [this, &watcher, deadline] {
        const bool is_draining = watcher.is_draining(m_plan.cause) || m_dispatch->runner().has_waiting_nodes();
        if (!is_draining || clock::now() >= deadline) seal_sessions();
      };
      if (watcher.is_draining(m_plan.cause) && clock::now() < deadline) continue;
      if (!on_dispatch_thread(seal_if_drained)) return false;
    }
    for (departure& leaving : m_departures) {
      const common::result<> saved = save(leaving.buffers);
      if (!saved) {
        spdlog::warn("process {} loses the data that was only on the device: {}", leaving.session->identity().pid,
                     saved.error().message);
      }
      const common::descriptor contents = saved ? leaving.buffers.finish(leaving.handover) : common::descriptor{};
      leaving.session->send_handover(leaving.handover, contents);
    }
    return true;
  }

 private:
  bool on_dispatch_thread(std::function<void()> task) {
    m_plan.report_progress();
    const bool done = m_dispatch->post(std::move(task)).wait_for(std::max<clock::duration>(m_plan.drain_time, 1s)) ==
                      std::future_status::ready;
    m_plan.report_progress();
    return done;
  }

  void seal_sessions() {
    m_sealed = true;
    const retirement_cause& cause = m_plan.cause;
    const std::optional<common::node_id> convicted =
        cause.kernel ? m_dispatch->runner().lanes().oldest_kernel(cause.kernel->lane, cause.kernel->number)
                     : std::nullopt;
    for (const std::shared_ptr<client_session>& session : m_dispatch->sessions()) {
      std::optional<sealed_session> state = session->seal();
      if (!state) continue;
      const session_identity& identity = session->identity();
      state->handover.set_reason(identity.uid == cause.culprit.uid ? cause.details : cause.reason);
      for (v1::Handover::Abandoned& node : *state->handover.mutable_abandoned()) {
        if (identity.id == cause.culprit.session && common::node_id{node.node()} == convicted && cause.verdict)
          common::to_wire(*cause.verdict, *node.mutable_error());
      }
      m_departures.push_back({session, std::move(state->handover), saved_buffers{std::move(state->buffers)}});
    }
    // A driver may not read a buffer while a kernel has it, so those with abandoned commands go last.
    std::stable_partition(m_departures.begin(), m_departures.end(),
                          [](const departure& leaving) { return leaving.handover.abandoned().empty(); });
  }

  common::result<> save(saved_buffers& buffers) {
    if (buffers.is_empty()) return {};
    const auto stalled =
        common::fail(common::error_code::device_lost, "the device stopped making progress in saving its buffers");
    if (m_stalled) return stalled;

    auto making = std::async(std::launch::async, [&buffers] { return buffers.allocate(); });
    while (making.wait_for(progress_interval) != std::future_status::ready) m_plan.report_progress();
    if (auto made = making.get(); !made) return made;

    m_stalled = !on_dispatch_thread([this, &buffers] { buffers.start_copies(m_dispatch->mover()); });
    bool succeeded = true;
    for (std::size_t index = 0; !m_stalled && index < buffers.copies().size(); ++index) {
      m_stalled = !await(buffers.copies()[index]);
      succeeded = succeeded && !m_stalled && buffers.copies()[index].get();
    }
    if (m_stalled) return stalled;
    if (!succeeded) return copy_has_failed();
    return {};
  }

  /// For as long as any move makes progress.
  bool await(const std::future<bool>& move) {
    std::uint64_t seen = m_dispatch->mover().pieces_moved();
    for (auto progressed = clock::now(); move.wait_for(progress_interval) != std::future_status::ready;) {
      report_now_and_then();
      if (std::exchange(seen, m_dispatch->mover().pieces_moved()) != seen) progressed = clock::now();
      if (clock::now() - progressed > std::max<clock::duration>(m_plan.drain_time, 1s)) return false;
    }
    report_now_and_then();
    return true;
  }

  void report_now_and_then() {
    if (clock::now() - m_last_report < progress_interval) return;
    m_last_report = clock::now();
    m_plan.report_progress();
  }

  retirement m_plan;
  dispatcher* m_dispatch;
  std::vector<departure> m_departures;
  bool m_sealed = false;
  bool m_stalled = false;
  clock::time_point m_last_report;
};

}  // namespace

bool hand_over(const retirement& plan, dispatcher& dispatch, const watchdog& watcher) {
  // Never destroyed: a task or a copy that missed its deadline may still come to use it.
  static auto& state = *new handing_over{plan, dispatch};
  return state.run(watcher);
}

}  // namespace clmux::server
