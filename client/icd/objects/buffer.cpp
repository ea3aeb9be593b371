#include "client/icd/entry.hpp"
#include "client/icd/objects/memory.hpp"

namespace clmux::icd {
namespace {

/// Intel's FPGA runtime also takes a channel from 1 to 7 in the flags, and a flag that changes nothing.
constexpr int channel_shift = 16;
constexpr cl_mem_flags channel_flags = cl_mem_flags{7} << channel_shift;
constexpr cl_mem_flags heterogeneous_flag = cl_mem_flags{1} << 19;

/// A device with one memory ignores a location, as it does for the C++ library.
cl_mem create_buffer_with_properties(cl_context handle, const cl_mem_properties* list, cl_mem_flags flags,
                                     std::size_t size, void* host_pointer) {
  context& home = context::from(handle);
  detail::placement place;
  const cl_mem_flags for_board = home.target.info.has_locations() ? flags & (channel_flags | heterogeneous_flag) : 0;
  if ((for_board & channel_flags) != 0) place.channel = (for_board & channel_flags) >> channel_shift;
  auto properties = read_properties(list, CL_INVALID_PROPERTY, [&](auto name, auto value) {
    if (name == CL_MEM_ALLOC_BUFFER_LOCATION_INTEL) place.location = value;
    if (name == CL_MEM_CHANNEL_INTEL) place.channel = static_cast<std::uint32_t>(value);
    return name == CL_MEM_ALLOC_BUFFER_LOCATION_INTEL || name == CL_MEM_CHANNEL_INTEL;
  });
  memory::description wanted{.flags = memory::check_flags(flags & ~for_board, host_pointer) | for_board,
                             .properties = std::move(properties),
                             .host_pointer = (flags & CL_MEM_USE_HOST_PTR) != 0 ? host_pointer : nullptr,
                             .range = {0, size}};
  require(size != 0 && size <= home.target.info.max_allocation_size(), CL_INVALID_BUFFER_SIZE);
  if (auto found = wanted.host_pointer != nullptr ? home.allocations->find(host_pointer) : std::nullopt) {
    require(size <= found->allocation->size() - found->offset, CL_INVALID_BUFFER_SIZE);
    wanted.range.offset = found->offset;
    wanted.is_in_allocation = true;
    return hand_over(memory::make(home, std::move(wanted), std::move(found->allocation)));
  }
  return hand_over(memory::allocate(home, std::move(wanted), host_pointer, place));
}

cl_mem create_buffer(cl_context home, cl_mem_flags flags, std::size_t size, void* host_pointer) {
  return create_buffer_with_properties(home, nullptr, flags, size, host_pointer);
}

cl_mem create_sub_buffer(cl_mem handle, cl_mem_flags flags, cl_buffer_create_type type, const void* how) {
  memory& parent = memory::from(handle);
  require(!parent.info.parent && !parent.info.image, CL_INVALID_MEM_OBJECT);
  require(type == CL_BUFFER_CREATE_TYPE_REGION && how != nullptr, CL_INVALID_VALUE);
  const auto [origin, size] = *static_cast<const cl_buffer_region*>(how);
  require(size != 0, CL_INVALID_BUFFER_SIZE);
  require(parent.holds(origin, size), CL_INVALID_VALUE);
  const v1::Device& device = parent.owner().target.info;
  require(device.any_offset() || origin % device.base_alignment() == 0, CL_MISALIGNED_SUB_BUFFER_OFFSET);
  return hand_over(memory::within(parent, flags, {origin, size}));
}

}  // namespace

void add_buffer_entries(cl_icd_dispatch& table) {
  table.clCreateBuffer = entry<create_buffer>;
  table.clCreateBufferWithProperties = entry<create_buffer_with_properties>;
  table.clCreateSubBuffer = entry<create_sub_buffer>;
}

}  // namespace clmux::icd
