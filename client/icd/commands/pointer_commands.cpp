// Commands on SVM and USM. Hints only keep their place, and so do mappings of bytes that the host and kernels share.

#include "client/icd/commands/copies.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/allocation.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::icd {
namespace {

using detail::use_kind;
using std::size_t;

/// In an allocation, or else in ordinary memory. Throws if the bytes pass an allocation's end.
area area_at(command& user, const void* pointer, size_t size) {
  std::optional<allocated_pointer> found = with_pointers(user.owner()).allocations->find(pointer);
  if (!found) return area::on_host(pointer);
  require(size <= found->allocation->size() - found->offset, CL_INVALID_VALUE);
  return {.data = std::move(found->allocation), .offset = found->offset};
}

template <cl_command_type Type>
void copy_pointers(cl_command_queue target, cl_bool blocking, void* destination, const void* source, size_t size,
                   cl_uint waits, const cl_event* awaited, cl_event* done) {
  command copying{target, Type, {waits, awaited, done}, blocking};
  const area from = area_at(copying, source, size);
  const area to = area_at(copying, destination, size);
  require(!detail::overlap({static_cast<const std::byte*>(source), size}, {static_cast<std::byte*>(destination), size}),
          CL_MEM_COPY_OVERLAP);
  if (size != 0) add_copy(copying, from, to, {size});
  copying.submit();
}

template <cl_command_type Type>
void fill_pointer(cl_command_queue target, void* destination, const void* pattern, size_t pattern_size, size_t size,
                  cl_uint waits, const cl_event* awaited, cl_event* done) {
  command filling{target, Type, {waits, awaited, done}};
  const area to = area_at(filling, destination, size);
  require(pattern != nullptr && common::is_fillable(pattern_size, size), CL_INVALID_VALUE);
  const std::string repeated{static_cast<const char*>(pattern), pattern_size};
  filling.count_as(v1::COMMAND_KIND_FILL, size);
  if (size != 0 && to.data) add_fill(filling, to, {size}, repeated);
  if (size != 0 && !to.data)
    filling.then({.work = detail::copy_work{[=] {
                                              detail::repeat(repeated, {to.host, size});
                                            },
                                            size},
                  .kind = "a fill"});
  filling.submit();
}

void set_bytes(cl_command_queue target, void* destination, cl_int value, size_t size, cl_uint waits,
               const cl_event* awaited, cl_event* done) {
  const auto byte = static_cast<cl_uchar>(value);
  fill_pointer<CL_COMMAND_MEMFILL_INTEL>(target, destination, &byte, 1, size, waits, awaited, done);
}

void map_svm(cl_command_queue target, cl_bool blocking, cl_map_flags flags, void* pointer, size_t size, cl_uint waits,
             const cl_event* awaited, cl_event* done) {
  command mapping{target, CL_COMMAND_SVM_MAP, {waits, awaited, done}, blocking};
  const allocated_pointer found = find_allocated(with_pointers(mapping.owner()), pointer, size);
  const bool discards = flags == CL_MAP_WRITE_INVALIDATE_REGION;
  require(size != 0 && (discards || (flags & ~cl_map_flags{CL_MAP_READ | CL_MAP_WRITE}) == 0), CL_INVALID_VALUE);
  mapping.count_as(v1::COMMAND_KIND_MAP, size);
  // So it fails on what a lost kernel was to write, unless it replaces that.
  mapping.then({.uses = {{found.allocation, {found.offset, size}, discards ? use_kind::overwrite : use_kind::read}},
                .stages_late = true,
                .kind = "a mapping"});
  mapping_set* open = found.traits.mappings.get();
  const mapped_region region{
      .pointer = static_cast<std::byte*>(pointer), .size = {size}, .is_written = flags != CL_MAP_READ};
  require(open == nullptr || open->add(region, true), CL_INVALID_OPERATION);
  try {
    mapping.submit();
  } catch (const refusal&) {
    if (open != nullptr) open->take(pointer);
    throw;
  }
}

void unmap_svm(cl_command_queue target, void* pointer, cl_uint waits, const cl_event* awaited, cl_event* done) {
  command unmapping{target, CL_COMMAND_SVM_UNMAP, {waits, awaited, done}};
  const allocated_pointer found = find_allocated(with_pointers(unmapping.owner()), pointer, 0);
  const auto region = found.traits.mappings ? found.traits.mappings->take(pointer) : std::nullopt;
  if (region && region->is_written) {
    const detail::byte_range range{found.offset, region->size.width};
    unmapping.then(
        {.uses = {{found.allocation, range, use_kind::overwrite}}, .stages_late = true, .kind = "an unmapping"});
    add_upload(unmapping, found.allocation, range);
  }
  unmapping.submit();
}

void check_migration(cl_mem_migration_flags flags) {
  require((flags & ~cl_mem_migration_flags{CL_MIGRATE_MEM_OBJECT_HOST | CL_MIGRATE_MEM_OBJECT_CONTENT_UNDEFINED}) == 0,
          CL_INVALID_VALUE);
}

void migrate_svm(cl_command_queue target, cl_uint count, const void** pointers, const size_t* sizes,
                 cl_mem_migration_flags flags, cl_uint waits, const cl_event* awaited, cl_event* done) {
  command moving{target, CL_COMMAND_SVM_MIGRATE_MEM, {waits, awaited, done}};
  const context& home = with_pointers(moving.owner());
  require(!given_list(count, pointers).empty(), CL_INVALID_VALUE);
  check_migration(flags);
  for (cl_uint index = 0; index < count; ++index)
    find_allocated(home, pointers[index], sizes != nullptr ? sizes[index] : 0);
  moving.submit();
}

void migrate_usm(cl_command_queue target, const void* pointer, size_t size, cl_mem_migration_flags flags, cl_uint waits,
                 const cl_event* awaited, cl_event* done) {
  command moving{target, CL_COMMAND_MIGRATEMEM_INTEL, {waits, awaited, done}};
  area_at(moving, pointer, size);
  check_migration(flags);
  moving.submit();
}

void advise(cl_command_queue target, const void* pointer, size_t size, cl_mem_advice_intel /*advice*/, cl_uint waits,
            const cl_event* awaited, cl_event* done) {
  command advising{target, CL_COMMAND_MEMADVISE_INTEL, {waits, awaited, done}};
  area_at(advising, pointer, size);
  advising.submit();
}

void free_svm_in_order(cl_command_queue target, cl_uint count, void** pointers,
                       void(CL_CALLBACK* release)(cl_command_queue, cl_uint, void**, void*), void* user_data,
                       cl_uint waits, const cl_event* awaited, cl_event* done) {
  command freeing{target, CL_COMMAND_SVM_FREE, {waits, awaited, done}};
  with_pointers(freeing.owner());
  const auto given = given_list(count, pointers);
  auto task = [=, source = ref<queue>{&queue::from(target)}, all = std::vector(given.begin(), given.end())]() mutable {
    if (release != nullptr) return release(target, count, all.data(), user_data);
    for (void* each : all) dispatch_table().clSVMFree(source->owner->handle(), each);
  };
  freeing.then({.work = detail::host_work{std::move(task)}, .kind = "a release"});
  freeing.submit();
}

}  // namespace

void add_pointer_command_entries(cl_icd_dispatch& table) {
  table.clEnqueueSVMMemcpy = entry<copy_pointers<CL_COMMAND_SVM_MEMCPY>>;
  table.clEnqueueSVMMemFill = entry<fill_pointer<CL_COMMAND_SVM_MEMFILL>>;
  table.clEnqueueSVMMap = entry<map_svm>;
  table.clEnqueueSVMUnmap = entry<unmap_svm>;
  table.clEnqueueSVMMigrateMem = entry<migrate_svm>;
  table.clEnqueueSVMFree = entry<free_svm_in_order>;
}

void add_pointer_command_functions(function_table& table) {
  table.add<clEnqueueMemcpyINTEL_fn>("clEnqueueMemcpyINTEL", entry<copy_pointers<CL_COMMAND_MEMCPY_INTEL>>);
  table.add<clEnqueueMemFillINTEL_fn>("clEnqueueMemFillINTEL", entry<fill_pointer<CL_COMMAND_MEMFILL_INTEL>>);
  table.add<clEnqueueMemsetINTEL_fn>("clEnqueueMemsetINTEL", entry<set_bytes>);
  table.add<clEnqueueMigrateMemINTEL_fn>("clEnqueueMigrateMemINTEL", entry<migrate_usm>);
  table.add<clEnqueueMemAdviseINTEL_fn>("clEnqueueMemAdviseINTEL", entry<advise>);
}

}  // namespace clmux::icd
