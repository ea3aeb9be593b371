#include <unordered_map>

#include "tests/support/board/layer.hpp"

namespace clmux::test::board {

struct storage {
  std::uint64_t number = 0;
  std::size_t size = 0;
  cl_uint location = 0;
  bool host_resident = false;  // CL_MEM_ALLOC_HOST_PTR: takes no room on the board until a kernel uses it
  bool allocated = false;

  ~storage();
};

namespace {

constexpr unsigned channel_shift = 16;
constexpr cl_ulong last_channel = 7;
constexpr cl_mem_flags channel_flags = last_channel << channel_shift;
constexpr cl_mem_flags heterogeneous_flag = 1U << 19U;

struct handle {
  std::shared_ptr<storage> root;
  unsigned references = 1;
};

struct board_memory {
  std::unordered_map<cl_mem, handle> handles;
  std::unordered_map<cl_uint, std::uint64_t> bytes_used;
  std::uint64_t buffers_created = 0;
};

std::string or_none(std::optional<cl_ulong> value) { return value ? std::to_string(*value) : "none"; }

cl_mem create_buffer_with_properties(cl_context context, const cl_mem_properties_intel* properties, cl_mem_flags flags,
                                     size_t size, void* host, cl_int* error) {
  std::optional<cl_ulong> location;
  std::optional<cl_ulong> channel;
  if ((flags & channel_flags) != 0) channel = (flags & channel_flags) >> channel_shift;
  for (const auto* pair = properties; pair != nullptr && pair[0] != 0; pair += 2) {
    if (pair[0] == CL_MEM_ALLOC_BUFFER_LOCATION_INTEL) {
      location = pair[1];
    } else if (pair[0] == CL_MEM_CHANNEL_INTEL && (flags & channel_flags) == 0) {
      channel = pair[1];
    } else {
      return fail(error, CL_INVALID_DEVICE);
    }
  }
  if ((location || channel) && setting(locations_variable) == 0) {
    record("violation", "a location or channel was given without its extension");
    return fail(error, CL_INVALID_DEVICE);
  }
  if (channel > last_channel) return fail(error, CL_INVALID_VALUE);

  cl_mem buffer = driver().clCreateBuffer(context, flags & ~(channel_flags | heterogeneous_flag), size, host, error);
  if (buffer == nullptr) return nullptr;
  const auto lock = lock_board();
  auto& board = lasting<board_memory>();
  auto root = std::make_shared<storage>();
  root->number = ++board.buffers_created;
  root->size = size;
  root->location = static_cast<cl_uint>(location.value_or(0));
  root->host_resident = (flags & CL_MEM_ALLOC_HOST_PTR) != 0;
  record("buffer_created", root->number, size, or_none(location), or_none(channel));
  board.handles[buffer] = {std::move(root)};
  return buffer;
}

cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void* host, cl_int* error) {
  return create_buffer_with_properties(context, nullptr, flags, size, host, error);
}

cl_mem create_sub_buffer(cl_mem parent, cl_mem_flags flags, cl_buffer_create_type type, const void* region,
                         cl_int* error) {
  if (region != nullptr && static_cast<const cl_buffer_region*>(region)->origin % base_alignment != 0) {
    return fail(error, CL_MISALIGNED_SUB_BUFFER_OFFSET);
  }
  const auto lock = lock_board();
  auto root = find_storage(parent);
  if (!root) return fail(error, CL_INVALID_MEM_OBJECT);
  cl_mem buffer = driver().clCreateSubBuffer(parent, flags, type, region, error);
  if (buffer != nullptr) lasting<board_memory>().handles[buffer] = {std::move(root)};
  return buffer;
}

cl_int retain_buffer(cl_mem buffer) {
  const auto lock = lock_board();
  auto& handles = lasting<board_memory>().handles;
  if (!handles.contains(buffer)) return CL_INVALID_MEM_OBJECT;
  ++handles[buffer].references;
  return driver().clRetainMemObject(buffer);
}

cl_int release_buffer(cl_mem buffer) {
  {
    const auto lock = lock_board();
    auto& handles = lasting<board_memory>().handles;
    if (!handles.contains(buffer)) return CL_INVALID_MEM_OBJECT;
    if (--handles[buffer].references == 0) handles.erase(buffer);
  }
  return driver().clReleaseMemObject(buffer);
}

cl_int get_buffer_info(cl_mem buffer, cl_mem_info name, size_t capacity, void* value, size_t* size) {
  if (name != CL_MEM_ALLOC_BUFFER_LOCATION_INTEL || setting(locations_variable) == 0) {
    return driver().clGetMemObjectInfo(buffer, name, capacity, value, size);
  }
  const auto lock = lock_board();
  const auto root = find_storage(buffer);
  return root ? query{capacity, value, size}.number(root->location) : CL_INVALID_MEM_OBJECT;
}

/// Allocates or moves the whole buffer. A real board would abort, or corrupt memory, where this records a violation.
cl_int place(storage& buffer, cl_uint location) {
  if (buffer.allocated && buffer.location == location) return CL_SUCCESS;
  const std::vector<memory> fitted = memories();
  if (buffer.location >= fitted.size()) {
    record("violation", "location", buffer.location, "is out of range");
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  }
  auto& bytes_used = lasting<board_memory>().bytes_used;
  if (buffer.size > fitted[location].size - bytes_used[location]) {
    record("violation", buffer.size, "bytes overfill", fitted[location].name);
    return CL_MEM_OBJECT_ALLOCATION_FAILURE;
  }
  bytes_used[location] += buffer.size;
  if (buffer.allocated) {
    bytes_used[buffer.location] -= buffer.size;
    record("migrated", buffer.number, buffer.location, location);
    buffer.location = location;
  } else {
    retarget_if_unallocated(buffer, location);
    buffer.allocated = true;
    record("allocated", buffer.number, buffer.size, location);
  }
  return CL_SUCCESS;
}

}  // namespace

storage::~storage() {
  if (allocated) lasting<board_memory>().bytes_used[location] -= size;
  record("buffer_released", number);
}

std::shared_ptr<storage> find_storage(cl_mem buffer) {
  const auto& handles = lasting<board_memory>().handles;
  const auto found = handles.find(buffer);
  return found == handles.end() ? nullptr : found->second.root;
}

void retarget_if_unallocated(storage& buffer, cl_uint location) {
  if (buffer.allocated || buffer.location == location) return;
  record("retargeted", buffer.number, buffer.location, location);
  buffer.location = location;
}

cl_int place_for_transfer(storage& buffer) {
  return buffer.host_resident ? CL_SUCCESS : place(buffer, buffer.location);
}

cl_int place_for_kernel(storage& buffer, cl_uint location) { return place(buffer, location); }

void* buffer_with_properties_entry() { return reinterpret_cast<void*>(create_buffer_with_properties); }

void install_memory(cl_icd_dispatch& table) {
  table.clCreateBuffer = create_buffer;
  table.clCreateSubBuffer = create_sub_buffer;
  table.clRetainMemObject = retain_buffer;
  table.clReleaseMemObject = release_buffer;
  table.clGetMemObjectInfo = get_buffer_info;
}

}  // namespace clmux::test::board
