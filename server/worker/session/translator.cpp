#include "server/worker/session/translator.hpp"

#include <set>

#include "common/base/box_span.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/launch_check.hpp"
#include "common/protocol/node_message.hpp"
#include "common/protocol/packing.hpp"

namespace clmux::server {
namespace {

using common::fail;
using common::pass_on;
using common::result;

constexpr auto invalid = common::error_code::invalid;

enum class access : bool { reads, changes };

/// The result lasts as long as `buffers` does.
result<const std::shared_ptr<device_buffer>*> find_range(const buffer_table::reader& buffers, common::buffer_id id,
                                                         std::uint64_t offset, std::uint64_t size, access kind) {
  const std::shared_ptr<device_buffer>* found = buffers.find(id);
  if (found == nullptr) return buffers.unknown(id);
  const device_buffer& buffer = **found;
  if (size == 0 || offset > buffer.host.size() || size > buffer.host.size() - offset)
    return fail(invalid, "{} bytes at {} are not within buffer {}", size, offset, common::raw(id));
  if (kind == access::changes && buffer.read_only)
    return fail(invalid, "buffer {} is published, and can only be read", common::raw(id));
  return found;
}

/// For one that `check_launch` has passed, and that is not a buffer or an image.
kernel_argument plain_argument(const wire::launch& launch, const wire::argument& given) {
  if (given.kind == wire::argument_kind::value) return value_argument{given.data_offset, given.data_size};
  if (given.kind == wire::argument_kind::local) return local_argument{given.size};
  if (given.kind != wire::argument_kind::sampler) return buffer_argument{};
  const auto sampler = launch.message_of<v1::Sampler>(given);
  return sampler_argument{sampler.normalized(), sampler.addressing(), sampler.filter()};
}

}  // namespace

result<command> translator::translate(wire::node& node) const {
  if (node.name.size() > common::max_name_size)
    return fail(invalid, "node {} has too long a name", common::raw(node.id));
  if (auto* launch = std::get_if<wire::launch>(&node.work)) return translate(*launch);
  if (const auto* copy = std::get_if<wire::copy>(&node.work)) return translate(*copy);
  if (const auto* fill = std::get_if<wire::fill>(&node.work)) return translate(*fill);
  if (const auto* transfer = std::get_if<wire::transfer>(&node.work)) return translate(*transfer);
  return command{};
}

result<command> translator::translate(wire::launch& launch) const {
  auto program = m_objects->programs.find(launch.program);
  if (!program) return pass_on(program);
  if (launch.kernel >= (*program)->kernels.size())
    return fail(invalid, "program {} has no kernel {}", common::raw(launch.program), launch.kernel);
  const v1::KernelSignature& signature = (*program)->kernels[launch.kernel];
  if (auto checked = common::check_launch(launch, signature, *m_device, common::work_groups::uneven); !checked)
    return pass_on(checked);
  if (launch.is_empty()) return command{};

  launch_command work{.program = std::move(*program),
                      .kernel = launch.kernel,
                      .global = launch.global,
                      .local = launch.local,
                      .offset = launch.offset};
  if (m_device->shared_addresses()) work.reachable = m_objects->reachable;
  work.arguments.reserve(launch.arguments.size());
  const buffer_table::reader buffers{m_objects->buffers};
  for (const wire::argument& given : launch.arguments) {
    if (!given.has_buffer()) {
      work.arguments.push_back(plain_argument(launch, given));
      continue;
    }
    const bool is_image = given.kind == wire::argument_kind::image;
    const bool writable = is_image || signature.parameters(static_cast<int>(work.arguments.size())).writable();
    // A pointer past an allocation's end is valid if the byte before it is.
    const std::uint64_t back = !is_image && given.size == 0 && m_device->shared_addresses() ? 1 : 0;
    const auto buffer = find_range(buffers, given.buffer, given.offset - back, given.size + back,
                                   writable ? access::changes : access::reads);
    if (!buffer) return pass_on(buffer);
    work.arguments.emplace_back(
        buffer_argument{**buffer, given.offset, given.size,
                        is_image ? std::make_shared<const v1::Image>(launch.message_of<v1::Image>(given)) : nullptr});
  }
  work.values = std::move(launch.data);
  return work;
}

result<command> translator::translate(const wire::copy& copy) const {
  const auto fit = [&](const wire::copy::pitches& pitch) {
    return common::are_pitches(copy.size, copy.rows, pitch.row, pitch.slice);
  };
  const bool is_box = copy.rows != 1 || copy.slices != 1;
  if (is_box && (copy.rows == 0 || copy.slices == 0 || !fit(copy.source_pitches) || !fit(copy.target_pitches) ||
                 copy.source == copy.target))
    return fail(invalid, "a copy's box is empty, has pitches that do not suit it, or stays in one buffer");
  const auto span = [&](const wire::copy::pitches& pitch) {
    return common::box_span(copy.size, copy.rows, copy.slices, pitch.row, pitch.slice);
  };
  const buffer_table::reader buffers{m_objects->buffers};
  const auto source = find_range(buffers, copy.source, copy.source_offset, span(copy.source_pitches), access::reads);
  if (!source) return pass_on(source);
  const auto target = find_range(buffers, copy.target, copy.target_offset, span(copy.target_pitches), access::changes);
  if (!target) return pass_on(target);
  const auto [first, second] = std::minmax(copy.source_offset, copy.target_offset);
  if (**source == **target && second - first < copy.size) return fail(invalid, "a copy's ranges overlap");
  return copy_command{**source,    copy.source_offset,  **target,           copy.target_offset, copy.size, copy.rows,
                      copy.slices, copy.source_pitches, copy.target_pitches};
}

result<command> translator::translate(const wire::fill& fill) const {
  if (!common::is_fillable(fill.pattern.size(), fill.offset) || fill.size % fill.pattern.size() != 0)
    return fail(invalid, "a fill's pattern of {} bytes does not suit its range", fill.pattern.size());
  const buffer_table::reader buffers{m_objects->buffers};
  const auto buffer = find_range(buffers, fill.buffer, fill.offset, fill.size, access::changes);
  if (!buffer) return pass_on(buffer);
  return fill_command{**buffer, fill.offset, fill.size, fill.pattern};
}

result<command> translator::translate(const wire::transfer& transfer) const {
  const bool names_host = transfer.host_segment != common::segment_id{};
  if (m_device->in_place() && !names_host)
    return fail(invalid, "on a device that runs in place, a transfer must name its place on the host");
  const buffer_table::reader buffers{m_objects->buffers};
  const auto found = find_range(buffers, transfer.buffer, transfer.offset, transfer.size, access::changes);
  if (!found) return pass_on(found);
  const std::shared_ptr<device_buffer>& buffer = **found;
  result<segment_range> host = names_host
                                   ? m_objects->find_range(transfer.host_segment, transfer.host_offset, transfer.size)
                                   : segment_range{buffer->host.subspan(transfer.offset), buffer->segment};
  if (!host) return pass_on(host);
  return transfer_command{
      transfer.way, buffer, transfer.offset, transfer.size, host->bytes.data(), std::move(host->segment)};
}

result<std::vector<wire::node>> translator::commands_of(const v1::RecordGraphRequest& request) {
  const int count = request.commands_size() + request.packed_commands_size();
  if (count == 0 || std::cmp_greater(count, common::max_graph_commands))
    return fail(invalid, "a recorded graph has from 1 to {} commands", common::max_graph_commands);
  std::vector<wire::node> commands;
  for (const v1::Node& message : request.commands()) {
    if (auto read = wire::from_message(message, commands.emplace_back()); !read) return pass_on(read);
  }
  for (const std::string& packed : request.packed_commands()) {
    if (std::uint64_t sequence = 0; !wire::unpack(packed, sequence, commands.emplace_back()))
      return fail(invalid, "recorded command {} cannot be decoded", commands.size());
  }
  return commands;
}

result<std::shared_ptr<recorded_graph>> translator::record(std::span<wire::node> commands) const {
  auto graph = std::make_shared<recorded_graph>();
  std::set<std::shared_ptr<device_buffer>> buffers;
  for (wire::node& node : commands) {
    const std::uint64_t id = common::raw(node.id);
    if (id != graph->steps.size() + 1) return fail(invalid, "recorded command {} is out of order", id);
    if (std::holds_alternative<wire::transfer>(node.work) || std::holds_alternative<wire::replay>(node.work))
      return fail(invalid, "recorded command {} is not a launch, a copy or a fill", id);
    auto work = translate(node);
    if (!work) return pass_on(work);
    for_each_buffer(*work, [&](const std::shared_ptr<device_buffer>& buffer) { buffers.insert(buffer); });

    graph->launches += std::holds_alternative<launch_command>(*work) ? 1U : 0U;
    recorded_graph::step& step = graph->steps.emplace_back(recorded_graph::step{std::move(*work), {}, node.name});
    for (const common::node_id earlier : node.needs) {
      if (earlier == common::node_id{} || earlier >= node.id)
        return fail(invalid, "recorded command {} needs one that is not before it", id);
      step.needs.push_back(static_cast<std::uint32_t>(common::raw(earlier) - 1));
    }
  }
  graph->buffers.assign(buffers.begin(), buffers.end());
  return graph;
}

result<std::vector<replay_update>> translator::updates_of(const wire::replay& request, const recorded_graph& graph) {
  std::vector<replay_update> updates;
  for (const wire::replay::update& update : request.updates) {
    const std::size_t step = std::size_t{update.command} - 1;
    const auto* launch = step < graph.steps.size() ? std::get_if<launch_command>(&graph.steps[step].work) : nullptr;
    const bool exists = launch != nullptr && update.argument < launch->arguments.size();
    const auto* recorded = exists ? std::get_if<value_argument>(&launch->arguments[update.argument]) : nullptr;
    if (recorded == nullptr || recorded->size != update.bytes.size() ||
        (!updates.empty() && step < updates.back().step)) {
      return fail(invalid, "an update of argument {} of recorded command {} is out of order, or fits no value",
                  update.argument, update.command);
    }
    updates.push_back({step, update.argument, update.bytes});
  }
  return updates;
}

}  // namespace clmux::server
