#include "client/core/memory/storage.hpp"

#include <algorithm>
#include <cstring>

#include "client/core/graph/link.hpp"
#include "common/protocol/allocation_check.hpp"
#include "common/protocol/locations.hpp"

namespace clmux::detail {

using common::error_code;
using common::fail;
using common::pass_on;
using common::result;

storage::storage(const description& wanted)
    : m_description{wanted},
      m_history{std::max<std::size_t>(wanted.size, 1)},
      m_residency{wanted.size, wanted.contents != nullptr, wanted.order == ordering::by_use} {
  if (wanted.published) m_host_data = wanted.published->memory.bytes().data();
}

storage::~storage() {
  if (m_bindings.size() == 1 && can_be_spare_on(*m_bindings.front().through)) {
    const binding& bound = m_bindings.front();
    if (bound.through->mutex.run_locked([&] { return bound.through->spares.put(bound.id, m_block); })) return;
  }
  // No command of the worker's uses the range any more, so it can be reused before this arrives.
  for (const binding& bound : m_bindings) {
    v1::Entry entry;
    entry.set_release_buffer(common::raw(bound.id));
    bound.through->send(entry);
  }
}

result<std::byte*> storage::host_data() {
  if (std::byte* data = m_host_data.load(); data != nullptr || size() == 0) return data;
  const std::lock_guard lock{m_block_mutex};
  if (m_block) return m_block->data();
  return host_block::allocate(capacity(), m_description.alignment, m_description.address)
      .and_then([this](std::unique_ptr<host_block> block) { return adopt(std::move(block)); })
      .map([this] { return m_block->data(); });
}

result<> storage::adopt(std::unique_ptr<host_block> block) {
  if (m_description.contents != nullptr) {
    if (auto reserved = block->reserve({0, size()}); !reserved) return reserved;
    std::memcpy(block->data(), m_description.contents, size());
  }
  m_block = std::move(block);
  m_host_data.store(m_block->data());
  return {};
}

result<> storage::reserve(byte_range range) {
  if (is_published() || size() == 0) return {};
  return host_data().and_then([&](std::byte* /*data*/) { return m_block->reserve(range); });
}

/// A board's memories are small and their sizes are promised, so there nothing is rounded up or kept.
bool storage::can_be_spare_on(const link& through) const {
  const v1::Device& device = through.device();
  return size() != 0 && !is_published() && !m_description.holds_image && !device.has_locations() &&
         device.type() != v1::DEVICE_TYPE_ACCELERATOR && capacity() <= device.max_allocation_size();
}

void storage::use_spare(const std::shared_ptr<link>& through) {
  if (has_host_data()) return;
  const std::lock_guard lock{m_bind_mutex};
  take_spare(through);
}

void storage::take_spare(const std::shared_ptr<link>& through) {
  const std::lock_guard lock{m_block_mutex};
  if (m_block || !can_be_spare_on(*through)) return;
  std::optional<spare_buffers::buffer> spare = through->mutex.run_locked(
      [&] { return through->spares.take(size(), capacity(), m_description.alignment, m_description.address.kind); });
  if (!spare) return;
  const bool has_pages = !through->device().in_place() || spare->block->reserve({0, size()});
  if (has_pages && adopt(std::move(spare->block))) return add_binding({through, spare->id});
  v1::Entry entry;
  entry.set_release_buffer(common::raw(spare->id));
  through->send(entry);
}

result<> storage::check_size(const v1::Device& device) const { return common::check_allocation(device, size()); }

result<> storage::place_on(const link& through, const placement& wanted) {
  const std::lock_guard lock{m_bind_mutex};
  return merged(through, wanted).map([&](const placement& where) { m_description.wanted = where; });
}

std::optional<std::uint64_t> storage::location() {
  const std::lock_guard lock{m_bind_mutex};
  const auto placed = std::ranges::find_if(m_bindings, [](const binding& bound) { return bound.location.has_value(); });
  return placed != m_bindings.end() ? std::optional<std::uint64_t>{placed->location} : m_description.wanted.location;
}

std::shared_ptr<link> storage::latest_link() {
  const std::lock_guard lock{m_bind_mutex};
  return m_bindings.empty() || m_bindings.front().through->has_ended ? nullptr : m_bindings.front().through;
}

bool storage::awaits_place(const link& through) {
  if (!through.device().has_locations()) return false;
  const std::lock_guard lock{m_bind_mutex};
  return !m_description.wanted.location && binding_on(through) == nullptr;
}

result<common::buffer_id> storage::bind(const std::shared_ptr<link>& through, const placement& wanted,
                                        const v1::ParameterRef* first_use) {
  if (const common::buffer_id id = known_id(through->serial); id != common::buffer_id{} && wanted.is_open()) return id;
  const std::lock_guard lock{m_bind_mutex};
  const result<placement> where = merged(*through, wanted);
  if (!where) return pass_on(where);
  if (!has_host_data()) take_spare(through);
  if (const binding* bound = binding_on(*through)) return bound->id;

  return create_buffer(through, *where, first_use).map([&](const binding& made) {
    m_description.wanted = *where;
    add_binding(made);
    return made.id;
  });
}

void storage::add_binding(const binding& made) {
  made.through->mutex.run_locked([&] {
    std::erase_if(m_bindings, [&](const binding& old) {
      return old.through->has_ended &&
             !(old.through->has_saved(old.id) && m_residency.depends_on(old.through->memory, size()));
    });
    m_bindings.insert(m_bindings.begin(), made);
  });
  m_first_id.set(made.through->serial, made.id);
}

const storage::binding* storage::binding_at(place device) const {
  const auto found = std::ranges::find(m_bindings, device, [](const binding& bound) { return bound.through->memory; });
  return found != m_bindings.end() && (!found->through->has_ended || found->through->has_saved(found->id)) ? &*found
                                                                                                           : nullptr;
}

const storage::binding* storage::binding_on(const link& through) const {
  const auto found = std::ranges::find(m_bindings, &through, [](const binding& bound) { return bound.through.get(); });
  return found != m_bindings.end() ? &*found : nullptr;
}

result<placement> storage::merged(const link& through, const placement& wanted) const {
  const placement& own = m_description.wanted;
  const placement where{own.location ? own.location : wanted.location, own.channel ? own.channel : wanted.channel};
  const v1::Device& device = through.device();
  if (!device.has_locations()) return where;
  for (const auto& location : {where.location, wanted.location}) {
    if (auto known = location ? common::check_location(device, *location) : result<>{}; !known) return pass_on(known);
  }
  const binding* bound = binding_on(through);
  const std::optional<std::uint64_t> fixed = bound != nullptr && bound->location ? *bound->location : where.location;
  if (wanted.location && wanted.location != fixed) {
    return fail(error_code::invalid,
                "the buffer is placed in {}, and this accessor asks for {}: copy it to a buffer there",
                common::location_text(device, *fixed), common::location_text(device, *wanted.location));
  }
  return where;
}

result<storage::binding> storage::create_buffer(const std::shared_ptr<link>& through, const placement& where,
                                                const v1::ParameterRef* first_use) {
  if (const auto data = check_size(through->device()).and_then([&] { return host_data(); }); !data)
    return pass_on(data);
  // Kernels that run in place touch the segment, and bytes pass through it from one device to another.
  if (through->device().in_place() || (!m_bindings.empty() && !lives_on_device())) {
    if (auto reserved = reserve({0, size()}); !reserved) return pass_on(reserved);
  }
  v1::Placement placed;
  if (through->device().has_locations()) {
    if (where.location) placed.set_location(static_cast<std::uint32_t>(*where.location));
    if (where.channel) placed.set_channel(*where.channel);
  } else {
    first_use = nullptr;
  }

  const auto as_binding = [&](const session::made_buffer& made) { return binding{through, made.id, made.location}; };
  if (const published_bytes* shared = m_description.published.get()) {
    v1::PublishRequest request;
    request.set_name(shared->name);
    request.set_exclusive(shared->is_new && m_bindings.empty());
    *request.mutable_placement() = placed;
    return through->remote->publish(std::move(request), shared->file).map(as_binding);
  }
  v1::CreateBufferRequest request;
  request.set_size(can_be_spare_on(*through) ? capacity() : size());
  request.set_used_size(size());
  request.set_holds_image(m_description.holds_image);
  *request.mutable_placement() = placed;
  if (first_use != nullptr) *request.mutable_first_use() = *first_use;
  return m_block->locate(through, request)
      .and_then([&] { return through->remote->create_buffer(std::move(request)); })
      .map(as_binding);
}

}  // namespace clmux::detail
