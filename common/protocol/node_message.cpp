#include "common/protocol/node_message.hpp"

#include <algorithm>

namespace clmux::wire {
namespace {

using common::buffer_id;
using common::fail;
using common::result;

constexpr auto invalid = common::error_code::invalid;

void add_argument(const v1::Argument& message, launch& into) {
  const std::size_t index = into.arguments.size();
  into.arguments.emplace_back();
  const argument pointer{.kind = message.has_image() ? argument_kind::image : argument_kind::buffer,
                         .buffer = buffer_id{message.buffer()},
                         .offset = message.offset(),
                         .size = message.size()};
  if (message.has_bytes()) {
    into.set_value(index, message.bytes());
  } else if (message.has_local_size()) {
    into.set(index, {.kind = argument_kind::local, .size = message.local_size()});
  } else if (message.has_sampler()) {
    into.set(index, {argument_kind::sampler}, message.sampler().SerializeAsString());
  } else if (message.has_image()) {
    into.set(index, pointer, message.image().SerializeAsString());
  } else if (message.has_buffer()) {
    into.set(index, pointer);
  }
}

result<command> convert(const v1::Launch& message) {
  if (std::cmp_greater(std::max({message.global_size_size(), message.local_size_size(), message.global_offset_size()}),
                       sizes::static_capacity))
    return fail(common::error_code::nd_range, "a launch's ranges have more than 3 dimensions");
  launch made{common::program_id{message.program()}, message.kernel()};
  made.global.assign(message.global_size().begin(), message.global_size().end());
  made.local.assign(message.local_size().begin(), message.local_size().end());
  made.offset.assign(message.global_offset().begin(), message.global_offset().end());
  for (const v1::Argument& each : message.arguments()) add_argument(each, made);
  return made;
}

result<command> convert(const v1::Copy& message) {
  copy made{buffer_id{message.source()}, message.source_offset(), buffer_id{message.target()}, message.target_offset(),
            message.size()};
  if (message.has_box()) {
    const v1::Copy::Box& box = message.box();
    made.rows = box.rows();
    made.slices = box.slices();
    made.source_pitches = {box.source_row_pitch(), box.source_slice_pitch()};
    made.target_pitches = {box.target_row_pitch(), box.target_slice_pitch()};
  }
  return made;
}

result<command> convert(const v1::Transfer& message, direction way) {
  if (message.has_host() && message.host().segment() == 0) return fail(invalid, "the session has no segment 0");
  return transfer{way,
                  buffer_id{message.buffer()},
                  message.offset(),
                  message.size(),
                  common::segment_id{message.host().segment()},
                  message.host().offset()};
}

result<command> convert(const v1::Replay& message) {
  replay made{common::graph_id{message.graph()}};
  for (const v1::Replay::Update& each : message.updates())
    made.updates.push_back({each.command(), each.argument(), each.bytes()});
  return made;
}

result<command> command_of(const v1::Node& message) {
  const v1::Fill& filled = message.fill();
  switch (message.command_case()) {
    case v1::Node::kLaunch: return convert(message.launch());
    case v1::Node::kCopy: return convert(message.copy());
    case v1::Node::kFill: return fill{buffer_id{filled.buffer()}, filled.offset(), filled.size(), filled.pattern()};
    case v1::Node::kUpload: return convert(message.upload(), direction::upload);
    case v1::Node::kDownload: return convert(message.download(), direction::download);
    case v1::Node::kReplay: return convert(message.replay());
    default: break;
  }
  if (!message.GetReflection()->GetUnknownFields(message).empty())
    return fail(invalid, "node {} has a command that this daemon does not know", message.id());
  return command{};
}

}  // namespace

result<> from_message(const v1::Node& message, node& into) {
  into.id = common::node_id{message.id()};
  into.profiled = message.profiled();
  into.leased = message.leased();
  into.doomed = message.doomed();
  into.awaited = false;
  into.most_priority = priority::high;
  into.after.clear();
  for (const std::uint64_t from : message.after()) into.after.push_back(common::node_id{from});
  into.needs.clear();
  for (const std::uint64_t from : message.needs()) into.needs.push_back(common::node_id{from});
  into.traced_after.assign(message.traced_after().begin(), message.traced_after().end());
  into.name = message.name();
  return command_of(message).map([&](command work) { into.work = std::move(work); });
}

}  // namespace clmux::wire
