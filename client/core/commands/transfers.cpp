#include "client/core/commands/transfers.hpp"

#include "client/core/commands/binding.hpp"

namespace clmux::detail {
namespace {

using common::buffer_id;
using common::result;

result<buffer_id> bind_bytes(const std::shared_ptr<link>& through, const device_bytes& bytes) {
  return bind_buffer(through, *bytes.data, bytes.wanted);
}

node_request node_using(device_work work, device_bytes bytes, use_kind use, const char* kind) {
  node_request node{.work = std::move(work), .kind = kind};
  node.uses.push_back({std::move(bytes.data), bytes.range, use});
  return node;
}

/// Where the worker finds the bytes of a transfer.
struct host_side {
  common::segment_id segment{};
  std::size_t offset = 0;
};

/// Programs map a buffer to get memory that transfers reach at full speed. That lies in a segment, so the worker can
/// move the bytes with no copy here.
std::optional<host_side> use_segment(device_work& work, std::shared_ptr<host_segment> segment, std::byte* outside) {
  const result<common::segment_id> id = segment->id_on(work.through);
  if (!id) return std::nullopt;
  const host_side side{*id, static_cast<std::size_t>(outside - segment->bytes().data())};
  work.keeps = std::move(segment);
  work.host = outside;
  return side;
}

std::optional<host_side> use_staging(device_work& work, std::size_t size) {
  std::optional<staging_ring::space> space = work.through->staging.take(work.through, size);
  if (!space) return std::nullopt;
  work.staging = std::move(space->held);
  work.host = space->data;
  return host_side{space->segment, work.staging->offset};
}

}  // namespace

result<node_request> copy_on_device(const std::shared_ptr<link>& through, device_bytes from, device_bytes to,
                                    wire::copy shape) {
  const result<buffer_id> source = bind_bytes(through, from);
  const result<buffer_id> target = source ? bind_bytes(through, to) : source;
  if (!target) return common::pass_on(target);
  shape.source = *source;
  shape.source_offset = from.range.offset;
  shape.target = *target;
  shape.target_offset = to.range.offset;
  node_request node = node_using({through, shape}, std::move(from), use_kind::read, "a copy");
  // The gaps of a box keep their contents.
  const bool has_gaps = to.range.size != shape.size * shape.rows * shape.slices;
  node.uses.push_back({std::move(to.data), to.range, has_gaps ? use_kind::modify : use_kind::overwrite});
  return node;
}

result<node_request> fill_on_device(const std::shared_ptr<link>& through, device_bytes to, std::string pattern) {
  return bind_bytes(through, to).map([&](buffer_id id) {
    device_work work{through, wire::fill{id, to.range.offset, to.range.size, std::move(pattern)}};
    return node_using(std::move(work), std::move(to), use_kind::overwrite, "a fill");
  });
}

result<node_request> bring_to_device(const std::shared_ptr<link>& through, device_bytes needed) {
  return bind_bytes(through, needed).map([&](buffer_id /*id*/) {
    const use_kind use = needed.data->lives_on_device() ? use_kind::modify : use_kind::read;
    return node_using({through}, std::move(needed), use, "an upload");
  });
}

result<std::optional<node_request>> transfer_in_order(const std::shared_ptr<link>& through, wire::direction way,
                                                      device_bytes inside, std::byte* outside, bool blocks) {
  // CUDA would copy from host to host in the call, once all earlier commands had ended.
  if (inside.data->is_used_in_place()) return std::nullopt;
  const v1::Device& device = through->device();
  const bool uploads = way == wire::direction::upload;
  const std::span ordinary{outside, inside.range.size};
  // A transfer in the device's order lets later commands go on without the host. A caller that blocks has no later
  // commands, and a board runs one command at a time. Memory that no kernel has used is better left on the host.
  const bool suits_chain = ordinary.size() <= small_copy_size && !(blocks && (uploads || device.in_place())) &&
                           device.type() != v1::DEVICE_TYPE_ACCELERATOR &&
                           inside.data->known_id(through->serial) != buffer_id{};
  if (device.in_place() &&
      (!suits_chain || overlap(ordinary, {inside.data->known_host_data() + inside.range.offset, ordinary.size()})))
    return std::nullopt;

  device_work work{.through = through};
  std::shared_ptr<host_segment> segment = find_segment(ordinary);
  if (device.in_place() || !segment) work.ordinary = ordinary;
  const std::optional<host_side> side = segment       ? use_segment(work, std::move(segment), outside)
                                        : suits_chain ? use_staging(work, ordinary.size())
                                                      : std::nullopt;
  if (!side) return std::nullopt;
  const result<buffer_id> id = bind_bytes(through, inside);
  if (!id) return common::pass_on(id);
  work.command = wire::transfer{way, *id, inside.range.offset, inside.range.size, side->segment, side->offset};
  return node_using(std::move(work), std::move(inside), uploads ? use_kind::overwrite : use_kind::read,
                    uploads ? "a write" : "a read");
}

}  // namespace clmux::detail
