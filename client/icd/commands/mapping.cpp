// A mapping is the object's own part of its segment, or under CL_MEM_USE_HOST_PTR a copy in the program's memory.
// It holds no command back.

#include "client/icd/commands/copies.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/image.hpp"

namespace clmux::icd {
namespace {

using detail::use_kind;
using std::size_t;

bool is_mapped_by_copy(const memory& mapped) {
  return mapped.info.host_pointer != nullptr && !mapped.info.is_in_allocation;
}

/// Returns where the program finds the region, as ordinary memory.
area map(command& mapping, memory& mapped, cl_map_flags flags, const triple& origin, const extent& size) {
  const bool discards = flags == CL_MAP_WRITE_INVALIDATE_REGION;
  require(discards || (flags & ~cl_map_flags{CL_MAP_READ | CL_MAP_WRITE}) == 0, CL_INVALID_VALUE);
  // Drivers treat flags of 0 as both reading and writing.
  const bool writes = flags != CL_MAP_READ;
  mapped.require_host_access((flags & CL_MAP_READ) != 0, writes && flags != 0);

  mapping.count_as(v1::COMMAND_KIND_MAP, size.bytes());
  const area inside = mapped.start().at(origin);
  area seen = inside;
  if (is_mapped_by_copy(mapped)) {
    seen = mapped.host_start().at(origin);
    // Programs also pass flags of 0 for a mapping that they only read.
    seen.may_be_const = (flags & CL_MAP_WRITE) == 0;
    // Its contents are read before the program can change them.
    allocated(mapping.owner(), inside.data->host_data());
    if (!discards) add_copy(mapping, inside, seen, size);
  } else {
    seen.host = allocated(mapping.owner(), inside.data->host_data());
    detail::node_request node{.stages_late = writes || mapping.is_profiled(), .kind = "a mapping"};
    add_host_uses(mapping, node, inside, size,
                  !writes    ? use_kind::read
                  : discards ? use_kind::overwrite
                             : use_kind::modify);
    mapping.then(std::move(node));
  }

  const mapped_region region{seen.host + seen.offset, origin, size, seen.row_pitch, seen.slice_pitch, writes};
  require(mapped.mappings.add(region, mapped.info.host_pointer == nullptr), CL_INVALID_OPERATION);
  try {
    mapping.submit();
  } catch (const refusal&) {
    mapped.mappings.take(region.pointer);
    throw;
  }
  return seen;
}

void* map_buffer(cl_command_queue target, cl_mem handle, cl_bool blocking, cl_map_flags flags, size_t offset,
                 size_t size, cl_uint waits, const cl_event* awaited, cl_event* done) {
  command mapping{target, CL_COMMAND_MAP_BUFFER, {waits, awaited, done}, blocking};
  memory& buffer = memory::buffer_in(mapping.owner(), handle);
  require(size != 0 && buffer.holds(offset, size), CL_INVALID_VALUE);
  const area seen = map(mapping, buffer, flags, {offset}, {size});
  return seen.host + seen.offset;
}

void* map_image(cl_command_queue target, cl_mem handle, cl_bool blocking, cl_map_flags flags, const size_t* origin,
                const size_t* region, size_t* row_pitch, size_t* slice_pitch, cl_uint waits, const cl_event* awaited,
                cl_event* done) {
  command mapping{target, CL_COMMAND_MAP_IMAGE, {waits, awaited, done}, blocking};
  memory& image = memory::image_in(mapping.owner(), handle);
  const image_region part = region_in(image, origin, region);
  const v1::Image& shape = image.info.image->shape;
  require(row_pitch != nullptr && (slice_pitch != nullptr || reported_slice_pitch(shape, image.start()) == 0),
          CL_INVALID_VALUE);
  const area seen = map(mapping, image, flags, part.origin, part.size);
  *row_pitch = seen.row_pitch;
  if (slice_pitch != nullptr) *slice_pitch = reported_slice_pitch(shape, seen);
  return seen.host + seen.offset;
}

void write_back(command& unmapping, const memory& mapped, const mapped_region& region) {
  const area inside = mapped.start().at(region.origin);
  if (is_mapped_by_copy(mapped)) return add_copy(unmapping, mapped.host_start().at(region.origin), inside, region.size);
  detail::node_request claim{.stages_late = true, .kind = "an unmapping"};
  add_host_uses(unmapping, claim, inside, region.size, use_kind::overwrite);
  unmapping.then(std::move(claim));
  // Memory that was allocated for the host may never be given to a kernel.
  if (((mapped.info.flags & CL_MEM_ALLOC_HOST_PTR) == 0 && !inside.has_gaps(region.size)) ||
      inside.data->lives_on_device())
    add_upload(unmapping, inside.data, inside.bounds(region.size));
}

void unmap(cl_command_queue target, cl_mem handle, void* pointer, cl_uint waits, const cl_event* awaited,
           cl_event* done) {
  command unmapping{target, CL_COMMAND_UNMAP_MEM_OBJECT, {waits, awaited, done}};
  memory& mapped = memory::any_in(unmapping.owner(), handle);
  const std::optional<mapped_region> region = mapped.mappings.take(pointer);
  if (!region) throw refusal{CL_INVALID_VALUE};
  unmapping.count_as(v1::COMMAND_KIND_UNMAP, region->is_written ? region->size.bytes() : 0);
  if (region->is_written) {
    write_back(unmapping, mapped, *region);
  } else {
    // The object, and so the mapped memory, lasts until then.
    unmapping.then({.uses = {{mapped.data(), mapped.info.range, use_kind::order_as_reader}}, .kind = "an unmapping"});
  }
  unmapping.submit();
}

}  // namespace

void add_mapping_entries(cl_icd_dispatch& table) {
  table.clEnqueueMapBuffer = entry<map_buffer>;
  table.clEnqueueMapImage = entry<map_image>;
  table.clEnqueueUnmapMemObject = entry<unmap>;
}

}  // namespace clmux::icd
