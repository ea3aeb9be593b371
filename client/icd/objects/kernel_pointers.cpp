// Giving a kernel SVM and USM. A pointer travels as a buffer and an offset, so it can name only this session's memory.

#include "client/core/commands/launches.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/allocation.hpp"
#include "client/icd/objects/kernel.hpp"
#include "common/protocol/launch_check.hpp"

namespace clmux::icd {
namespace {

void set_pointer_argument(cl_kernel handle, cl_uint index, const void* pointer) {
  kernel& subject = kernel::from(handle);
  const context& home = with_pointers(*subject.source->owner);
  require(index < subject.arguments.size(), CL_INVALID_ARG_INDEX);
  const v1::Parameter& parameter = subject.signature().parameters(static_cast<int>(index));
  require(parameter.kind() == v1::Parameter::KIND_BUFFER || parameter.kind() == v1::Parameter::KIND_UNKNOWN,
          CL_INVALID_ARG_VALUE);
  if (pointer == nullptr) {
    subject.arguments[index] = {.is_set = true};
    return subject.launch.set(index, {});
  }
  const std::optional<allocated_pointer> found = home.allocations->find_up_to_end(pointer);
  if (!found) {
    home.report({common::error_code::kernel_argument,
                 common::parameter_text(subject.signature(), static_cast<int>(index)) +
                     " does not point into SVM or USM of its context, and kernels run in another process: allocate it "
                     "as one of those, or pass null"});
    throw refusal{CL_INVALID_ARG_VALUE};
  }
  subject.launch.set(index, {.kind = wire::argument_kind::buffer,
                             .offset = found->offset,
                             .size = found->allocation->size() - found->offset});
  subject.arguments[index] = {
      .is_set = true, .data = found->allocation, .is_input = detail::is_only_read(parameter), .is_pointer = true};
}

std::vector<std::weak_ptr<detail::storage>> allocations_in(const context& home, std::size_t size, const void* list) {
  require(size % sizeof(void*) == 0 && (list != nullptr || size == 0), CL_INVALID_VALUE);
  std::vector<std::weak_ptr<detail::storage>> all;
  for (const void* pointer : std::span{static_cast<const void* const*>(list), size / sizeof(void*)}) {
    if (pointer != nullptr) all.emplace_back(find_allocated(home, pointer, 0).allocation);
  }
  return all;
}

void set_execution_info(cl_kernel handle, cl_kernel_exec_info name, std::size_t size, const void* value) {
  kernel& subject = kernel::from(handle);
  const context& home = with_pointers(*subject.source->owner);
  switch (name) {
    case CL_KERNEL_EXEC_INFO_SVM_PTRS: subject.listed[0] = allocations_in(home, size, value); break;
    case CL_KERNEL_EXEC_INFO_USM_PTRS_INTEL: subject.listed[1] = allocations_in(home, size, value); break;
    case CL_KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM:
      require(value != nullptr && size == sizeof(cl_bool), CL_INVALID_VALUE);
      return require(*static_cast<const cl_bool*>(value) == CL_FALSE, CL_INVALID_OPERATION);
    // Every kernel can reach every allocation.
    case CL_KERNEL_EXEC_INFO_INDIRECT_HOST_ACCESS_INTEL:
    case CL_KERNEL_EXEC_INFO_INDIRECT_DEVICE_ACCESS_INTEL:
    case CL_KERNEL_EXEC_INFO_INDIRECT_SHARED_ACCESS_INTEL:
      return require(value != nullptr && size == sizeof(cl_bool), CL_INVALID_VALUE);
    default: throw refusal{CL_INVALID_VALUE};
  }
}

}  // namespace

void add_kernel_pointer_entries(cl_icd_dispatch& table) {
  table.clSetKernelArgSVMPointer = entry<set_pointer_argument>;
  table.clSetKernelExecInfo = entry<set_execution_info>;
}

void add_kernel_pointer_functions(function_table& table) {
  table.add<clSetKernelArgMemPointerINTEL_fn>("clSetKernelArgMemPointerINTEL", entry<set_pointer_argument>);
}

}  // namespace clmux::icd
