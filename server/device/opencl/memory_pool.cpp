#include "server/device/opencl/memory_pool.hpp"

#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/locations.hpp"

namespace clmux::server {
namespace {

using common::error_code;
using common::size_text;

}  // namespace

memory_pool::memory_pool(const open_device& device)
    : m_device{&device}, m_placement{find_placement(device.platform, device.info)} {}

common::result<std::shared_ptr<opencl_memory>> memory_pool::take(const buffer_request& request) {
  return find_or_create(request).map([this](block memory) {
    return std::shared_ptr<opencl_memory>{memory.release(), [this](opencl_memory* done) { give_back(block{done}); }};
  });
}

common::result<memory_pool::block> memory_pool::find_or_create(const buffer_request& request) {
  auto fresh = std::make_unique<opencl_memory>();
  if (m_placement) {
    // A board's memories are small and their sizes are promised, so nothing is rounded up.
    fresh->size = request.host.size();
    if (request.placement.has_location()) fresh->location = request.placement.location();
    if (request.placement.has_channel()) fresh->channel = request.placement.channel();
    if (fresh->location) {
      if (auto known = common::check_location(m_device->info, *fresh->location); !known) return common::pass_on(known);
    }
    // Creation allocates nothing yet, and only a buffer that exists can learn its place from a kernel.
    auto created = m_placement->create(m_device->context, fresh->size, fresh->location, fresh->channel);
    if (!created) return common::pass_on(created);
    fresh->buffer = std::move(*created);
    if (!fresh->location && request.use) {
      const built_program& program = *request.use->program;
      cl::Kernel scratch{program_of(program).program, program.kernels[request.use->kernel].name().c_str()};
      fresh->location = m_placement->follow_kernel(fresh->buffer, scratch, request.use->parameter);
    }
    fresh->location = fresh->location.value_or(0);
  } else {
    fresh->size = std::min<std::size_t>(common::size_class(request.host.size()), m_device->info.max_allocation_size());
  }

  if (block pooled = reuse({fresh->size, fresh->location, fresh->channel})) {
    // Each costs the driver kilobytes of host memory, and they would pile up from one owner to the next.
    pooled->views.reset();
    return pooled;
  }
  if (auto charged = charge(*fresh, request.max_pooled); !charged) return common::pass_on(charged);
  if (m_placement) return fresh;

  cl_int status = CL_SUCCESS;
  fresh->buffer = cl::Buffer{m_device->context, CL_MEM_READ_WRITE, fresh->size, nullptr, &status};
  if (status == CL_SUCCESS) return fresh;
  const std::lock_guard lock{m_mutex};
  m_accounts[fresh->location].used -= fresh->size;
  return fail_driver("allocate " + size_text(fresh->size), status, error_code::memory_allocation);
}

memory_pool::block memory_pool::reuse(const shelf& wanted) {
  const std::lock_guard lock{m_mutex};
  const auto [oldest, end] = m_free.equal_range(wanted);
  if (oldest == end) return nullptr;
  // Take the newest block, so that those which are not needed grow old and are trimmed.
  block memory = std::move(m_free.extract(std::prev(end)).mapped());
  account& held = m_accounts[memory->location];
  held.pooled -= memory->size;
  held.used += memory->size;
  return memory;
}

/// Drivers allocate at first use, where a board's runtime aborts and others fail the command, so the pool keeps count.
common::result<> memory_pool::charge(const opencl_memory& fresh, std::uint64_t max_pooled) {
  const std::optional<std::uint64_t> capacity = capacity_of(fresh.location);
  bool crowded = false;
  {
    const std::lock_guard lock{m_mutex};
    account& held = m_accounts[fresh.location];
    if (capacity && held.used + fresh.size > *capacity) {
      const v1::Device& info = m_device->info;
      const std::string where = fresh.location ? common::location_text(info, *fresh.location) : "the device";
      const std::string cure = fresh.location ? ", or choose among " + common::locations_text(info) : "";
      return common::fail(error_code::memory_allocation,
                          "cannot allocate {}: {} has {} free of {}. Release other buffers{}", size_text(fresh.size),
                          where, size_text(*capacity - held.used), size_text(*capacity), cure);
    }
    held.used += fresh.size;
    // Half, since other workers and the driver itself use the same memory. An unknown size allows no slack at all.
    crowded = held.pooled != 0 && held.used + held.pooled > capacity.value_or(0) / 2;
    std::uint64_t pooled = 0;
    for (const auto& each : m_accounts) pooled += each.second.pooled;
    crowded = crowded || pooled > max_pooled;
  }
  if (crowded) trim(trimming::all);
  return {};
}

std::optional<std::uint64_t> memory_pool::capacity_of(std::optional<location_id> location) const {
  if (location) {
    const v1::Location* configured = common::find_location(m_device->info, *location);
    return configured != nullptr ? std::optional{configured->size()} : std::nullopt;
  }
  const std::uint64_t size = common::number_of(m_device->info, CL_DEVICE_GLOBAL_MEM_SIZE);
  return size != 0 ? std::optional{size} : std::nullopt;
}

std::uint64_t memory_pool::allowance_at(std::optional<location_id> location) const {
  return capacity_of(location).value_or(0) / 32;
}

bool memory_pool::has_surplus() const {
  const std::lock_guard lock{m_mutex};
  return std::ranges::any_of(m_accounts,
                             [&](const auto& held) { return held.second.pooled > allowance_at(held.first); });
}

void memory_pool::give_back(block memory) {
  memory->freed_at = common::clock::now();
  const std::lock_guard lock{m_mutex};
  account& held = m_accounts[memory->location];
  held.used -= memory->size;
  held.pooled += memory->size;
  const shelf place{memory->size, memory->location, memory->channel};
  m_free.emplace(place, std::move(memory));
}

void memory_pool::trim(trimming extent) {
  const std::lock_guard trimming{m_trim_mutex};
  std::multimap<shelf, block> released;
  {
    const std::lock_guard lock{m_mutex};
    auto left = m_accounts;
    const auto stale_before = common::clock::now() - pool_keep_time;
    // Largest first, since each release stalls launches.
    for (auto after = m_free.end(); after != m_free.begin();) {
      const opencl_memory& memory = *std::prev(after)->second;
      std::uint64_t& pooled = left[memory.location].pooled;
      if (extent == trimming::all || (pooled > allowance_at(memory.location) && memory.freed_at <= stale_before)) {
        pooled -= memory.size;
        released.insert(m_free.extract(std::prev(after)));
      } else {
        --after;
      }
    }
  }
  for (auto& [place, memory] : released) {
    memory.reset();
    const auto& [size, location, channel] = place;
    const std::lock_guard lock{m_mutex};
    m_accounts[location].pooled -= size;
  }
}

void memory_pool::describe(v1::WorkerUsage& usage) const {
  std::map<location_id, v1::LocationUsage> locations;
  for (const v1::Location& configured : m_device->info.locations()) {
    locations[configured.id()].set_name(configured.name());
    locations[configured.id()].set_size(configured.size());
  }
  const std::lock_guard lock{m_mutex};
  for (const auto& [location, held] : m_accounts) {
    usage.set_pooled_bytes(usage.pooled_bytes() + held.pooled);
    if (location && held.used != 0) locations[*location].set_used_bytes(held.used);
  }
  for (auto& [id, location] : locations) {
    location.set_id(id);
    *usage.add_locations() = location;
  }
}

}  // namespace clmux::server
