// A kernel's sub-groups may depend on its work-group size in any way, so each query goes to the driver.

#include "client/icd/entry.hpp"
#include "client/icd/objects/kernel.hpp"

namespace clmux::icd {
namespace {

cl_int sub_group_info(cl_kernel handle, cl_device_id target, cl_kernel_sub_group_info name, std::size_t input_size,
                      const void* input, std::size_t room, void* into, std::size_t* size) {
  return status_of([&] {
    const kernel& asked = kernel::from(handle);
    const context& home = *asked.source->owner;
    if (target != nullptr) home.require_own({&target, 1});
    require(home.target.info.sub_groups(), CL_INVALID_OPERATION);

    v1::QueryRequest request;
    request.set_kernel(asked.index);
    request.set_name(name);
    request.set_count(1);
    constexpr std::size_t word = sizeof(std::size_t);
    switch (name) {
      case CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT:
        // The size of the program's result says how many dimensions it wants.
        request.set_count(room != 0 ? static_cast<std::uint32_t>(std::clamp<std::size_t>(room / word, 1, 3)) : 3);
        [[fallthrough]];
      case CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE:
      case CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE:
        require(input != nullptr && input_size != 0 && input_size % word == 0 && input_size <= 3 * word,
                CL_INVALID_VALUE);
        for (const std::size_t each : std::span{static_cast<const std::size_t*>(input), input_size / word})
          request.add_input(each);
        break;
      case CL_KERNEL_MAX_NUM_SUB_GROUPS:
      case CL_KERNEL_COMPILE_NUM_SUB_GROUPS:
      case CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL: break;
      default: throw refusal{CL_INVALID_VALUE};
    }
    answer::list(asked.source->query(std::move(request))).deliver(room, into, size);
  });
}

}  // namespace

void add_sub_group_entries(cl_icd_dispatch& table) {
  table.clGetKernelSubGroupInfo = table.clGetKernelSubGroupInfoKHR = sub_group_info;
}

}  // namespace clmux::icd
