#include "server/worker/intake.hpp"

#include "common/launch_check.hpp"
#include "common/protocol.hpp"

namespace clmux::server {
namespace {

using common::fail;
using common::node_id;
using common::pass_on;
using common::result;
constexpr auto invalid = common::error_code::invalid;

}  // namespace

result<> intake::accept(std::string_view encoded) {
  if (encoded.size() > common::max_entry_size ||
      !m_entry.ParseFromArray(encoded.data(), static_cast<int>(encoded.size()))) {
    return fail(invalid, "entry {} cannot be decoded", m_sequence + 1);
  }
  if (m_entry.sequence() != ++m_sequence)
    return fail(invalid, "entry {} came where {} was due", m_entry.sequence(), m_sequence);
  const auto drop = [](const auto& /*object*/) {};
  switch (m_entry.step_case()) {
    case v1::Entry::kNode: return add_node(m_entry.node());
    case v1::Entry::kReleaseBuffer:
      return m_objects->buffers.take(m_entry.release_buffer()).map([&](const auto& buffer) {
        m_objects->buffer_bytes -= buffer->host.size();
      });
    case v1::Entry::kReleaseSegment: return m_objects->segments.take(m_entry.release_segment()).map(drop);
    case v1::Entry::kReleaseProgram: return m_objects->programs.take(m_entry.release_program()).map(drop);
    case v1::Entry::kAcknowledgeFailure:
      m_engine->forget_failure(m_session, node_id{m_entry.acknowledge_failure()});
      return {};
    case v1::Entry::kEndLease: m_engine->end_lease(m_session); return {};
    default: return fail(invalid, "entry {} has no step that this daemon knows", m_sequence);
  }
}

void intake::node_ended(const job& ended, bool succeeded) {
  if (!is_internal(ended.id)) {
    --m_pending;
  } else if (const auto* clearing = std::get_if<fill_command>(&ended.work); clearing != nullptr && !succeeded) {
    // The next use tries again.
    *clearing->buffer->cleared_for = {};
  }
}

result<> intake::add_node(const v1::Node& node) {
  const node_id id{node.id()};
  if (node.id() == 0 || is_internal(id) || m_engine->is_pending(m_session, id))
    return fail(invalid, "node {} has an id that is reserved or in use", node.id());
  if (m_pending == common::window) return fail(invalid, "node {} is past the window of {}", node.id(), common::window);
  if (m_engine->remembered_failures(m_session) > common::window)
    return fail(invalid, "more than a window of failures has not been acknowledged");
  if (node.name().size() > common::max_name_size) return fail(invalid, "node {} has too long a name", node.id());

  m_edges.clear();
  for (const std::uint64_t from : node.after()) m_edges.push_back({.from = node_id{from}});
  for (const std::uint64_t from : node.needs()) m_edges.push_back({.from = node_id{from}, .passes_failure = true});
  if (std::ranges::find(m_edges, id, &common::edge::from) != m_edges.end())
    return fail(invalid, "node {} depends on itself", node.id());

  auto work = translate(node);
  if (!work) return pass_on(work);
  if (auto* transfer = std::get_if<transfer_command>(&*work)) add_leading_pieces(*transfer);
  ++m_pending;
  m_engine->add(m_session, {id, std::move(*work), node.profiled(), node.name(), node.leased(), node.doomed()}, m_edges);
  return {};
}

void intake::add_leading_pieces(transfer_command& rest) {
  for (; rest.size > max_transfer_piece; rest.offset += max_transfer_piece, rest.size -= max_transfer_piece) {
    const node_id piece{++m_last_internal};
    m_engine->add(m_session, {piece, transfer_command{rest.way, rest.buffer, rest.offset, max_transfer_piece}},
                  m_edges);
    m_edges.assign({{.from = piece, .passes_failure = true}});
  }
}

result<command> intake::translate(const v1::Node& node) {
  switch (node.command_case()) {
    case v1::Node::kLaunch: return translate(node.launch());
    case v1::Node::kCopy: return translate(node.copy());
    case v1::Node::kFill: return translate(node.fill());
    case v1::Node::kUpload: return translate(node.upload(), transfer_command::direction::upload);
    case v1::Node::kDownload: return translate(node.download(), transfer_command::direction::download);
    default: break;
  }
  if (!node.GetReflection()->GetUnknownFields(node).empty())
    return fail(invalid, "node {} has a command that this daemon does not know", node.id());
  return command{};
}

result<command> intake::translate(const v1::Launch& launch) {
  auto program = m_objects->programs.find(launch.program());
  if (!program) return pass_on(program);
  if (launch.kernel() >= (*program)->kernels.size())
    return fail(invalid, "program {} has no kernel {}", launch.program(), launch.kernel());
  if (auto checked = common::check_launch(launch, (*program)->kernels[launch.kernel()], *m_device); !checked)
    return pass_on(checked);
  if (common::is_empty(launch)) return command{};

  launch_command work{std::move(*program), launch.kernel()};
  work.global.assign(launch.global_size().begin(), launch.global_size().end());
  work.local.assign(launch.local_size().begin(), launch.local_size().end());
  work.offset.assign(launch.global_offset().begin(), launch.global_offset().end());
  work.arguments.reserve(static_cast<std::size_t>(launch.arguments_size()));
  for (const v1::Argument& argument : launch.arguments()) {
    if (argument.has_bytes()) {
      work.arguments.emplace_back(argument.bytes());
    } else if (argument.has_local_size()) {
      work.arguments.emplace_back(local_argument{argument.local_size()});
    } else if (argument.has_buffer()) {
      auto buffer = use_buffer(argument.buffer(), argument.offset(), argument.size());
      if (!buffer) return pass_on(buffer);
      work.arguments.emplace_back(buffer_argument{std::move(*buffer), argument.offset(), argument.size()});
    } else {
      work.arguments.emplace_back(buffer_argument{});
    }
  }
  return work;
}

result<command> intake::translate(const v1::Copy& copy) {
  auto source = use_buffer(copy.source(), copy.source_offset(), copy.size());
  if (!source) return pass_on(source);
  auto target = use_buffer(copy.target(), copy.target_offset(), copy.size());
  if (!target) return pass_on(target);
  const auto [first, second] = std::minmax({copy.source_offset(), copy.target_offset()});
  if (*source == *target && second - first < copy.size()) return fail(invalid, "a copy's ranges overlap");
  return copy_command{std::move(*source), copy.source_offset(), std::move(*target), copy.target_offset(), copy.size()};
}

result<command> intake::translate(const v1::Fill& fill) {
  if (!common::is_fillable(fill.pattern().size(), fill.offset()) || fill.size() % fill.pattern().size() != 0) {
    return fail(invalid, "a fill's pattern of {} bytes does not suit its range", fill.pattern().size());
  }
  return use_buffer(fill.buffer(), fill.offset(), fill.size())
      .map([&](std::shared_ptr<device_buffer> buffer) -> command {
        return fill_command{std::move(buffer), fill.offset(), fill.size(), fill.pattern()};
      });
}

result<command> intake::translate(const v1::Transfer& transfer, transfer_command::direction way) {
  if (m_device->in_place()) return fail(invalid, "a device that runs in place has no transfers");
  return use_buffer(transfer.buffer(), transfer.offset(), transfer.size())
      .map([&](std::shared_ptr<device_buffer> buffer) -> command {
        return transfer_command{way, std::move(buffer), transfer.offset(), transfer.size()};
      });
}

result<std::shared_ptr<device_buffer>> intake::use_buffer(std::uint64_t number, std::uint64_t offset,
                                                          std::uint64_t size) {
  auto found = m_objects->buffers.find(number);
  if (!found) return found;
  device_buffer& buffer = **found;
  if (size == 0 || offset > buffer.host.size() || size > buffer.host.size() - offset) {
    return fail(invalid, "{} bytes at {} are not within buffer {}", size, offset, number);
  }
  if (buffer.cleared_for != nullptr && *buffer.cleared_for != m_session) {
    *buffer.cleared_for = m_session;
    buffer.clearing = node_id{++m_last_internal};
    m_engine->add(m_session, {buffer.clearing, clearing_of(*found)}, {});
  }
  if (buffer.clearing != node_id{}) m_edges.push_back({.from = buffer.clearing, .passes_failure = true});
  return found;
}

}  // namespace clmux::server
