#include "client/icd/commands/copies.hpp"

#include <bit>
#include <thread>

#include "client/core/commands/transfers.hpp"
#include "client/core/graph/graph_reports.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::icd {
namespace {

using detail::brief_copy_size;
using detail::node_request;
using detail::use_kind;

/// Smaller writes wait for the kernel that needs them, and neighbours then travel together.
constexpr std::size_t least_eager_upload = std::size_t{128} << 10;
/// One thread copies more slowly than a bus, so a long copy is cut into pieces. Several threads take them, and each
/// piece crosses the bus while others are being copied.
constexpr std::size_t longest_piece = std::size_t{4} << 20;
constexpr std::size_t most_copying_threads = 8;
/// A CPU's driver copies with one thread, so from this size the program's threads are faster.
constexpr std::size_t least_parallel_copy = std::size_t{16} << 20;
/// Beyond this many rows, a discrete device gathers or scatters them itself, so that they cross the bus at once.
constexpr std::size_t most_rows_moved_singly = 8;

bool is_placed(command& user, const area& end) { return end.data && !end.data->awaits_place(*user.link()); }
bool is_discrete(const command& user) { return !user.owner().target.info.in_place(); }

/// A use of all the bytes from the box's first to its last, gaps included. That is safe only where no other node could
/// be writing the gaps at another place.
detail::use bounding_use(const area& used, const extent& size, use_kind kind) {
  return {used.data, used.bounds(size), kind == use_kind::overwrite && used.has_gaps(size) ? use_kind::modify : kind};
}

/// Storage of the command's own, with no gaps.
area staging_for(const extent& size) {
  const detail::storage::description wanted{.size = size.bytes(), .order = detail::storage::ordering::by_user};
  return area{detail::make_parent_owned<detail::storage>(wanted)}.pitched(size);
}

void add_device_copy(command& into, const area& from, const area& to, const extent& size) {
  const wire::copy shape{.size = size.width,
                         .rows = size.rows,
                         .slices = size.slices,
                         .source_pitches = {from.row_pitch, from.slice_pitch},
                         .target_pitches = {to.row_pitch, to.slice_pitch}};
  into.then(allocated(into.owner(), detail::copy_on_device(into.link(), {from.data, from.bounds(size)},
                                                           {to.data, to.bounds(size)}, shape)));
}

/// False unless it is between a memory object and the program's memory, and one transfer can do it.
bool add_transfer(command& into, const area& from, const area& to, std::size_t size) {
  const bool uploads = to.data != nullptr;
  const area& inside = uploads ? to : from;
  const area& outside = uploads ? from : to;
  if (outside.data || outside.owner || outside.may_be_const || !is_placed(into, inside)) return false;
  std::optional<node_request> node = allocated(
      into.owner(),
      detail::transfer_in_order(into.link(), uploads ? wire::direction::upload : wire::direction::download,
                                {inside.data, {inside.offset, size}}, outside.host + outside.offset, into.blocks()));
  if (!node) return false;
  // The worker cuts a long transfer into pieces, and gives only the last one's times.
  if (size > brief_copy_size && detail::is_being_profiled()) into.then({.kind = node->kind});
  into.then(std::move(*node));
  return true;
}

/// `weight` is the size that decides which thread makes it.
node_request host_copy(command& user, const area& from, const area& to, const extent& size, std::size_t weight) {
  // Once a host node has claimed bytes, every kernel that is given them waits for it. So a writer stages late.
  node_request node{.work = detail::copy_work{[=] { copy_rows(from, to, size); }, weight},
                    .stages_late = to.data || user.is_profiled(),
                    .kind = !from.data ? "a write"
                            : !to.data ? "a read"
                                       : "a copy"};
  if (from.data) add_host_uses(user, node, from, size, use_kind::read);
  if (to.data) add_host_uses(user, node, to, size, use_kind::overwrite);
  return node;
}

void add_long_host_copy(command& into, const area& from, const area& to, std::size_t bytes) {
  static const std::size_t threads =
      std::clamp<std::size_t>(std::thread::hardware_concurrency(), 1, most_copying_threads);
  const std::size_t copy_piece = std::clamp(std::bit_floor(bytes / (2 * threads)), brief_copy_size, longest_piece);
  into.then({.kind = "a copy"});
  std::vector latest(threads, into.latest());
  node_request join{.kind = "a copy"};
  for (std::size_t done = 0; done < bytes; done += copy_piece) {
    const extent size{std::min(copy_piece, bytes - done)};
    detail::node_ref& previous = latest[done / copy_piece % threads];
    node_request piece = host_copy(into, from.at({done}), to.at({done}), size, bytes);
    piece.dependencies.add(std::exchange(previous, piece.state), true);
    into.add(std::move(piece));
    if (to.data) add_upload(into, to.data, {to.offset + done, size.width});
    join.dependencies.add(into.latest(), true);
  }
  into.add(std::move(join));
}

void add_host_copy(command& into, const area& from, const area& to, const extent& size) {
  if (size.width == size.bytes() && size.width > brief_copy_size) return add_long_host_copy(into, from, to, size.width);
  into.then(host_copy(into, from, to, size, size.bytes()));
  const bool is_eager = !to.has_gaps(size) && (size.bytes() >= least_eager_upload || into.is_profiled());
  if (to.data && (is_eager || to.data->lives_on_device())) add_upload(into, to.data, to.bounds(size));
}

}  // namespace

void add_copy(command& into, const area& from, const area& to, extent size) {
  if (!from.has_gaps(size) && !to.has_gaps(size)) size = {size.bytes()};
  require(!overlap(from, to, size), CL_MEM_COPY_OVERLAP);
  const v1::CommandKind kind = !from.data == !to.data ? v1::COMMAND_KIND_COPY
                               : to.data              ? v1::COMMAND_KIND_WRITE
                                                      : v1::COMMAND_KIND_READ;
  into.count_as(kind, size.bytes());
  const bool is_one_run = size.width == size.bytes();
  if (is_one_run && add_transfer(into, from, to, size.width)) return;
  const bool is_between_objects =
      is_placed(into, from) && is_placed(into, to) && !are_both_on_host(*from.data, *to.data);
  if (is_between_objects && is_one_run && !is_discrete(into) && size.width >= least_parallel_copy)
    return add_long_host_copy(into, from, to, size.width);
  if (is_between_objects && (is_one_run || (is_discrete(into) && from.data != to.data)))
    return add_device_copy(into, from, to, size);

  const auto is_scattered = [&](const area& end) {
    return is_discrete(into) && size.rows * size.slices > most_rows_moved_singly && end.has_gaps(size) &&
           is_placed(into, end) && !end.data->is_used_in_place();
  };
  if (!is_scattered(from) && !is_scattered(to)) return add_host_copy(into, from, to, size);
  const area staging = staging_for(size);
  is_scattered(from) ? add_device_copy(into, from, staging, size) : add_host_copy(into, from, staging, size);
  is_scattered(to) ? add_device_copy(into, staging, to, size) : add_host_copy(into, staging, to, size);
}

void add_fill(command& into, const area& to, const extent& size, const std::string& pattern) {
  into.count_as(v1::COMMAND_KIND_FILL, size.bytes());
  if (to.has_gaps(size)) {
    const auto row = std::make_shared<std::vector<std::byte>>(size.width);
    detail::repeat(pattern, *row);
    // With pitches of 0, every row of the copy reads this one row.
    return add_copy(into, {.host = row->data(), .owner = row}, to, size);
  }
  const detail::byte_range range = to.bounds(size);
  if (is_placed(into, to) && common::is_fillable(pattern.size(), range.offset))
    return into.then(allocated(into.owner(), detail::fill_on_device(into.link(), {to.data, range}, pattern)));
  const std::span bytes{allocated(into.owner(), to.data->host_data()) + range.offset, range.size};
  into.then({.work = detail::copy_work{[=] { detail::repeat(pattern, bytes); }, range.size},
             .uses = {{to.data, range, use_kind::overwrite}},
             .stages_late = true,
             .kind = "a fill"});
  if (to.data->lives_on_device()) add_upload(into, to.data, range);
}

void add_upload(command& into, const std::shared_ptr<detail::storage>& data, detail::byte_range range) {
  if (is_discrete(into) && !data->is_used_in_place() && is_placed(into, {data}))
    into.then(allocated(into.owner(), detail::bring_to_device(into.link(), {data, range})));
}

void add_host_uses(const command& user, node_request& node, const area& used, const extent& size, use_kind kind) {
  // A download of the gaps could land on what another command has written there.
  if (!is_discrete(user) || !used.has_gaps(size)) return node.uses.push_back(bounding_use(used, size, kind));
  for (std::size_t index = 0; index < size.rows * size.slices; ++index)
    node.uses.push_back({used.data, {used.row(size, index), size.width}, kind});
}

}  // namespace clmux::icd
