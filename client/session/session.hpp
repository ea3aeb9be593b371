#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "client/session/inventory.hpp"

namespace clmux::detail {

/// What the process has on one device, which can move from one worker to the next. While it moves, calls wait; a call
/// that the loss of a worker cuts short is made again.
class session {
 public:
  static common::result<std::unique_ptr<session>> attach(destination target);
  session(destination target, std::shared_ptr<connection> first);

  // Any thread, without the graph's mutex.

  [[nodiscard]] const v1::Device& device() const { return m_device; }
  [[nodiscard]] std::uint32_t window() const { return m_window; }

  common::result<common::segment_id> add_segment(const std::shared_ptr<const parent_only_file>& segment,
                                                 segment_address address = {});

  struct made_buffer {
    common::buffer_id id{};
    std::optional<std::uint32_t> location;
  };
  common::result<made_buffer> create_buffer(v1::CreateBufferRequest request);
  common::result<made_buffer> publish(v1::PublishRequest request, const std::shared_ptr<const parent_only_file>& file);
  /// Null if nothing has that name.
  common::result<std::shared_ptr<const parent_only_file>> find_published(const std::string& name);
  common::result<common::graph_id> record_graph(v1::RecordGraphRequest request);

  struct made_program {
    common::program_id id{};
    v1::BuildReply built;
    /// As in the inventory.
    std::shared_ptr<std::atomic<variables_state>> variables;
  };
  common::result<made_program> build(const std::shared_ptr<const v1::BuildRequest>& request);
  /// Of a program that was built `for_binary`.
  common::result<std::string> read_binary(common::program_id id);
  common::result<v1::QueryReply> query(const v1::QueryRequest& request);
  common::result<v1::AccessVariableReply> access_variable(const v1::AccessVariableRequest& request);

  common::result<> lease();
  /// Empty if the worker has gone.
  std::string take_output();

  // Under the graph's mutex.

  /// Null while it moves, and once it has ended.
  [[nodiscard]] const std::shared_ptr<connection>& current() const { return m_current; }
  /// For an entry that is not a node. The worker may not see it until the carrier publishes it.
  void send(v1::Entry& entry);
  /// Both as `send`, and not while it moves.
  inventory::buffer_record set_aside(common::buffer_id buffer, std::uint32_t slot, std::uint64_t ticket);
  void reuse(inventory::buffer_record spare, std::uint64_t used_size);
  /// Begins a move.
  void leave();
  /// Records a crash. If a second worker dies during the same call, the call fails with `cause` and is not made again,
  /// since it may be what crashes them.
  void note_crash(const common::error& cause);
  /// Whether a call is waiting for the move.
  [[nodiscard]] bool is_awaited() const;
  [[nodiscard]] bool has_lease() const;
  [[nodiscard]] bool has_published() const;
  [[nodiscard]] bool has_buffers() const;
  /// As `inventory::is_kept`.
  [[nodiscard]] bool is_kept() const;
  void arrive(std::shared_ptr<connection> next);
  void end(const common::error& cause);

  // The one thread that makes the move, without the graph's mutex.

  /// What the daemon says has become of that worker.
  [[nodiscard]] std::string exit_report_of(const connection& lost) const;
  /// Attaches to the next worker, and makes the objects there. With a `saved_state` it waits a little for a daemon.
  /// `reclaims` is as for `inventory::recreate`.
  common::result<std::shared_ptr<connection>> find_next(const handover* saved_state, bool reclaims);

 private:
  /// `record` runs under `m_mutex`, if the object is in the worker that the session has then.
  template <typename Call, typename Record>
  std::invoke_result_t<Call, connection&> through_worker(Call call, Record record);

  const destination m_target;
  const v1::Device m_device;
  const std::uint32_t m_window;
  std::atomic<std::uint64_t> m_last_id = 0;

  /// Guards what follows. Changing `m_current` takes the graph's mutex too. The inventory does not change during a
  /// move.
  mutable std::mutex m_mutex;
  std::condition_variable m_changed;
  std::shared_ptr<connection> m_current;
  inventory m_inventory;
  std::vector<v1::Entry> m_kept_releases;
  std::size_t m_calls = 0;
  std::uint64_t m_crashes = 0;
  common::error m_last_crash;
  std::optional<common::error> m_ended;
};

}  // namespace clmux::detail
