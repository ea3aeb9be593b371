#include "client/icd/objects/kernel.hpp"

#include "client/core/commands/launches.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/handle_set.hpp"
#include "client/icd/objects/memory.hpp"
#include "client/icd/objects/sampler.hpp"

namespace clmux::icd {
namespace {

using std::size_t;

cl_kernel create_kernel(cl_program handle, const char* name) {
  program& home = program::from(handle);
  const auto code = home.executable();
  require(name != nullptr, CL_INVALID_VALUE);
  const auto found = std::ranges::find(code->kernels(), std::string_view{name}, &v1::KernelSignature::name);
  require(found != code->kernels().end(), CL_INVALID_KERNEL_NAME);
  return hand_over(kernel::make(home, static_cast<std::uint32_t>(found - code->kernels().begin())));
}

void create_all_kernels(cl_program handle, cl_uint room, cl_kernel* into, cl_uint* count) {
  program& home = program::from(handle);
  const auto all = static_cast<cl_uint>(home.executable()->kernels().size());
  require(into == nullptr || room >= all, CL_INVALID_VALUE);
  for (cl_uint index = 0; into != nullptr && index < all; ++index) into[index] = hand_over(kernel::make(home, index));
  if (count != nullptr) *count = all;
}

cl_kernel clone_kernel(cl_kernel handle) {
  const kernel& original = kernel::from(handle);
  ref<kernel> clone = kernel::make(*original.source, original.index);
  clone->arguments = original.arguments;
  clone->listed = original.listed;
  clone->launch = original.launch;
  return hand_over(std::move(clone));
}

/// What the program passed to clSetKernelArg.
struct given_argument {
  size_t size;
  const void* value;

  /// Null unless it has a handle's size.
  template <typename Handle>
  [[nodiscard]] Handle as() const {
    Handle handle = nullptr;
    if (value != nullptr && size == sizeof(void*)) std::memcpy(static_cast<void*>(&handle), value, size);
    return handle;
  }

  /// For a parameter that the driver says nothing of.
  [[nodiscard]] v1::Parameter::Kind apparent_kind() const {
    if (value == nullptr) return v1::Parameter::KIND_LOCAL;
    if (const memory* passed = memory::find(as<cl_mem>()))
      return passed->info.image ? v1::Parameter::KIND_IMAGE : v1::Parameter::KIND_BUFFER;
    return sampler::find(as<cl_sampler>()) != nullptr ? v1::Parameter::KIND_SAMPLER : v1::Parameter::KIND_VALUE;
  }
};

/// A typedef hides the type, and then anything passes.
bool suits(const v1::Parameter& parameter, cl_mem_object_type type) {
  static const auto& names =
      *new std::map<std::string, cl_mem_object_type>{{"image1d_t", CL_MEM_OBJECT_IMAGE1D},
                                                     {"image1d_buffer_t", CL_MEM_OBJECT_IMAGE1D_BUFFER},
                                                     {"image1d_array_t", CL_MEM_OBJECT_IMAGE1D_ARRAY},
                                                     {"image2d_t", CL_MEM_OBJECT_IMAGE2D},
                                                     {"image2d_array_t", CL_MEM_OBJECT_IMAGE2D_ARRAY},
                                                     {"image3d_t", CL_MEM_OBJECT_IMAGE3D}};
  const auto declared = names.find(parameter.type());
  return declared == names.end() || declared->second == type;
}

void set_memory(kernel& subject, cl_uint index, const v1::Parameter& parameter, bool is_image,
                const given_argument& given) {
  require(given.size == sizeof(cl_mem), CL_INVALID_ARG_SIZE);
  kernel::argument_source& source = subject.arguments[index];
  if (!is_image && given.as<cl_mem>() == nullptr) {
    source = {.is_set = true};
    return subject.launch.set(index, {});
  }
  require(given.value != nullptr, CL_INVALID_ARG_VALUE);
  const std::uint64_t removals = handle_set<cl_mem>::get().removals();
  if (source.handle != nullptr && source.handle == given.as<cl_mem>() && source.removals == removals) return;
  const memory* passed = memory::find(given.as<cl_mem>());
  const context& home = *subject.source->owner;
  require(passed != nullptr && passed->info.image.has_value() == is_image && &passed->owner().target == &home.target,
          CL_INVALID_MEM_OBJECT);
  if (const std::optional<image_layout>& image = passed->info.image) {
    require(suits(parameter, image->shape.type()), CL_INVALID_MEM_OBJECT);
    const auto forbids = [&](cl_mem_flags flag, cl_kernel_arg_access_qualifier access) {
      return (passed->info.flags & flag) != 0 && parameter.access_qualifier() == access;
    };
    require(!forbids(CL_MEM_WRITE_ONLY, CL_KERNEL_ARG_ACCESS_READ_ONLY) &&
                !forbids(CL_MEM_READ_ONLY, CL_KERNEL_ARG_ACCESS_WRITE_ONLY),
            CL_INVALID_ARG_VALUE);
  }
  subject.launch.set(index,
                     {.kind = is_image ? wire::argument_kind::image : wire::argument_kind::buffer,
                      .offset = passed->info.range.offset,
                      .size = passed->info.range.size},
                     is_image ? passed->info.image->shape.SerializeAsString() : std::string{});
  source = {true, passed->data(), given.as<cl_mem>(), removals,
            (passed->info.flags & CL_MEM_READ_ONLY) != 0 || detail::is_only_read(parameter)};
}

void set_kernel_argument(cl_kernel handle, cl_uint index, size_t size, const void* value) {
  kernel& subject = kernel::from(handle);
  require(index < subject.arguments.size(), CL_INVALID_ARG_INDEX);
  const v1::Parameter& parameter = subject.signature().parameters(static_cast<int>(index));
  const given_argument given{size, value};
  switch (const auto kind =
              parameter.kind() != v1::Parameter::KIND_UNKNOWN ? parameter.kind() : given.apparent_kind()) {
    case v1::Parameter::KIND_BUFFER:
    case v1::Parameter::KIND_IMAGE:
      return set_memory(subject, index, parameter, kind == v1::Parameter::KIND_IMAGE, given);
    case v1::Parameter::KIND_LOCAL:
      require(value == nullptr, CL_INVALID_ARG_VALUE);
      require(size != 0, CL_INVALID_ARG_SIZE);
      subject.launch.set(index, {.kind = wire::argument_kind::local, .size = size});
      break;
    case v1::Parameter::KIND_VALUE:
      require(value != nullptr, CL_INVALID_ARG_VALUE);
      require(size != 0 && (parameter.size() == 0 || size == parameter.size()), CL_INVALID_ARG_SIZE);
      subject.launch.set_value(index, {static_cast<const char*>(value), size});
      break;
    case v1::Parameter::KIND_SAMPLER: {
      require(size == sizeof(cl_sampler), CL_INVALID_ARG_SIZE);
      require(value != nullptr, CL_INVALID_ARG_VALUE);
      const sampler* passed = sampler::find(given.as<cl_sampler>());
      require(passed != nullptr, CL_INVALID_SAMPLER);
      subject.launch.set(index, {wire::argument_kind::sampler}, passed->modes.SerializeAsString());
      break;
    }
    default: throw refusal{CL_INVALID_ARG_VALUE};
  }
  if (kernel::argument_source& source = subject.arguments[index]; !source.is_set || source.handle != nullptr)
    source = {.is_set = true};
}

answer kernel_info(cl_kernel handle, cl_kernel_info name) {
  const kernel& asked = kernel::from(handle);
  switch (name) {
    case CL_KERNEL_FUNCTION_NAME: return answer::text(asked.signature().name());
    case CL_KERNEL_NUM_ARGS: return answer::of<cl_uint>(static_cast<cl_uint>(asked.arguments.size()));
    case CL_KERNEL_REFERENCE_COUNT: return answer::of<cl_uint>(asked.references);
    case CL_KERNEL_CONTEXT: return answer::of<cl_context>(asked.source->owner->handle());
    case CL_KERNEL_PROGRAM: return answer::of<cl_program>(asked.source->handle());
    case CL_KERNEL_ATTRIBUTES: return answer::text(asked.signature().attributes());
    default: throw refusal{CL_INVALID_VALUE};
  }
}

answer argument_info(cl_kernel handle, cl_uint index, cl_kernel_arg_info name) {
  const kernel& asked = kernel::from(handle);
  require(index < asked.arguments.size(), CL_INVALID_ARG_INDEX);
  require(name >= CL_KERNEL_ARG_ADDRESS_QUALIFIER && name <= CL_KERNEL_ARG_NAME, CL_INVALID_VALUE);
  const v1::Parameter& parameter = asked.signature().parameters(static_cast<int>(index));
  require(parameter.kind() != v1::Parameter::KIND_UNKNOWN && asked.source->shows_arguments(),
          CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
  switch (name) {
    case CL_KERNEL_ARG_ADDRESS_QUALIFIER:
      return answer::of<cl_kernel_arg_address_qualifier>(parameter.address_qualifier());
    case CL_KERNEL_ARG_ACCESS_QUALIFIER:
      return answer::of<cl_kernel_arg_access_qualifier>(parameter.access_qualifier());
    case CL_KERNEL_ARG_TYPE_QUALIFIER: return answer::of<cl_kernel_arg_type_qualifier>(parameter.type_qualifier());
    case CL_KERNEL_ARG_TYPE_NAME: return answer::text(parameter.type());
    default: return answer::text(parameter.name());
  }
}

answer work_group_info(cl_kernel handle, cl_device_id target, cl_kernel_work_group_info name) {
  const kernel& asked = kernel::from(handle);
  if (target != nullptr) asked.source->owner->require_own({&target, 1});
  const v1::KernelSignature& signature = asked.signature();
  switch (name) {
    case CL_KERNEL_WORK_GROUP_SIZE: return answer::of<size_t>(signature.reported_work_group_size());
    case CL_KERNEL_COMPILE_WORK_GROUP_SIZE: {
      std::vector<size_t> required{signature.required_work_group_size().begin(),
                                   signature.required_work_group_size().end()};
      required.resize(3);
      return answer::list(required);
    }
    case CL_KERNEL_LOCAL_MEM_SIZE: {
      cl_ulong size = signature.local_memory_size();
      for (const wire::argument& each : asked.launch.arguments)
        size += each.kind == wire::argument_kind::local ? each.size : 0;
      return answer::of<cl_ulong>(size);
    }
    case CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE:
      return answer::of<size_t>(signature.preferred_work_group_multiple());
    case CL_KERNEL_PRIVATE_MEM_SIZE: return answer::of<cl_ulong>(signature.private_memory_size());
    case CL_KERNEL_SPILL_MEM_SIZE_INTEL: {
      require(asked.source->owner->target.info.sub_groups(), CL_INVALID_VALUE);
      v1::QueryRequest request;
      request.set_kernel(asked.index);
      request.set_name(name);
      request.set_count(1);
      return answer::list(asked.source->query(std::move(request)));
    }
    default: throw refusal{CL_INVALID_VALUE};
  }
}

}  // namespace

void add_kernel_entries(cl_icd_dispatch& table) {
  table.clCreateKernel = entry<create_kernel>;
  table.clCreateKernelsInProgram = entry<create_all_kernels>;
  table.clCloneKernel = entry<clone_kernel>;
  table.clRetainKernel = kernel::retain;
  table.clReleaseKernel = kernel::release;
  table.clSetKernelArg = entry<set_kernel_argument>;
  table.clGetKernelInfo = entry<kernel_info>;
  table.clGetKernelArgInfo = entry<argument_info>;
  table.clGetKernelWorkGroupInfo = entry<work_group_info>;
}

}  // namespace clmux::icd
