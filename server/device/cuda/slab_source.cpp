#include "server/device/cuda/slab_source.hpp"

#include <vector>

#include "common/base/text.hpp"

namespace clmux::server::cuda {

common::result<slab_source> slab_source::create(const context& device) {
  slab_source made{device};
  const allocation_properties properties{.where = device.where()};
  status outcome = device->memory_granularity(&made.m_granularity, &properties, 0);
  if (outcome == status::success)
    outcome = device->stream_create(&made.m_stream, non_blocking_stream, device.priority_of(highest_rank));
  return device.check(outcome, "map memory").map([&] { return made; });
}

common::result<address> slab_source::reserve(address wanted, std::size_t size) const {
  address start = 0;
  return m_device->check((*m_device)->address_reserve(&start, size, m_granularity, wanted, 0), "reserve addresses")
      .map([&] { return start; });
}

common::result<bool> slab_source::reserve_exactly(address wanted, std::size_t size) const {
  // Where the driver's own reservations have room, it gives that out sooner than the address that is asked for. So such
  // ranges are held until it has none left. A busy worker's driver has had a dozen.
  constexpr std::size_t most_held = 512;
  std::vector<address> held;
  common::result<address> given = reserve(wanted, size);
  for (; given && *given != wanted; given = reserve(wanted, size)) {
    held.push_back(*given);
    if (held.size() == most_held) break;
  }
  for (const address each : held) unreserve(each, size);
  if (!given && held.empty()) return common::pass_on(given);
  return given == wanted;
}

common::result<> slab_source::make(slab& wanted) const {
  const context& device = *m_device;
  const allocation_properties properties{.where = device.where()};
  status outcome = device->memory_create(&wanted.memory, wanted.size, &properties, 0);
  if (outcome == status::success) outcome = map(wanted);
  if (outcome == status::out_of_memory) return device_is_full(wanted.size);
  const std::string action = "allocate " + common::size_text(wanted.size);
  if (outcome != status::success) return device.check(outcome, action);

  outcome = device->memory_set(wanted.start, 0, wanted.size, m_stream);
  int file = -1;
  if (m_keeper == nullptr || wanted.name == 0 ||
      device->memory_export(&file, wanted.memory, descriptor_handle, 0) != status::success)
    wanted.name = 0;
  const slab_keeper::slab exported{wanted.name, wanted.size, common::descriptor{file}};
  if (outcome == status::success) outcome = device->stream_synchronize(m_stream);
  if (outcome != status::success) {
    unmap(wanted);
    return device.check(outcome, action);
  }
  if (wanted.name != 0) m_keeper->keep(wanted.owner, exported);
  return {};
}

common::result<slab_keeper::slab> slab_source::claim(common::session_id owner, std::uint64_t inside) const {
  return m_keeper != nullptr ? m_keeper->claim(owner, inside) : memory_was_not_kept();
}

common::result<> slab_source::adopt(slab& wanted, const common::descriptor& file) const {
  status outcome = (*m_device)->memory_import(&wanted.memory, file.get(), descriptor_handle);
  if (outcome == status::success) outcome = map(wanted);
  return m_device->check(outcome, "map the memory that was kept");
}

void slab_source::release(const slab& done) const {
  // First, so that the supervisor's is not the last reference, whose closing is slow.
  if (done.name != 0) m_keeper->release(done.owner, done.name);
  unmap(done);
}

status slab_source::map(const slab& wanted) const {
  const context& device = *m_device;
  const access allowed{device.where()};
  status outcome = device->memory_map(wanted.start, wanted.size, 0, wanted.memory, 0);
  if (outcome != status::success) {
    device->memory_release(wanted.memory);
  } else if ((outcome = device->memory_allow(wanted.start, wanted.size, &allowed, 1)) != status::success) {
    unmap(wanted);
  }
  return outcome;
}

void slab_source::unmap(const slab& done) const {
  (*m_device)->memory_unmap(done.start, done.size);
  (*m_device)->memory_release(done.memory);
}

tl::unexpected<common::error> device_is_full(std::size_t size) {
  return common::fail(common::error_code::memory_allocation,
                      "cannot allocate {}: the device has too little free. Release other buffers",
                      common::size_text(size));
}

tl::unexpected<common::error> memory_was_not_kept() {
  return common::fail(common::error_code::memory_allocation, "the daemon has not kept that memory for this process");
}

}  // namespace clmux::server::cuda
