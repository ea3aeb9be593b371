#include "client/icd/objects/allocation.hpp"

#include <bit>

#include "client/icd/entry.hpp"
#include "client/icd/objects/features.hpp"

namespace clmux::icd {
namespace {

void* allocate(context& home, std::size_t size, cl_uint alignment, detail::users who, allocation_traits traits,
               cl_int if_no_room) {
  require(size != 0 && size <= home.target.info.max_allocation_size(), CL_INVALID_BUFFER_SIZE);
  require(alignment == 0 || (std::has_single_bit(alignment) && alignment <= detail::page_size), CL_INVALID_VALUE);
  const std::shared_ptr<detail::storage> made =
      home.value_or_refuse(home.reachable.allocate(home.attached(), size, std::max(alignment, 1U), who), if_no_room);
  if (made->lives_on_device()) traits.mappings = std::make_shared<mapping_set>();
  home.allocations->add(made, traits, traits.type != CL_MEM_TYPE_DEVICE_INTEL && !made->lives_on_device());
  return made->known_host_data();
}

void* allocate_svm(cl_context handle, cl_svm_mem_flags flags, std::size_t size, cl_uint alignment) {
  context& home = with_pointers(context::from(handle));
  const cl_device_svm_capabilities offered = svm_capabilities(home.target.info);
  constexpr cl_svm_mem_flags access = CL_MEM_READ_WRITE | CL_MEM_WRITE_ONLY | CL_MEM_READ_ONLY;
  cl_svm_mem_flags allowed = access;
  if ((offered & CL_DEVICE_SVM_FINE_GRAIN_BUFFER) != 0) allowed |= CL_MEM_SVM_FINE_GRAIN_BUFFER;
  if ((offered & CL_DEVICE_SVM_ATOMICS) != 0 && (flags & CL_MEM_SVM_FINE_GRAIN_BUFFER) != 0)
    allowed |= CL_MEM_SVM_ATOMICS;
  require((flags & ~allowed) == 0 && std::popcount(flags & access) <= 1, CL_INVALID_VALUE);
  const bool is_fine = (flags & CL_MEM_SVM_FINE_GRAIN_BUFFER) != 0;
  return allocate(home, size, alignment, is_fine ? detail::users::host_and_device : detail::users::device, {},
                  CL_OUT_OF_RESOURCES);
}

/// The flags are hints, and a device with one memory ignores a location.
template <cl_unified_shared_memory_type_intel Type>
void* allocate_usm(cl_context handle, cl_device_id target, const cl_mem_properties_intel* list, std::size_t size,
                   cl_uint alignment) {
  context& home = with_pointers(context::from(handle));
  if (target != nullptr || Type == CL_MEM_TYPE_DEVICE_INTEL) home.require_own({&target, 1});
  allocation_traits traits{.type = Type, .device = target};
  read_properties(list, CL_INVALID_PROPERTY, [&](auto name, auto value) {
    if (name != CL_MEM_ALLOC_FLAGS_INTEL) return name == CL_MEM_ALLOC_BUFFER_LOCATION_INTEL;
    constexpr cl_mem_alloc_flags_intel places =
        CL_MEM_ALLOC_INITIAL_PLACEMENT_DEVICE_INTEL | CL_MEM_ALLOC_INITIAL_PLACEMENT_HOST_INTEL;
    traits.flags = value;
    return (value & ~(places | CL_MEM_ALLOC_WRITE_COMBINED_INTEL)) == 0 && (value & places) != places;
  });
  return allocate(home, size, alignment,
                  Type == CL_MEM_TYPE_DEVICE_INTEL ? detail::users::device : detail::users::host_and_device, traits,
                  Type == CL_MEM_TYPE_HOST_INTEL ? CL_OUT_OF_HOST_MEMORY : CL_OUT_OF_RESOURCES);
}

void* allocate_host_usm(cl_context handle, const cl_mem_properties_intel* list, std::size_t size, cl_uint alignment) {
  return allocate_usm<CL_MEM_TYPE_HOST_INTEL>(handle, nullptr, list, size, alignment);
}

template <bool Blocks>
void free_pointer(cl_context handle, void* start) {
  context& home = with_pointers(context::from(handle));
  // Containers that a forked child has inherited call this from their destructors.
  if (start == nullptr || detail::is_cut_off()) return;
  const detail::node_list users = free_allocation(home, start);
  if constexpr (Blocks) {
    for (const detail::node_ref& user : users) detail::wait_for_end(process(), *user);
  }
}

answer allocation_info(cl_context handle, const void* pointer, cl_mem_info_intel name) {
  std::optional<allocated_pointer> found = with_pointers(context::from(handle)).allocations->find(pointer);
  if (found && found->traits.type == CL_MEM_TYPE_UNKNOWN_INTEL) found.reset();
  const allocation_traits traits = found ? found->traits : allocation_traits{};
  switch (name) {
    case CL_MEM_ALLOC_TYPE_INTEL: return answer::of<cl_unified_shared_memory_type_intel>(traits.type);
    case CL_MEM_ALLOC_BASE_PTR_INTEL: return answer::of<void*>(found ? found->allocation->known_host_data() : nullptr);
    case CL_MEM_ALLOC_SIZE_INTEL: return answer::of<std::size_t>(found ? found->allocation->size() : 0);
    case CL_MEM_ALLOC_DEVICE_INTEL: return answer::of<cl_device_id>(traits.device);
    case CL_MEM_ALLOC_FLAGS_INTEL: return answer::of<cl_mem_alloc_flags_intel>(traits.flags);
    case CL_MEM_ALLOC_BUFFER_LOCATION_INTEL: return answer::of<cl_uint>(0);
    default: throw refusal{CL_INVALID_VALUE};
  }
}

}  // namespace

allocated_pointer find_allocated(const context& home, const void* pointer, std::size_t size) {
  std::optional<allocated_pointer> found = home.allocations->find(pointer);
  if (!found || size > found->allocation->size() - found->offset) throw refusal{CL_INVALID_VALUE};
  return std::move(*found);
}

detail::node_list free_allocation(context& home, const void* start) {
  std::optional<allocated_pointer> taken = home.allocations->take(start);
  if (!taken) throw refusal{CL_INVALID_VALUE};
  const std::shared_ptr<detail::storage> freed = std::move(taken->allocation);
  home.reachable.forget(*freed);
  freed->abandon();

  detail::node_list users;
  // Any kernel may reach it through a stored pointer, and any copy or variable's transfer as ordinary memory.
  detail::node_request keeper{.uses = {{freed, {0, freed->size()}, detail::use_kind::order_as_reader}},
                              .kind = "a release"};
  {
    const detail::runtime::transaction freeing{process()};
    for (const auto& [id, each] : freeing.graph().nodes()) {
      if (detail::link_for(each) != nullptr || std::holds_alternative<detail::copy_work>(each.work) ||
          std::holds_alternative<detail::host_work>(each.work))
        keeper.dependencies.add(each.state, false);
      if (std::ranges::any_of(each.uses, [&](const detail::use& used) { return used.data == freed; }))
        users.push_back(each.state);
    }
    if (keeper.dependencies.empty()) return users;
    freeing.graph().add(std::move(keeper));
  }
  process().note_garbage();
  return users;
}

void add_allocation_entries(cl_icd_dispatch& table) {
  table.clSVMAlloc = [](cl_context home, cl_svm_mem_flags flags, std::size_t size, cl_uint alignment) {
    return entry<allocate_svm>(home, flags, size, alignment, nullptr);
  };
  table.clSVMFree = [](cl_context home, void* start) { entry<free_pointer<false>>(home, start); };
}

void add_allocation_functions(function_table& table) {
  table.add<clHostMemAllocINTEL_fn>("clHostMemAllocINTEL", entry<allocate_host_usm>);
  table.add<clDeviceMemAllocINTEL_fn>("clDeviceMemAllocINTEL", entry<allocate_usm<CL_MEM_TYPE_DEVICE_INTEL>>);
  table.add<clSharedMemAllocINTEL_fn>("clSharedMemAllocINTEL", entry<allocate_usm<CL_MEM_TYPE_SHARED_INTEL>>);
  table.add<clMemFreeINTEL_fn>("clMemFreeINTEL", entry<free_pointer<false>>);
  table.add<clMemBlockingFreeINTEL_fn>("clMemBlockingFreeINTEL", entry<free_pointer<true>>);
  table.add<clGetMemAllocInfoINTEL_fn>("clGetMemAllocInfoINTEL", entry<allocation_info>);
}

}  // namespace clmux::icd
