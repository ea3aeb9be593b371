#include "server/worker/session/translator.hpp"

#include <set>

#include "common/base/box_span.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/launch_check.hpp"

namespace clmux::server {
namespace {

using common::fail;
using common::pass_on;
using common::result;

constexpr auto invalid = common::error_code::invalid;

}  // namespace

result<command> translator::translate(const v1::Node& node) const {
  if (node.name().size() > common::max_name_size) return fail(invalid, "node {} has too long a name", node.id());
  switch (node.command_case()) {
    case v1::Node::kLaunch: return translate(node.launch());
    case v1::Node::kCopy: return translate(node.copy());
    case v1::Node::kFill: return translate(node.fill());
    case v1::Node::kUpload: return translate(node.upload(), transfer_command::direction::upload);
    case v1::Node::kDownload: return translate(node.download(), transfer_command::direction::download);
    case v1::Node::kReplay: return command{};
    default: break;
  }
  if (!node.GetReflection()->GetUnknownFields(node).empty())
    return fail(invalid, "node {} has a command that this daemon does not know", node.id());
  return command{};
}

result<command> translator::translate(const v1::Launch& launch) const {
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
    } else if (argument.has_sampler()) {
      const v1::Sampler& sampler = argument.sampler();
      work.arguments.emplace_back(sampler_argument{sampler.normalized(), sampler.addressing(), sampler.filter()});
    } else if (argument.has_buffer()) {
      const bool writable =
          argument.has_image() || work.signature().parameters(static_cast<int>(work.arguments.size())).writable();
      auto buffer =
          find_range(argument.buffer(), argument.offset(), argument.size(), writable ? access::changes : access::reads);
      if (!buffer) return pass_on(buffer);
      work.arguments.emplace_back(
          buffer_argument{std::move(*buffer), argument.offset(), argument.size(),
                          argument.has_image() ? std::make_shared<const v1::Image>(argument.image()) : nullptr});
    } else {
      work.arguments.emplace_back(buffer_argument{});
    }
  }
  return work;
}

result<command> translator::translate(const v1::Copy& copy) const {
  copy_command work{.source_offset = copy.source_offset(), .target_offset = copy.target_offset(), .size = copy.size()};
  if (copy.has_box()) {
    const v1::Copy::Box& box = copy.box();
    work.rows = box.rows();
    work.slices = box.slices();
    work.source_pitches = {box.source_row_pitch(), box.source_slice_pitch()};
    work.target_pitches = {box.target_row_pitch(), box.target_slice_pitch()};
    const auto fit = [&](const copy_command::pitches& pitch) {
      return common::are_pitches(work.size, work.rows, pitch.row, pitch.slice);
    };
    if (work.rows == 0 || work.slices == 0 || !fit(work.source_pitches) || !fit(work.target_pitches) ||
        copy.source() == copy.target())
      return fail(invalid, "a copy's box is empty, has pitches that do not suit it, or stays in one buffer");
  }
  const auto span = [&](const copy_command::pitches& pitch) {
    return common::box_span(work.size, work.rows, work.slices, pitch.row, pitch.slice);
  };
  auto source = find_range(copy.source(), copy.source_offset(), span(work.source_pitches), access::reads);
  if (!source) return pass_on(source);
  auto target = find_range(copy.target(), copy.target_offset(), span(work.target_pitches), access::changes);
  if (!target) return pass_on(target);
  const auto [first, second] = std::minmax({copy.source_offset(), copy.target_offset()});
  if (*source == *target && second - first < copy.size()) return fail(invalid, "a copy's ranges overlap");
  work.source = std::move(*source);
  work.target = std::move(*target);
  return work;
}

result<command> translator::translate(const v1::Fill& fill) const {
  if (!common::is_fillable(fill.pattern().size(), fill.offset()) || fill.size() % fill.pattern().size() != 0) {
    return fail(invalid, "a fill's pattern of {} bytes does not suit its range", fill.pattern().size());
  }
  return find_range(fill.buffer(), fill.offset(), fill.size(), access::changes)
      .map([&](std::shared_ptr<device_buffer> buffer) -> command {
        return fill_command{std::move(buffer), fill.offset(), fill.size(), fill.pattern()};
      });
}

result<command> translator::translate(const v1::Transfer& transfer, transfer_command::direction way) const {
  if (m_device->in_place()) return fail(invalid, "a device that runs in place has no transfers");
  const auto buffer = find_range(transfer.buffer(), transfer.offset(), transfer.size(), access::changes);
  if (!buffer) return pass_on(buffer);
  const result<segment_range> host =
      transfer.has_host() ? m_objects->find_range(transfer.host().segment(), transfer.host().offset(), transfer.size())
                          : segment_range{(*buffer)->host.subspan(transfer.offset()), (*buffer)->segment};
  if (!host) return pass_on(host);
  return transfer_command{way, *buffer, transfer.offset(), transfer.size(), host->bytes.data(), host->segment};
}

result<std::shared_ptr<device_buffer>> translator::find_range(std::uint64_t number, std::uint64_t offset,
                                                              std::uint64_t size, access kind) const {
  auto found = m_objects->buffers.find(number);
  if (!found) return found;
  const device_buffer& buffer = **found;
  if (size == 0 || offset > buffer.host.size() || size > buffer.host.size() - offset) {
    return fail(invalid, "{} bytes at {} are not within buffer {}", size, offset, number);
  }
  if (kind == access::changes && buffer.read_only)
    return fail(invalid, "buffer {} is published, and can only be read", number);
  return found;
}

result<std::shared_ptr<const recorded_graph>> translator::record(const v1::RecordGraphRequest& request) const {
  if (request.commands().empty() || std::cmp_greater(request.commands_size(), common::max_graph_commands))
    return fail(invalid, "a recorded graph has from 1 to {} commands", common::max_graph_commands);

  auto graph = std::make_shared<recorded_graph>();
  std::set<std::shared_ptr<device_buffer>> buffers;
  for (const v1::Node& node : request.commands()) {
    if (node.id() != graph->steps.size() + 1) return fail(invalid, "recorded command {} is out of order", node.id());
    if (node.has_upload() || node.has_download() || node.has_replay())
      return fail(invalid, "recorded command {} is not a launch, a copy or a fill", node.id());
    auto work = translate(node);
    if (!work) return pass_on(work);
    for_each_buffer(*work, [&](const std::shared_ptr<device_buffer>& buffer) { buffers.insert(buffer); });

    recorded_graph::step& step = graph->steps.emplace_back(recorded_graph::step{std::move(*work), {}, node.name()});
    for (const std::uint64_t earlier : node.needs()) {
      if (earlier == 0 || earlier >= node.id())
        return fail(invalid, "recorded command {} needs one that is not before it", node.id());
      step.needs.push_back(static_cast<std::uint32_t>(earlier - 1));
    }
  }
  graph->buffers.assign(buffers.begin(), buffers.end());
  return graph;
}

result<std::vector<replay::update>> translator::updates_of(const v1::Replay& request, const recorded_graph& graph) {
  std::vector<replay::update> updates;
  for (const v1::Replay::Update& update : request.updates()) {
    const std::size_t step = std::size_t{update.command()} - 1;
    const auto* launch = step < graph.steps.size() ? std::get_if<launch_command>(&graph.steps[step].work) : nullptr;
    const bool exists = launch != nullptr && update.argument() < launch->arguments.size();
    const auto* recorded = exists ? std::get_if<std::string>(&launch->arguments[update.argument()]) : nullptr;
    if (recorded == nullptr || recorded->size() != update.bytes().size() ||
        (!updates.empty() && step < updates.back().step)) {
      return fail(invalid, "an update of argument {} of recorded command {} is out of order, or fits no value",
                  update.argument(), update.command());
    }
    updates.push_back({step, update.argument(), update.bytes()});
  }
  return updates;
}

}  // namespace clmux::server
