#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "clmux/v1/device.pb.h"
#include "server/worker/scheduler/engine.hpp"
#include "server/worker/session/progress_writer.hpp"
#include "server/worker/session/translator.hpp"

namespace clmux::server {

/// Validates one session's entries, whichever carrier brought them, and acts on them. For the dispatch thread only.
class entry_handler {
 public:
  /// Is given the entries that only inform: `host_span` and `pending`.
  using note_reader = std::function<void(const v1::Entry&)>;

  entry_handler(common::session_id session, session_objects& objects, const v1::Device& device, engine& runner,
                note_reader on_note, progress_writer progress = progress_writer{})
      : m_session{session},
        m_objects{&objects},
        m_translator{objects, device},
        m_engine{&runner},
        m_on_note{std::move(on_note)},
        m_progress{std::move(progress)} {}

  /// A failure means that the client has broken the protocol, and its session must end.
  common::result<> accept(std::string_view encoded);

  void node_started(const job& started) {
    if (!is_internal(started.id)) m_progress.start(started.slot);
  }
  void node_ended(const job& ended, bool succeeded);
  [[nodiscard]] std::uint32_t pending() const { return m_pending; }

 private:
  common::result<> act_on(const v1::Entry& entry);
  /// For `m_node`.
  common::result<> add_node();
  /// Adds a node for each piece of a long transfer but the last, which stays in `rest`. `m_node` then follows those
  /// nodes.
  void add_leading_pieces(transfer_command& rest);
  common::result<> prepare(const wire::replay& request, job& added);
  /// Puts the node behind the buffer's clearing.
  void follow_clearing(const std::shared_ptr<device_buffer>& buffer);

  common::session_id m_session;
  session_objects* m_objects;
  translator m_translator;
  engine* m_engine;
  note_reader m_on_note;
  progress_writer m_progress;
  std::uint64_t m_sequence = 0;
  std::uint64_t m_last_internal = common::raw(first_internal);
  std::uint32_t m_pending = 0;

  // These are reused from call to call, to save allocations.
  v1::Entry m_entry;
  wire::node m_node;
  std::vector<job_edge> m_edges;
};

}  // namespace clmux::server
