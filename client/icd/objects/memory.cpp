#include "client/icd/objects/memory.hpp"

#include <bit>

#include "client/core/commands/binding.hpp"
#include "client/icd/commands/copies.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/handle_set.hpp"

namespace clmux::icd {
namespace {

constexpr cl_mem_flags kernel_access = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
constexpr cl_mem_flags host_access = CL_MEM_HOST_WRITE_ONLY | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_NO_ACCESS;
constexpr cl_mem_flags host_memory = CL_MEM_USE_HOST_PTR | CL_MEM_ALLOC_HOST_PTR | CL_MEM_COPY_HOST_PTR;

void check_access(cl_mem_flags flags, cl_mem_flags others_allowed) {
  require((flags & ~(kernel_access | host_access | others_allowed)) == 0 && std::popcount(flags & kernel_access) <= 1 &&
              std::popcount(flags & host_access) <= 1,
          CL_INVALID_VALUE);
}

answer memory_info(cl_mem handle, cl_mem_info name) {
  memory& asked = memory::from(handle);
  const memory::description& info = asked.info;
  switch (name) {
    case CL_MEM_TYPE:
      return answer::of<cl_mem_object_type>(info.image ? info.image->shape.type() : CL_MEM_OBJECT_BUFFER);
    case CL_MEM_FLAGS: return answer::of<cl_mem_flags>(info.flags);
    case CL_MEM_SIZE:
      return answer::of<std::size_t>(info.image ? info.image->slice_pitch * info.image->shape.depth()
                                                : info.range.size);
    case CL_MEM_HOST_PTR: return answer::of<void*>(info.host_pointer);
    case CL_MEM_MAP_COUNT: return answer::of<cl_uint>(static_cast<cl_uint>(asked.mappings.size()));
    case CL_MEM_REFERENCE_COUNT: return answer::of<cl_uint>(asked.references);
    case CL_MEM_CONTEXT: return answer::of<cl_context>(asked.owner().handle());
    case CL_MEM_ASSOCIATED_MEMOBJECT: return answer::of<cl_mem>(info.parent ? info.parent->handle() : nullptr);
    case CL_MEM_OFFSET:
      return answer::of<std::size_t>(info.image || !info.parent ? 0
                                                                : info.range.offset - info.parent->info.range.offset);
    case CL_MEM_USES_SVM_POINTER: return answer::of<cl_bool>(info.is_in_allocation ? CL_TRUE : CL_FALSE);
    case CL_MEM_PROPERTIES: return answer::list(info.properties);
    case CL_MEM_ALLOC_BUFFER_LOCATION_INTEL:
      return answer::of<cl_uint>(static_cast<cl_uint>(asked.data()->location().value_or(0)));
    default: throw refusal{CL_INVALID_VALUE};
  }
}

void on_memory_destruction(cl_mem handle, destructor_callbacks<cl_mem>::function notify, void* user_data) {
  memory::from(handle).on_destruction(notify, user_data);
}

void migrate(cl_command_queue target, cl_uint count, const cl_mem* handles, cl_mem_migration_flags flags, cl_uint waits,
             const cl_event* awaited, cl_event* done) {
  command moving{target, CL_COMMAND_MIGRATE_MEM_OBJECTS, {waits, awaited, done}};
  require(!given_list(count, handles).empty(), CL_INVALID_VALUE);
  require((flags & ~cl_mem_migration_flags{CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED}) == 0,
          CL_INVALID_VALUE);
  for (cl_mem handle : std::span{handles, count}) {
    const memory& moved = memory::any_in(moving.owner(), handle);
    if (flags == 0) add_upload(moving, moved.data(), moved.info.range);
    if (flags != CL_MIGRATE_MEM_OBJECT_HOST) continue;
    detail::node_request node{.stages_late = true, .kind = "a migration"};
    add_host_uses(moving, node, moved.start(), {moved.info.range.size}, detail::use_kind::modify);
    moving.then(std::move(node));
  }
  moving.submit();
}

}  // namespace

cl_mem_flags memory::check_flags(cl_mem_flags flags, const void* host_pointer) {
  check_access(flags, host_memory);
  require((flags & CL_MEM_USE_HOST_PTR) == 0 || (flags & host_memory) == CL_MEM_USE_HOST_PTR, CL_INVALID_VALUE);
  require(((flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) != 0) == (host_pointer != nullptr),
          CL_INVALID_HOST_PTR);
  return flags != 0 ? flags : CL_MEM_READ_WRITE;
}

ref<memory> memory::allocate(context& home, description wanted, const void* contents, const detail::placement& place) {
  const std::shared_ptr<detail::link> through = home.attached();
  const auto bytes = detail::make_parent_owned<detail::storage>(detail::storage::description{
      .size = wanted.range.size,
      .alignment = std::min<std::size_t>(std::bit_ceil(home.target.info.base_alignment()), detail::page_size),
      .order = detail::storage::ordering::by_user,
      .contents = contents,
      .holds_image = wanted.image.has_value()});
  home.value_or_refuse(bytes->place_on(*through, place), CL_INVALID_VALUE);
  // Memory for the host is often only mapped, and then takes none of a discrete device's.
  const bool is_for_host = (wanted.flags & CL_MEM_USE_HOST_PTR) != 0 ||
                           ((wanted.flags & CL_MEM_ALLOC_HOST_PTR) != 0 && !home.target.info.in_place());
  if (!is_for_host && !bytes->awaits_place(*through)) allocated(home, detail::bind_buffer(through, *bytes));
  if (contents != wanted.host_pointer) allocated(home, bytes->host_data());
  return make(home, std::move(wanted), bytes);
}

ref<memory> memory::within(memory& parent, cl_mem_flags flags, detail::byte_range part,
                           std::optional<image_layout> image, std::vector<cl_mem_properties> properties) {
  check_access(flags, 0);
  const cl_mem_flags inherited = parent.info.flags;
  const auto narrow = [&](cl_mem_flags group, cl_mem_flags widest, cl_mem_flags narrowest) {
    const cl_mem_flags own = flags & group;
    const cl_mem_flags limit = inherited & group & ~widest;
    require(own == 0 || own == narrowest || limit == 0 || own == limit, CL_INVALID_VALUE);
    return own != 0 ? own : inherited & group;
  };
  auto* host = static_cast<std::byte*>(parent.info.host_pointer);
  description wanted{.flags = narrow(kernel_access, CL_MEM_READ_WRITE, 0) |
                              narrow(host_access, 0, CL_MEM_HOST_NO_ACCESS) | (inherited & host_memory),
                     .properties = std::move(properties),
                     .host_pointer = host != nullptr ? host + part.offset : nullptr,
                     .parent = &parent,
                     .range = {parent.info.range.offset + part.offset, part.size},
                     .image = std::move(image),
                     .is_in_allocation = parent.info.is_in_allocation};
  return make(parent.owner(), std::move(wanted), parent.data());
}

memory& memory::any_in(const context& home, cl_mem given) {
  memory& found = from(given);
  require(&found.owner() == &home, CL_INVALID_CONTEXT);
  return found;
}

memory& memory::buffer_in(const context& home, cl_mem given) {
  require(!from(given).info.image, CL_INVALID_MEM_OBJECT);
  return any_in(home, given);
}

memory& memory::image_in(const context& home, cl_mem given) {
  require(from(given).info.image.has_value(), CL_INVALID_MEM_OBJECT);
  return any_in(home, given);
}

memory* memory::find(cl_mem given) { return handle_set<cl_mem>::get().contains(given) ? &from(given) : nullptr; }

memory::memory(context& home, description wanted, std::shared_ptr<detail::storage> bytes)
    : info{std::move(wanted)}, m_life{std::make_shared<life>(home, std::move(bytes), handle())} {
  handle_set<cl_mem>::get().add(handle());
}

memory::~memory() {
  handle_set<cl_mem>::get().remove(handle());
  if (!info.parent && !info.is_in_allocation) m_life->bytes->abandon();
  if (m_life.use_count() > 1) detail::runtime::get().note_garbage(!m_life->callbacks.is_empty());
}

area memory::start() const {
  const area first{.data = data(), .offset = info.range.offset};
  return info.image ? first.pitched(info.image->whole()) : first;
}

area memory::host_start() const {
  const area first = area::on_host(info.host_pointer);
  return info.image ? first.pitched(info.image->whole(), info.image->row_pitch, info.image->slice_pitch) : first;
}

void memory::require_host_access(bool reads, bool writes) const {
  const cl_mem_flags forbidding =
      CL_MEM_HOST_NO_ACCESS | (reads ? CL_MEM_HOST_WRITE_ONLY : 0) | (writes ? CL_MEM_HOST_READ_ONLY : 0);
  require((info.flags & forbidding) == 0, CL_INVALID_OPERATION);
}

void memory::on_destruction(destructor_callbacks<cl_mem>::function notify, void* user_data) {
  m_life->callbacks.add(notify, user_data);
}

void add_memory_entries(cl_icd_dispatch& table) {
  table.clRetainMemObject = memory::retain;
  table.clReleaseMemObject = memory::release;
  table.clGetMemObjectInfo = entry<memory_info>;
  table.clSetMemObjectDestructorCallback = entry<on_memory_destruction>;
  table.clEnqueueMigrateMemObjects = entry<migrate>;
}

}  // namespace clmux::icd
