// Copies and fills. The device does those that are one run of bytes in its own memory. The host does the rest on the
// segments, and the graph moves whatever that leaves stale.

#include <algorithm>
#include <cstring>
#include <numeric>

#include "client/api/command_group.hpp"
#include "client/core/commands/transfers.hpp"
#include "common/protocol/constants.hpp"

namespace clmux {
namespace detail {
namespace {

/// Drops what lies past the first `size` bytes.
void shorten(region& end, std::size_t size) {
  for (byte_range& run : end.runs) {
    run.size = std::min(run.size, size);
    size -= run.size;
  }
  std::erase_if(end.runs, [](const byte_range& run) { return run.size == 0; });
}

bool overlap(const region& first, const region& second) {
  if (first.data != second.data) return false;
  auto other = second.runs.begin();
  for (const byte_range& run : first.runs) {
    while (other != second.runs.end() && std::less_equal{}(second.host + other->end(), first.host + run.offset))
      ++other;
    if (other != second.runs.end() && std::less{}(second.host + other->offset, first.host + run.end())) return true;
  }
  return false;
}

/// They have the same size, and may be cut into runs differently.
void copy_on_host(const region& from, const region& to) {
  auto source = from.runs.begin();
  std::size_t taken = 0;
  for (const byte_range& target : to.runs) {
    for (std::size_t done = 0; done < target.size;) {
      const std::size_t size = std::min(target.size - done, source->size - taken);
      std::memcpy(to.host + target.offset + done, from.host + source->offset + taken, size);
      done += size;
      taken += size;
      if (taken < source->size) continue;
      ++source;
      taken = 0;
    }
  }
}

void fill_on_host(const region& to, const std::string& pattern) {
  for (const byte_range& run : to.runs) repeat(pattern, {to.host + run.offset, run.size});
}

/// For one that `suits_device`.
device_bytes on_device(const region& end) { return {end.data, end.runs[0], end.wanted}; }

}  // namespace

std::size_t region::size() const {
  return std::transform_reduce(runs.begin(), runs.end(), std::size_t{0}, std::plus{},
                               [](const byte_range& run) { return run.size; });
}

region command_group::region_of(const accessor_base& accessor) {
  require(impl_of(accessor));
  const accessor_impl& access = *impl_of(accessor);
  if (!access.data) return {};
  region end{access.data->bytes, access.host - access.cover.offset, runs_of(access.part),
             placement_in(access.properties), true};
  for (byte_range& run : end.runs) run.offset += access.cover.offset;
  return end;
}

region command_group::region_of(const void* pointer, std::size_t size) const {
  if (size == 0) return {};
  if (pointer == nullptr)
    raise(errc::invalid, "a copy or fill of {} bytes was given a null pointer: did an allocation fail?", size);
  auto* host = static_cast<std::byte*>(const_cast<void*>(pointer));
  const std::optional<usm_pointer> found = find_usm(pointer);
  if (!found) return {.host = host, .runs = {{0, size}}};
  if (size > found->allocation->size() - found->offset) {
    raise(errc::invalid, "{} bytes from offset {} pass the end of a USM allocation of {}: shorten the copy or fill",
          size, found->offset, found->allocation->size());
  }
  return {found->allocation, host - found->offset, {{found->offset, size}}, {}, found->traits.owner == m_target};
}

void command_group::set_copy(region from, region to, std::shared_ptr<const void> owner) {
  const std::size_t size = from.size();
  if (to.size() < size)
    raise(errc::invalid, "a copy of {} bytes has a destination of only {}: give the source a smaller range", size,
          to.size());
  shorten(from, size);
  shorten(to, size);
  if (overlap(from, to)) raise(errc::invalid, "a copy's source and destination overlap: copy through other memory");
  set_action(copy_action{std::move(from), std::move(to), std::move(owner)});
}

void command_group::set_fill(region to, std::string pattern) {
  shorten(to, to.size());
  set_action(fill_action{std::move(to), std::move(pattern)});
}

void command_group::finish_copy(copy_action& copy, bool profiled) {
  m_request.kind = "a copy";
  if (copy.from.runs.empty()) return;
  if (suits_device(copy.from) && suits_device(copy.to) && !are_both_on_host(*copy.from.data, *copy.to.data)) {
    return become(value_or_throw(
        copy_on_device(m_link, on_device(copy.from), on_device(copy.to), {.size = copy.from.runs[0].size})));
  }
  if (try_transfer(copy)) return;
  add_uses(copy.from, use_kind::read);
  add_uses(copy.to, use_kind::overwrite);
  write_on_host(copy.to, profiled, [copy] { copy_on_host(copy.from, copy.to); });
}

bool command_group::try_transfer(const copy_action& copy) {
  const bool uploads = !copy.from.data;
  const region& inside = uploads ? copy.to : copy.from;
  const region& outside = uploads ? copy.from : copy.to;
  // Only the pool may drop an owner, whose destructor is the user's code.
  if (m_is_recorded || copy.owner || outside.data || outside.runs.size() != 1 || !suits_device(inside) ||
      inside.data->is_published())
    return false;
  std::optional<node_request> made =
      value_or_throw(transfer_in_order(m_link, uploads ? wire::direction::upload : wire::direction::download,
                                       on_device(inside), outside.host + outside.runs[0].offset, false));
  if (!made) return false;
  become(std::move(*made));
  return true;
}

void command_group::finish_fill(fill_action& fill, bool profiled) {
  m_request.kind = "a fill";
  if (fill.to.runs.empty()) return;
  if (suits_device(fill.to) && common::is_fillable(fill.pattern.size(), fill.to.runs[0].offset))
    return become(value_or_throw(fill_on_device(m_link, on_device(fill.to), std::move(fill.pattern))));
  add_uses(fill.to, use_kind::overwrite);
  write_on_host(fill.to, profiled, [fill] { fill_on_host(fill.to, fill.pattern); });
}

void command_group::become(node_request made) {
  m_request.work = std::move(made.work);
  m_request.uses = std::move(made.uses);
}

void command_group::write_on_host(const region& to, bool profiled, std::function<void()> task) {
  m_request.work = host_work{std::move(task)};
  // Once it has claimed part of a USM allocation, every kernel that is given the allocation waits for it.
  m_request.stages_late = profiled || (to.data && to.data->order() == storage::ordering::by_user);
  std::shared_ptr<link> home =
      !device().in_place() && suits_device(to) && !to.data->is_used_in_place() ? m_link : nullptr;
  if (!home && to.data && to.data->lives_on_device()) home = to.data->latest_link();
  if (!home) return;
  m_sequel = value_or_throw(bring_to_device(home, on_device(to)));
  m_sequel->name = m_request.name;
  m_sequel->kind = m_request.kind;
  m_request.reports_failure = false;
}

bool command_group::suits_device(const region& end) const {
  return end.is_on_device && end.runs.size() == 1 && (end.wanted.location || !end.data->awaits_place(*m_link));
}

void command_group::add_uses(const region& end, use_kind kind) {
  if (!end.data) return;
  for (const byte_range& run : end.runs) m_request.uses.push_back({end.data, run, kind});
}

}  // namespace detail

void handler::copy_out(const detail::accessor_base& from, void* to, std::shared_ptr<const void> owner) {
  detail::region source = m_group->region_of(from);
  detail::region target = m_group->region_of(to, source.size());
  m_group->set_copy(std::move(source), std::move(target), std::move(owner));
}

void handler::copy_in(const void* from, const detail::accessor_base& to, std::shared_ptr<const void> owner) {
  detail::region target = m_group->region_of(to);
  detail::region source = m_group->region_of(from, target.size());
  m_group->set_copy(std::move(source), std::move(target), std::move(owner));
}

void handler::copy_between(const detail::accessor_base& from, const detail::accessor_base& to) {
  m_group->set_copy(m_group->region_of(from), m_group->region_of(to));
}

void handler::memcpy(void* to, const void* from, std::size_t bytes) {
  m_group->set_copy(m_group->region_of(from, bytes), m_group->region_of(to, bytes));
}

void handler::fill_accessor(const detail::accessor_base& to, const void* pattern, std::size_t size) {
  m_group->set_fill(m_group->region_of(to), {static_cast<const char*>(pattern), size});
}

void handler::fill_pointer(void* to, const void* pattern, std::size_t size, std::size_t count) {
  m_group->set_fill(m_group->region_of(to, detail::byte_count(size, {1, 1, count})),
                    {static_cast<const char*>(pattern), size});
}

void handler::update_origin(const detail::accessor_base& from) {
  detail::region source = m_group->region_of(from);
  std::byte* origin = source.data ? impl_of(from)->data->origin : nullptr;
  if (origin == nullptr) return m_group->set_copy({}, {});
  detail::region target{.host = origin, .runs = source.runs};
  m_group->set_copy(std::move(source), std::move(target), impl_of(from)->data->origin_owner.lock());
}

}  // namespace clmux
