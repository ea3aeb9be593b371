#include "server/worker/session/entry_handler.hpp"

#include "common/protocol/constants.hpp"
#include "common/protocol/pending_graph.hpp"
#include "server/worker/objects/pins.hpp"

namespace clmux::server {
namespace {

using common::fail;
using common::node_id;
using common::pass_on;
using common::result;
constexpr auto invalid = common::error_code::invalid;

}  // namespace

result<> entry_handler::accept(std::string_view encoded) {
  if (encoded.size() > common::max_entry_size ||
      !m_entry.ParseFromArray(encoded.data(), static_cast<int>(encoded.size()))) {
    return fail(invalid, "entry {} cannot be decoded", m_sequence + 1);
  }
  if (m_entry.sequence() != ++m_sequence)
    return fail(invalid, "entry {} came where {} was due", m_entry.sequence(), m_sequence);
  const auto drop = [](const auto& /*object*/) {};
  switch (m_entry.step_case()) {
    case v1::Entry::kNode: return add_node(m_entry.node());
    case v1::Entry::kReleaseBuffer: return m_objects->buffers.take(m_entry.release_buffer()).map(drop);
    case v1::Entry::kReleaseSegment: return m_objects->segments.take(m_entry.release_segment()).map(drop);
    case v1::Entry::kReleaseProgram: return m_objects->programs.take(m_entry.release_program()).map(drop);
    case v1::Entry::kReleaseGraph: return m_objects->graphs.take(m_entry.release_graph()).map(drop);
    case v1::Entry::kAcknowledgeFailure:
      m_engine->forget_failure(m_session, node_id{m_entry.acknowledge_failure()});
      return {};
    case v1::Entry::kEndLease: m_engine->end_lease(m_session); return {};
    case v1::Entry::kHostSpan:
    case v1::Entry::kPending: m_on_note(m_entry); return {};
    default: return fail(invalid, "entry {} has no step that this daemon knows", m_sequence);
  }
}

void entry_handler::node_ended(const job& ended, bool succeeded) {
  if (!is_internal(ended.id)) --m_pending;
  const auto* fill = std::get_if<fill_command>(&ended.work);
  if (fill == nullptr || fill->buffer->clearing != ended.id) return;
  fill->buffer->clearing = {};
  // The next use tries again.
  if (!succeeded) *fill->buffer->cleared_for = {};
}

result<> entry_handler::add_node(const v1::Node& node) {
  const node_id id{node.id()};
  if (node.id() == 0 || is_internal(id) || m_engine->is_pending(m_session, id))
    return fail(invalid, "node {} has an id that is reserved or in use", node.id());
  if (m_pending == common::window) return fail(invalid, "node {} is past the window of {}", node.id(), common::window);
  if (m_engine->remembered_failures(m_session) > common::window)
    return fail(invalid, "more than a window of failures has not been acknowledged");

  m_edges.clear();
  for (const std::uint64_t from : node.after()) m_edges.push_back({.from = node_id{from}});
  for (const std::uint64_t from : node.needs()) m_edges.push_back({.from = node_id{from}, .passes_failure = true});
  if (std::ranges::find(m_edges, id, &common::edge::from) != m_edges.end())
    return fail(invalid, "node {} depends on itself", node.id());

  auto work = m_translator.translate(node);
  if (!work) return pass_on(work);
  job added{id, std::move(*work), node.profiled(), node.name(), node.leased(), node.doomed()};
  const int named = std::min(node.traced_after_size(), common::max_named_predecessors);
  added.traced_after.assign(node.traced_after().begin(), node.traced_after().begin() + named);
  if (node.has_replay()) {
    auto run = prepare(node.replay());
    if (!run) return pass_on(run);
    added.run = std::move(*run);
  }
  for_each_buffer(added.work, [&](const std::shared_ptr<device_buffer>& buffer) {
    follow_clearing(buffer);
    if (!buffer->holds_image) return;
    if (const node_id earlier = std::exchange(buffer->last_user, id); earlier != id)
      m_edges.push_back({.from = earlier});
  });
  if (auto* transfer = std::get_if<transfer_command>(&added.work)) add_leading_pieces(*transfer);
  ++m_pending;
  m_engine->add(m_session, std::move(added), m_edges);
  return {};
}

result<std::unique_ptr<replay>> entry_handler::prepare(const v1::Replay& request) {
  const auto graph = m_objects->graphs.find(request.graph());
  if (!graph) return pass_on(graph);
  auto updates = translator::updates_of(request, **graph);
  if (!updates) return pass_on(updates);
  for (const std::shared_ptr<device_buffer>& buffer : (*graph)->buffers) follow_clearing(buffer);
  const node_id first{m_last_internal + 1};
  m_last_internal += (*graph)->steps.size();
  return std::make_unique<replay>(*graph, std::move(*updates), first);
}

void entry_handler::add_leading_pieces(transfer_command& rest) {
  client_segment* segment = rest.segment.get();
  for (;;) {
    const auto at = segment != nullptr ? static_cast<std::size_t>(rest.host - segment->bytes().data()) : rest.offset;
    const std::size_t size = std::min(rest.size, max_transfer_piece - at % max_transfer_piece);
    rest.pinned = segment != nullptr ? segment->note_transfer(at, size) : nullptr;
    if (size == rest.size) return;

    const node_id id{++m_last_internal};
    m_engine->add(m_session, {id, rest.split_off(size)}, m_edges);
    m_edges.assign({{.from = id, .passes_failure = true}});
  }
}

void entry_handler::follow_clearing(const std::shared_ptr<device_buffer>& buffer) {
  if (buffer->cleared_for != nullptr && *buffer->cleared_for != m_session) {
    *buffer->cleared_for = m_session;
    buffer->clearing = node_id{++m_last_internal};
    m_engine->add(m_session, {buffer->clearing, clearing_of(buffer)}, {});
  }
  if (buffer->clearing != node_id{}) m_edges.push_back({.from = buffer->clearing, .passes_failure = true});
}

}  // namespace clmux::server
