#include "server/worker/recovery/session_move.hpp"

#include <thread>

#include <spdlog/spdlog.h>

#include "common/base/text.hpp"
#include "common/os/thread.hpp"
#include "server/worker/recovery/saved_buffers.hpp"

namespace clmux::server {
namespace {

/// The limit that the next worker would refuse some of its objects for, or null.
const char* limit_passed_by(client_session& session) {
  const v1::Limits limits = session.limits();
  session_objects& objects = session.objects();
  objects.spares.take_back();
  // Other sessions may keep this worker's copies of these.
  std::uint64_t published = 0;
  for (const auto& [id, buffer] : objects.buffers.all()) published += buffer->read_only ? buffer->host.size() : 0;
  const auto passes = [](std::uint64_t held, std::uint64_t limit) { return limit != 0 && held > limit; };
  if (passes(objects.buffer_bytes.value(), limits.session_memory())) return "session_memory";
  if (passes(session.ledger()->total() + published, limits.user_memory())) return "user_memory";
  return passes(objects.count(), limits.session_objects()) ? "session_objects" : nullptr;
}

class session_move {
 public:
  session_move(const move_site& site, std::shared_ptr<client_session> session, internal::Move wanted)
      : m_site{site}, m_session{std::move(session)}, m_wanted{std::move(wanted)} {}

  void run() {
    step([this] { check(); });
    if (m_is_over) return;
    // The session runs on while the other worker starts.
    const common::result<> prepared = m_site.supervisor.prepare_move(m_session->identity().id, m_wanted);
    step([&] {
      if (!prepared) {
        const bool is_limit = prepared.error().code == common::error_code::limit_exceeded;
        return give_up(is_limit ? v1::OUTCOME_MOVE_WORKER_LIMIT : v1::OUTCOME_MOVE_NO_WORKER, prepared.error().message);
      }
      check();
      if (!m_is_over) m_session->freeze();
    });
    const bool has_freed_memory = hand_over(drain());
    if (!m_is_handed_over) return;
    // The client makes its buffers again once the socket closes, so the device must have room for them by then.
    if (has_freed_memory && m_site.device.has_surplus_memory()) m_site.device.trim_memory(trimming::all);
    m_site.dispatch.call([this] { m_site.dispatch.close(*m_session, nullptr); });
  }

  /// On the dispatch thread.
  void give_up(v1::Outcome outcome, std::string_view cause) {
    if (has_been_overtaken()) return;
    m_is_over = true;
    spdlog::warn("process {} cannot move to another worker, though {}: {}", m_session->identity().pid,
                 common::printable(m_wanted.reason()), common::printable(cause));
    m_session->stay(m_wanted.cause(), outcome);
  }

 private:
  /// Whether the session has ended, or the worker is retiring, which hands it over with the others.
  [[nodiscard]] bool has_been_overtaken() const { return !m_session->is_running() || m_site.dispatch.is_frozen(); }

  /// Whether the session could also run where it is.
  [[nodiscard]] bool is_optional() const { return m_wanted.cause() != internal::Move::CAUSE_OBSTACLE; }

  /// Runs `task` on the dispatch thread, unless the move is over.
  void step(const std::function<void()>& task) {
    if (m_is_over) return;
    m_site.dispatch.call([&] {
      m_is_over = has_been_overtaken();
      if (!m_is_over) task();
    });
  }

  /// On the dispatch thread.
  void check() {
    if (m_site.device.policy().is_board || m_session->has_lease())
      return give_up(v1::OUTCOME_MOVE_BARRED, "it is on a board, or holds a lease");
    if (is_optional() && m_session->may_have_used_variables())
      return give_up(v1::OUTCOME_MOVE_BARRED, "it would lose the values of a program's variables");
    if (const char* limit = limit_passed_by(*m_session))
      return give_up(v1::OUTCOME_MOVE_OVER_LIMIT,
                     fmt::format("it could not make its objects again within `{}`", limit));
    const auto is_addressed = [](const auto& entry) { return entry.second->has_shared_address; };
    if (!is_optional() && !m_site.device.info().in_place() &&
        std::ranges::any_of(m_session->objects().buffers.all(), is_addressed))
      give_up(v1::OUTCOME_MOVE_HAS_POINTERS, "it has SVM or USM, whose addresses that worker cannot keep");
  }

  /// Waits for the session's commands in the driver. Gives the buffers to be saved.
  buffer_table::contents drain() {
    std::optional<buffer_table::contents> buffers;
    std::size_t left = 0;
    common::clock::time_point last_end;
    for (std::chrono::microseconds pause{100}; !m_is_over; pause = std::min(pause * 2, longest_pause)) {
      step([&] {
        const auto now = common::clock::now();
        if (const std::size_t count = m_session->count_in_driver(); std::exchange(left, count) != count) last_end = now;
        if (left == 0) {
          buffers = m_session->device_buffers();
        } else if (is_optional() && now - last_end > longest_kernel) {
          give_up(v1::OUTCOME_MOVE_BARRED, "one of its kernels has been running for too long to wait for");
        }
      });
      if (buffers) return std::move(*buffers);
      std::this_thread::sleep_for(pause);
    }
    return {};
  }

  /// Returns whether there was anything to save.
  bool hand_over(buffer_table::contents on_device) {
    saved_buffers buffers{std::move(on_device)};
    const common::result<> saved = buffers.is_empty() ? common::result<>{} : save(buffers);
    step([&] {
      check();
      if (m_is_over) return;
      const common::result<> sent = saved.and_then([&] {
        v1::Handover handover;
        handover.set_reason(m_wanted.reason());
        const common::descriptor contents = buffers.finish(handover);
        return m_session->hand_over(std::move(handover), contents);
      });
      m_is_handed_over = sent.has_value();
      if (!sent) give_up(v1::OUTCOME_MOVE_NOT_SAVED, sent.error().message);
    });
    return !buffers.is_empty();
  }

  common::result<> save(saved_buffers& buffers) {
    if (auto made = buffers.allocate(); !made) return made;
    step([&] { buffers.start_copies(m_site.dispatch.mover()); });
    bool succeeded = true;
    for (std::future<bool>& copy : buffers.copies()) succeeded &= copy.get();
    return succeeded ? common::result<>{} : copy_has_failed();
  }

  /// A kernel that takes longer may be waiting for one of those that the move holds back.
  static constexpr std::chrono::seconds longest_kernel{5};
  static constexpr std::chrono::microseconds longest_pause{10'000};

  move_site m_site;
  std::shared_ptr<client_session> m_session;
  internal::Move m_wanted;
  /// Steps set these while the move's thread waits for them.
  bool m_is_over = false;
  bool m_is_handed_over = false;
};

}  // namespace

void begin_move(const move_site& site, std::shared_ptr<client_session> session, internal::Move wanted) {
  const auto move = std::make_shared<session_move>(site, std::move(session), std::move(wanted));
  if (const auto started = common::start_thread("move", [move] { move->run(); }); !started)
    site.dispatch.post([move, started] { move->give_up(v1::OUTCOME_MOVE_NOT_SAVED, started.error().message); });
}

}  // namespace clmux::server
