#pragma once

#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/worker/session/build_meter.hpp"
#include "server/worker/session/entry_handler.hpp"
#include "server/worker/session/session_monitor.hpp"
#include "server/worker/session/session_transport.hpp"

namespace clmux::server {

struct session_identity {
  common::session_id id{};
  std::uint32_t pid = 0;
  std::uint32_t uid = 0;
  std::string name;
  std::string token;

  [[nodiscard]] activity as_activity() const { return {id, pid, uid}; }
};

/// What a session begins with.
struct session_terms {
  session_identity identity;
  v1::Limits limits;
  std::shared_ptr<user_memory> ledger;
  common::descriptor socket;
  std::optional<session_ring> ring;
  internal::Tracing tracing = internal::TRACING_OFF;
  /// Of the protocol.
  std::uint32_t version = 0;
  /// For its `progress_writer`.
  std::optional<common::mapping> progress;
};

/// What a session leaves behind when its worker retires.
struct sealed_session {
  /// With its abandoned nodes and its completions.
  v1::Handover handover;
  /// Those that the device has contents for.
  buffer_table::contents buffers;
};

/// One client's connection, and all that it owns in the worker.
class client_session final : public session_listener {
 public:
  /// Begins a move, which ends with `hand_over` or `stay`. It is called from within the engine.
  using mover = std::function<void(internal::Move)>;

  client_session(session_terms terms, const v1::Device& device, engine& runner, report_queue& reports, mover move);

  // Any thread.

  [[nodiscard]] const session_identity& identity() const { return m_identity; }
  session_transport& transport() { return m_transport; }
  session_objects& objects() { return m_objects; }
  [[nodiscard]] const std::shared_ptr<user_memory>& ledger() const { return m_ledger; }
  [[nodiscard]] v1::Limits limits() const;
  /// `apply_limits` must follow.
  void set_limits(const v1::Limits& limits);
  /// Near a limit, spare buffers could keep memory from what is in use. So there the session has none.
  void review_spares();
  std::string take_output();
  build_meter& builds() { return m_builds; }
  /// After `seal`. `contents` may be empty.
  void send_handover(v1::Handover& handover, const common::descriptor& contents);

  // The dispatch thread.

  void enter_engine();
  [[nodiscard]] bool is_open() const { return m_open; }
  [[nodiscard]] bool has_pending_nodes() const { return m_entries.pending() != 0; }
  common::result<> accept(std::string_view entry);
  /// Accepts a bounded number of the ring's entries. Returns whether there were any.
  common::result<bool> read_ring();
  /// The answer is false if the session ends first.
  void await_lease(std::promise<bool> granted);
  /// Whether the driver has reported an error since the last call.
  [[nodiscard]] bool take_driver_error() { return std::exchange(m_driver_error, false); }
  [[nodiscard]] v1::SessionUsage usage() const;
  /// Whether `usage` may have changed since the last `add_news`.
  [[nodiscard]] bool has_news() const { return m_has_news || has_pending_nodes() || m_builds.has_news(); }
  /// Reports its spans, and adds its usage to what is about to be reported.
  void add_news(internal::Usage& news);
  void set_tracing(internal::Tracing tracing);
  /// Reports what it knows now, and again when the client has answered.
  void ask(std::uint64_t question);
  /// For a client that has gone: the ring may still hold its last spans.
  void read_last_spans();
  void apply_limits();
  /// False once it has been sealed, handed over or closed.
  [[nodiscard]] bool is_running() const { return m_running; }
  /// A session with a lease cannot move, since what its kernels have left in pipes cannot be carried to another worker.
  [[nodiscard]] bool has_lease() const { return m_engine->leases(m_identity.id) > m_lease_requests.size(); }
  /// As `engine::freeze`, if it is running.
  void freeze();
  /// From now on the client hears of no end, and nothing that it sends counts. Its socket stays open. Empty if it has a
  /// lease, or has been handed over.
  std::optional<sealed_session> seal();
  /// How many of its nodes the driver has. The session is drained when there are none.
  [[nodiscard]] std::size_t count_in_driver() const { return m_engine->enqueued(m_identity.id).size(); }
  /// Those that the device has contents for. While it is frozen and drained, the contents do not change.
  [[nodiscard]] buffer_table::contents device_buffers();
  /// For one that is frozen and drained. It is then as if sealed, and `close` sends the client on. A failure changes
  /// nothing.
  common::result<> hand_over(v1::Handover handover, const common::descriptor& contents);
  /// Gives a move up. The nodes that this back end cannot run fail with that outcome, and the others go on.
  void stay(internal::Move::Cause cause, v1::Outcome outcome);
  /// See `internal::Separation::sends_back`.
  void go_back_unless_it_has(std::span<const program_hash> suspects);
  /// A launch, or an access to a variable.
  void note_program_use() { m_has_used_programs = true; }
  /// Whether a move would lose the values of a program's variables.
  [[nodiscard]] bool may_have_used_variables();
  /// Cancels what the driver has not seen, and lets go of all its objects. It may be called again.
  void leave_engine();
  /// The one way in which a session ends. `cause` is null when the client has gone.
  void close(const common::error* cause);

  void on_start(const job& started) override;
  void on_end(const job& ended, const common::completion_record& record) override;
  void on_output(std::string_view text) override;
  void on_lease_granted() override { answer_lease_requests(true); }
  void on_obstacle(const launch_command& launch) override;
  void on_holding_up() override;
  [[nodiscard]] bool awaits_ends() const override { return m_transport.awaits_ends(); }

 private:
  [[nodiscard]] buffer_table::contents with_contents(buffer_table::contents buffers) const;
  /// Adds what has become of its nodes and its programs.
  void describe_progress(v1::Handover& handover);
  /// Does nothing while another move is under way.
  void ask_to_move(internal::Move::Cause cause, std::string reason, program_hash suspect = {});
  void answer_lease_requests(bool granted);
  void apply_tracing();
  void read_note(const v1::Entry& note);
  /// `in_client` may be null.
  void report_pending(const v1::PendingGraph* in_client);

  session_identity m_identity;
  session_transport m_transport;
  std::shared_ptr<user_memory> m_ledger;
  session_objects m_objects;
  mutable std::mutex m_limits_mutex;
  v1::Limits m_limits;
  build_meter m_builds;
  std::mutex m_output_mutex;
  std::string m_output;

  engine* m_engine;
  report_queue* m_reports;
  mover m_move;
  entry_handler m_entries;
  session_monitor m_monitor;
  /// The one that the client has yet to answer, or 0.
  std::uint64_t m_question = 0;
  std::vector<std::promise<bool>> m_lease_requests;
  /// Whether the engine has it.
  bool m_running = false;
  bool m_open = true;
  bool m_frozen = false;
  enum class move_stage : std::uint8_t { none, begun, handed_over } m_move_stage = move_stage::none;
  bool m_has_used_programs = false;
  bool m_has_had_entries = false;
  bool m_has_news = false;
  bool m_driver_error = false;
};

}  // namespace clmux::server
