#include "client/core/memory/storage.hpp"

#include <algorithm>
#include <cstring>

#include "client/core/graph/runtime.hpp"
#include "common/protocol/allocation_check.hpp"
#include "common/protocol/locations.hpp"

namespace clmux::detail {

using common::error_code;
using common::fail;
using common::pass_on;
using common::result;

storage::storage(const description& wanted)
    : m_description{wanted}, m_residency{wanted.size, wanted.contents != nullptr, wanted.order == ordering::by_use} {
  if (wanted.published) m_host_data = wanted.published->memory.bytes().data();
}

storage::~storage() {
  // No command of the worker's uses the range any more, so it can be reused before this arrives.
  for (const binding& bound : m_bindings) {
    v1::Entry entry;
    entry.set_release_buffer(common::raw(bound.id));
    runtime::get().send(bound.through, entry);
  }
}

result<std::byte*> storage::host_data() {
  if (std::byte* data = m_host_data.load(); data != nullptr || size() == 0) return data;
  const std::lock_guard lock{m_block_mutex};
  if (!m_block) {
    auto block = host_block::allocate(size(), m_description.alignment);
    if (!block) return pass_on(block);
    m_block = std::move(*block);
    if (m_description.contents != nullptr) std::memcpy(m_block->data(), m_description.contents, size());
    m_host_data.store(m_block->data());
  }
  return m_block->data();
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

bool storage::awaits_place(const link& through) {
  const std::lock_guard lock{m_bind_mutex};
  return through.device().has_locations() && !m_description.wanted.location && binding_on(through) == nullptr;
}

result<common::buffer_id> storage::bind(const std::shared_ptr<link>& through, const placement& wanted,
                                        const v1::ParameterRef* first_use) {
  const std::lock_guard lock{m_bind_mutex};
  const result<placement> where = merged(*through, wanted);
  if (!where) return pass_on(where);
  if (const binding* bound = binding_on(*through)) return bound->id;

  const result<binding> made = create_buffer(through, *where, first_use);
  if (!made) return pass_on(made);
  m_description.wanted = *where;
  std::vector<binding> bindings{*made};
  const runtime::transaction swapping;
  std::ranges::copy_if(m_bindings, std::back_inserter(bindings), [&](const binding& old) {
    return !old.through->has_ended ||
           (old.through->has_saved(old.id) && m_residency.depends_on(old.through->memory, size()));
  });
  m_bindings.swap(bindings);
  return made->id;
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
  v1::Placement placed;
  if (through->device().has_locations()) {
    if (where.location) placed.set_location(static_cast<std::uint32_t>(*where.location));
    if (where.channel) placed.set_channel(*where.channel);
  } else {
    first_use = nullptr;
  }

  auto reply = request_buffer(through, placed, first_use);
  if (!reply && reply.error().code != error_code::device_lost) {
    // The call may have overtaken the releases that make room for it, or that free its name.
    runtime::get().catch_up(through);
    reply = request_buffer(through, placed, first_use);
  }
  if (!reply) return pass_on(reply);
  return binding{through, reply->id, reply->location};
}

result<session::made_buffer> storage::request_buffer(const std::shared_ptr<link>& through, const v1::Placement& where,
                                                     const v1::ParameterRef* first_use) {
  if (const published_bytes* shared = m_description.published.get()) {
    v1::PublishRequest request;
    request.set_name(shared->name);
    request.set_exclusive(shared->is_new && m_bindings.empty());
    *request.mutable_placement() = where;
    return through->remote->publish(std::move(request), shared->file);
  }
  v1::CreateBufferRequest request;
  request.set_size(size());
  request.set_holds_image(m_description.holds_image);
  *request.mutable_placement() = where;
  if (first_use != nullptr) *request.mutable_first_use() = *first_use;
  return m_block->locate(through, request).and_then([&] { return through->remote->create_buffer(std::move(request)); });
}

}  // namespace clmux::detail
