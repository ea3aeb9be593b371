#include "server/worker/session/entry_handler.hpp"

#include "common/protocol/constants.hpp"
#include "common/protocol/node_message.hpp"
#include "common/protocol/packing.hpp"
#include "common/protocol/pending_graph.hpp"
#include "server/worker/objects/pins.hpp"

namespace clmux::server {
namespace {

using common::fail;
using common::node_id;
using common::pass_on;
using common::result;
constexpr auto bad_entry = common::error_code::invalid;

}  // namespace

result<> entry_handler::accept(std::string_view encoded) {
  const bool is_packed = wire::is_packed(encoded);
  std::uint64_t sequence = 0;
  if (encoded.size() > common::max_entry_size ||
      !(is_packed ? wire::unpack(encoded, sequence, m_node)
                  : m_entry.ParseFromArray(encoded.data(), static_cast<int>(encoded.size())))) {
    return fail(bad_entry, "entry {} cannot be decoded", m_sequence + 1);
  }
  if (!is_packed) sequence = m_entry.sequence();
  if (sequence != ++m_sequence) return fail(bad_entry, "entry {} came where {} was due", sequence, m_sequence);
  return is_packed ? add_node() : act_on(m_entry);
}

result<> entry_handler::act_on(const v1::Entry& entry) {
  const auto drop = [](const auto& /*object*/) {};
  const v1::Discard& pages = entry.discard();
  switch (entry.step_case()) {
    case v1::Entry::kNode: return wire::from_message(entry.node(), m_node).and_then([this] { return add_node(); });
    case v1::Entry::kReleaseBuffer:
      m_objects->spares.forget(common::buffer_id{entry.release_buffer()});
      return m_objects->buffers.take(common::buffer_id{entry.release_buffer()}).map(drop);
    case v1::Entry::kReleaseSegment:
      return m_objects->segments.take(common::segment_id{entry.release_segment()}).map(drop);
    case v1::Entry::kReleaseProgram:
      return m_objects->programs.take(common::program_id{entry.release_program()}).map(drop);
    case v1::Entry::kReleaseGraph: return m_objects->graphs.take(common::graph_id{entry.release_graph()}).map(drop);
    case v1::Entry::kSetAside: return m_objects->spares.set_aside(entry.set_aside());
    case v1::Entry::kReuse: return m_objects->spares.reuse(entry.reuse());
    case v1::Entry::kDiscard:
      return m_objects->find_range(common::segment_id{pages.segment()}, pages.offset(), pages.size())
          .map([&](const segment_range& range) { range.segment->note_discarded(pages.offset(), pages.size()); });
    case v1::Entry::kAcknowledgeFailure:
      m_engine->forget_failure(m_session, node_id{entry.acknowledge_failure()});
      return {};
    case v1::Entry::kEndLease: m_engine->end_lease(m_session); return {};
    case v1::Entry::kHostSpan:
    case v1::Entry::kPending: m_on_note(entry); return {};
    default: return fail(bad_entry, "entry {} has no step that this daemon knows", m_sequence);
  }
}

void entry_handler::node_ended(const job& ended, bool succeeded) {
  if (!is_internal(ended.id)) {
    --m_pending;
    m_progress.end(ended.slot, ended.id, succeeded);
  }
  const auto* fill = std::get_if<fill_command>(&ended.work);
  if (fill == nullptr || fill->buffer->clearing != ended.id) return;
  fill->buffer->clearing = {};
  // The next use tries again.
  if (!succeeded) *fill->buffer->cleared_for = {};
}

result<> entry_handler::add_node() {
  const node_id id = m_node.id;
  if (id == node_id{} || is_internal(id) || m_engine->is_pending(m_session, id))
    return fail(bad_entry, "node {} has an id that is reserved or in use", common::raw(id));
  if (m_pending == common::window)
    return fail(bad_entry, "node {} is past the window of {}", common::raw(id), common::window);
  if (m_engine->remembered_failures(m_session) > common::window)
    return fail(bad_entry, "more than a window of failures has not been acknowledged");

  m_edges.clear();
  for (const node_id from : m_node.after) m_edges.push_back({from, false});
  for (const node_id from : m_node.needs) m_edges.push_back({from, true});
  if (std::ranges::any_of(m_edges, [id](const job_edge& edge) { return edge.from == id || is_internal(edge.from); }))
    return fail(bad_entry, "node {} depends on itself, or on a reserved id", common::raw(id));

  auto work = m_translator.translate(m_node);
  if (!work) return pass_on(work);
  job added{id, std::move(*work), m_node.profiled, m_node.name, m_node.leased, m_node.doomed, m_node.awaited};
  added.priority = std::clamp(m_node.most_priority, wire::priority::low, wire::priority::high);
  const auto named = std::min<std::ptrdiff_t>(std::ssize(m_node.traced_after), common::max_named_predecessors);
  added.traced_after.assign(m_node.traced_after.begin(), m_node.traced_after.begin() + named);
  if (const auto* request = std::get_if<wire::replay>(&m_node.work)) {
    if (auto prepared = prepare(*request, added); !prepared) return prepared;
  }
  for_each_buffer(added.work, [&](const std::shared_ptr<device_buffer>& buffer) {
    follow_clearing(buffer);
    if (!buffer->holds_image) return;
    if (const node_id earlier = std::exchange(buffer->last_user, id); earlier != id)
      m_edges.push_back({.from = earlier});
  });
  if (auto* transfer = std::get_if<transfer_command>(&added.work)) add_leading_pieces(*transfer);
  ++m_pending;
  added.slot = m_progress.accept(id);
  m_engine->add(m_session, std::move(added), m_edges);
  return {};
}

result<> entry_handler::prepare(const wire::replay& request, job& added) {
  const auto graph = m_objects->graphs.find(request.graph);
  if (!graph) return pass_on(graph);
  auto updates = translator::updates_of(request, **graph);
  if (!updates) return pass_on(updates);
  for (const std::shared_ptr<device_buffer>& buffer : (*graph)->buffers) follow_clearing(buffer);
  replay_command whole{*graph, std::move(*updates)};
  if (!added.leased && m_engine->can_run_whole(m_session, **graph)) {
    added.work = std::move(whole);
    return {};
  }
  added.run = std::make_unique<replay>(std::move(whole), node_id{m_last_internal + 1});
  m_last_internal += (*graph)->steps.size();
  return {};
}

void entry_handler::add_leading_pieces(transfer_command& rest) {
  client_segment* segment = rest.segment.get();
  for (;;) {
    const auto at = segment != nullptr ? static_cast<std::size_t>(rest.host - segment->bytes().data()) : rest.offset;
    const std::size_t size = std::min(rest.size, max_transfer_piece - at % max_transfer_piece);
    rest.pin = segment != nullptr ? segment->note_transfer(at, size) : nullptr;
    if (size == rest.size) return;

    const node_id id{++m_last_internal};
    m_engine->add(m_session, {id, rest.split_off(size)}, m_edges);
    m_edges.assign({{.from = id, .passes_failure = true}});
  }
}

void entry_handler::follow_clearing(const std::shared_ptr<device_buffer>& buffer) {
  if (buffer->cleared_for != nullptr && *buffer->cleared_for != m_session) {
    *buffer->cleared_for = m_session;
    if (buffer->is_clean) return;
    buffer->clearing = node_id{++m_last_internal};
    m_engine->add(m_session, {buffer->clearing, clearing_of(buffer)}, {});
  }
  if (buffer->clearing != node_id{}) m_edges.push_back({.from = buffer->clearing, .passes_failure = true});
}

}  // namespace clmux::server
