#include "client/icd/commands/copies.hpp"

#include <bit>
#include <thread>

#include "common/protocol/constants.hpp"

namespace clmux::icd {
namespace {

using detail::node_request;
using detail::use_kind;

/// Up to this, handing a copy to another thread would take longer than making it.
constexpr std::size_t brief_copy = std::size_t{1} << 20;
/// Smaller writes wait for the kernel that needs them, and neighbours then travel together.
constexpr std::size_t least_eager_upload = std::size_t{128} << 10;
/// One thread copies more slowly than a bus, so a long copy is cut into pieces. Several threads take them, and each
/// piece crosses the bus while others are being copied.
constexpr std::size_t longest_piece = std::size_t{4} << 20;
constexpr std::size_t most_copying_threads = 8;
/// Beyond this many rows, a discrete device gathers or scatters them itself, so that they cross the bus at once.
constexpr std::size_t most_rows_moved_singly = 8;

bool is_placed(command& user, const area& end) { return end.data && !end.data->awaits_place(*user.link()); }
bool is_discrete(const command& user) { return !user.owner().target.info.in_place(); }

/// Claims the gaps too. That is safe only at a place that no other could be writing them for.
detail::use bounding_use(const area& used, const extent& size, use_kind kind) {
  return {used.data, used.bounds(size), kind == use_kind::overwrite && used.has_gaps(size) ? use_kind::modify : kind};
}

/// Storage of the command's own, with no gaps.
area staging_for(const extent& size) {
  const detail::storage::description wanted{.size = size.bytes(), .order = detail::storage::ordering::by_user};
  return area{detail::make_parent_owned<detail::storage>(wanted)}.pitched(size);
}

void add_device_copy(command& into, const area& from, const area& to, const extent& size) {
  detail::device_work work{into.link()};
  v1::Copy& copy = *work.command.mutable_copy();
  copy.set_source(bind_storage(into.owner(), into.link(), *from.data));
  copy.set_source_offset(from.offset);
  copy.set_target(bind_storage(into.owner(), into.link(), *to.data));
  copy.set_target_offset(to.offset);
  copy.set_size(size.width);
  if (size.width != size.bytes()) {
    v1::Copy::Box& box = *copy.mutable_box();
    box.set_rows(size.rows);
    box.set_slices(size.slices);
    box.set_source_row_pitch(from.row_pitch);
    box.set_source_slice_pitch(from.slice_pitch);
    box.set_target_row_pitch(to.row_pitch);
    box.set_target_slice_pitch(to.slice_pitch);
  }
  into.then({.work = std::move(work),
             .uses = {bounding_use(from, size, use_kind::read), bounding_use(to, size, use_kind::overwrite)},
             .kind = "a copy"});
}

/// Programs map a buffer to get memory that transfers reach at full speed. That lies in a segment, so the worker can
/// move the bytes with no copy here. False if these are not such a pair.
bool add_direct_transfer(command& into, const area& from, const area& to, std::size_t size) {
  const bool uploads = to.data != nullptr;
  const area& inside = uploads ? to : from;
  const area& outside = uploads ? from : to;
  if (outside.data || !is_discrete(into) || !is_placed(into, inside)) return false;
  const std::optional<detail::shared_bytes> shared =
      detail::find_shared(into.link(), {outside.host + outside.offset, size});
  if (!shared) return false;
  detail::device_work work{.through = into.link(), .segment = shared->segment};
  v1::Transfer& transfer = *(uploads ? work.command.mutable_upload() : work.command.mutable_download());
  transfer.set_buffer(bind_storage(into.owner(), into.link(), *inside.data));
  transfer.set_offset(inside.offset);
  transfer.set_size(size);
  *transfer.mutable_host() = shared->place;
  into.then({.work = std::move(work),
             .uses = {{inside.data, {inside.offset, size}, uploads ? use_kind::overwrite : use_kind::read}},
             .kind = uploads ? "an upload" : "a download"});
  return true;
}

/// Once a host node has claimed bytes, every kernel that is given them waits for it. So a writer stages late.
node_request host_node(bool is_brief, bool stages_late, const char* kind, std::function<void()> task) {
  node_request node{.stages_late = stages_late, .kind = kind};
  if (is_brief) {
    node.work = detail::brief_work{std::move(task)};
  } else {
    node.work = detail::host_work{std::move(task)};
  }
  return node;
}

node_request host_copy(command& user, const area& from, const area& to, const extent& size, bool is_brief) {
  const char* kind = !from.data ? "a write" : !to.data ? "a read" : "a copy";
  node_request node = host_node(is_brief, to.data || user.is_profiled(), kind, [=] { copy_rows(from, to, size); });
  if (from.data) add_host_uses(user, node, from, size, use_kind::read);
  if (to.data) add_host_uses(user, node, to, size, use_kind::overwrite);
  return node;
}

/// A node with no command that reads the bytes on the device, and so brings them there.
node_request arrival(command& user, const std::shared_ptr<detail::storage>& data, detail::byte_range range) {
  bind_storage(user.owner(), user.link(), *data);
  return {.work = detail::device_work{user.link()}, .uses = {{data, range, use_kind::read}}, .kind = "an upload"};
}

void add_long_host_copy(command& into, const area& from, const area& to, std::size_t bytes) {
  static const std::size_t threads =
      std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, most_copying_threads);
  const std::size_t copy_piece = std::clamp(std::bit_floor(bytes / (2 * threads)), brief_copy, longest_piece);
  const bool uploads = is_discrete(into) && is_placed(into, to);
  std::vector latest(threads, into.then({.kind = "a copy"}));
  node_request join{.kind = "a copy"};
  for (std::size_t done = 0; done < bytes; done += copy_piece) {
    const extent size{std::min(copy_piece, bytes - done)};
    detail::node_ref& previous = latest[done / copy_piece % threads];
    node_request piece = host_copy(into, from.at({done}), to.at({done}), size, false);
    piece.dependencies.add(previous, true);
    previous = into.add(std::move(piece));
    join.dependencies.add(uploads ? into.then(arrival(into, to.data, {to.offset + done, size.width})) : previous, true);
  }
  into.add(std::move(join));
}

void add_host_copy(command& into, const area& from, const area& to, const extent& size) {
  if (size.width == size.bytes() && size.width > brief_copy) return add_long_host_copy(into, from, to, size.width);
  into.then(host_copy(into, from, to, size, size.bytes() <= brief_copy));
  if (to.data && !to.has_gaps(size) && (size.bytes() >= least_eager_upload || into.is_profiled()))
    add_upload(into, to.data, to.bounds(size));
}

}  // namespace

void add_copy(command& into, const area& from, const area& to, extent size) {
  if (!from.has_gaps(size) && !to.has_gaps(size)) size = {size.bytes()};
  require(!overlap(from, to, size), CL_MEM_COPY_OVERLAP);
  const bool is_one_run = size.width == size.bytes();
  if (is_one_run && add_direct_transfer(into, from, to, size.width)) return;
  const bool is_between_objects = is_placed(into, from) && is_placed(into, to);
  if (is_between_objects && (is_one_run || (is_discrete(into) && from.data != to.data)))
    return add_device_copy(into, from, to, size);

  const auto is_scattered = [&](const area& end) {
    return is_discrete(into) && size.rows * size.slices > most_rows_moved_singly && end.has_gaps(size) &&
           is_placed(into, end);
  };
  if (!is_scattered(from) && !is_scattered(to)) return add_host_copy(into, from, to, size);
  const area staging = staging_for(size);
  is_scattered(from) ? add_device_copy(into, from, staging, size) : add_host_copy(into, from, staging, size);
  is_scattered(to) ? add_device_copy(into, staging, to, size) : add_host_copy(into, staging, to, size);
}

void add_fill(command& into, const area& to, const extent& size, const std::string& pattern) {
  if (to.has_gaps(size)) {
    const auto row = std::make_shared<std::vector<std::byte>>(size.width);
    detail::repeat(pattern, *row);
    // With no pitches, every row is that one.
    return add_copy(into, {.host = row->data(), .owner = row}, to, size);
  }
  const detail::byte_range range = to.bounds(size);
  node_request node{.kind = "a fill"};
  if (is_placed(into, to) && common::is_fillable(pattern.size(), range.offset)) {
    v1::Fill& fill = *node.work.emplace<detail::device_work>(detail::device_work{into.link()}).command.mutable_fill();
    fill.set_buffer(bind_storage(into.owner(), into.link(), *to.data));
    fill.set_offset(range.offset);
    fill.set_size(range.size);
    fill.set_pattern(pattern);
  } else {
    const std::span bytes{host_data_of(into.owner(), *to.data) + range.offset, range.size};
    node = host_node(range.size <= brief_copy, true, node.kind, [=] { detail::repeat(pattern, bytes); });
  }
  node.uses.push_back({to.data, range, use_kind::overwrite});
  into.then(std::move(node));
}

void add_upload(command& into, const std::shared_ptr<detail::storage>& data, detail::byte_range range) {
  if (is_discrete(into) && is_placed(into, {data})) into.then(arrival(into, data, range));
}

void add_host_uses(const command& user, node_request& node, const area& used, const extent& size, use_kind kind) {
  host_data_of(user.owner(), *used.data);
  // A download of the gaps could land on what another command has written there.
  if (!is_discrete(user) || !used.has_gaps(size)) return node.uses.push_back(bounding_use(used, size, kind));
  for (std::size_t index = 0; index < size.rows * size.slices; ++index)
    node.uses.push_back({used.data, {used.row(size, index), size.width}, kind});
}

std::byte* host_data_of(const context& owner, detail::storage& data) {
  return owner.value_or_refuse(data.host_data(), CL_MEM_OBJECT_ALLOCATION_FAILURE);
}

std::uint64_t bind_storage(const context& owner, const std::shared_ptr<detail::link>& through, detail::storage& data,
                           const v1::ParameterRef* first_use) {
  auto bound = data.bind(through, {}, first_use);
  const bool is_lost = !bound && bound.error().code == common::error_code::device_lost;
  return common::raw(
      owner.value_or_refuse(std::move(bound), is_lost ? CL_OUT_OF_RESOURCES : CL_MEM_OBJECT_ALLOCATION_FAILURE));
}

}  // namespace clmux::icd
