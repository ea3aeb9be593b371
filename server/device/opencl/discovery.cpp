#include "server/device/opencl/discovery.hpp"

#include <algorithm>
#include <cstring>
#include <sstream>

#include <fmt/format.h>

#include "common/base/text.hpp"
#include "server/device/driver.hpp"
#include "server/device/opencl/placement.hpp"
#include "server/device/opencl/program_access.hpp"

namespace clmux::server {
namespace {

struct found_device {
  cl::Platform platform;
  std::uint32_t platform_index;
  cl::Device device;
};

std::vector<found_device> find_devices() {
  std::vector<found_device> found;
  std::vector<cl::Platform> platforms;
  cl::Platform::get(&platforms);
  for (std::uint32_t index = 0; index < platforms.size(); ++index) {
    std::vector<cl::Device> devices;
    platforms[index].getDevices(CL_DEVICE_TYPE_ALL, &devices);
    for (const cl::Device& device : devices) found.push_back({platforms[index], index, device});
  }
  return found;
}

void add_words(const std::string& text, google::protobuf::RepeatedPtrField<std::string>& words) {
  std::istringstream stream{text};
  for (std::string word; stream >> word;) *words.Add() = word;
}

/// Empty if the driver does not know the query, or its answer is not one number.
std::optional<std::uint64_t> ask_number(const cl::Device& device, cl_device_info query) {
  std::uint64_t wide = 0;
  std::size_t size = 0;
  if (clGetDeviceInfo(device(), query, sizeof wide, &wide, &size) != CL_SUCCESS) return std::nullopt;
  if (size == sizeof wide) return wide;
  if (size != sizeof(std::uint32_t)) return std::nullopt;
  std::uint32_t narrow = 0;
  std::memcpy(&narrow, &wide, sizeof narrow);
  return narrow;
}

/// The first and the last of some consecutive queries.
using query_run = std::pair<cl_device_info, cl_device_info>;

void add_numbers(const cl::Device& device, v1::Device& info) {
  for (const auto& [first, last] : std::initializer_list<query_run>{
           {CL_DEVICE_VENDOR_ID, CL_DEVICE_MAX_WORK_GROUP_SIZE},
           {CL_DEVICE_PREFERRED_VECTOR_WIDTH_CHAR, CL_DEVICE_QUEUE_ON_HOST_PROPERTIES},
           {CL_DEVICE_DOUBLE_FP_CONFIG, CL_DEVICE_NATIVE_VECTOR_WIDTH_HALF},
           {CL_DEVICE_LINKER_AVAILABLE, CL_DEVICE_LINKER_AVAILABLE},
           {CL_DEVICE_IMAGE_MAX_BUFFER_SIZE, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE},
           {CL_DEVICE_PREFERRED_INTEROP_USER_SYNC, CL_DEVICE_PRINTF_BUFFER_SIZE},
           {CL_DEVICE_MAX_READ_WRITE_IMAGE_ARGS, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE},
           {CL_DEVICE_SVM_CAPABILITIES, CL_DEVICE_GLOBAL_VARIABLE_PREFERRED_TOTAL_SIZE},
           {CL_DEVICE_PREFERRED_PLATFORM_ATOMIC_ALIGNMENT, CL_DEVICE_PREFERRED_LOCAL_ATOMIC_ALIGNMENT},
           {CL_DEVICE_MAX_NUM_SUB_GROUPS, CL_DEVICE_SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS},
           {CL_DEVICE_ATOMIC_MEMORY_CAPABILITIES, CL_DEVICE_ATOMIC_FENCE_CAPABILITIES},
           {CL_DEVICE_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT},
       }) {
    for (cl_device_info query = first; query <= last; ++query) {
      if (const auto answer = ask_number(device, query)) (*info.mutable_numbers())[query] = *answer;
    }
  }
}

void add_answers(const cl::Device& device, v1::Device& info) {
  std::vector<query_run> runs;
  for (const cl_device_info query :
       {CL_DEVICE_PROFILE, CL_DEVICE_OPENCL_C_VERSION, CL_DEVICE_IL_VERSION, CL_DEVICE_EXTENSIONS_WITH_VERSION,
        CL_DEVICE_OPENCL_C_ALL_VERSIONS, CL_DEVICE_OPENCL_C_FEATURES})
    runs.emplace_back(query, query);
  for (const common::query_extension& extension : common::query_extensions) {
    if (has_extension(info, extension.name)) runs.emplace_back(extension.first, extension.last);
  }
  for (const auto& [first, last] : runs) {
    for (cl_device_info query = first; query <= last; ++query) {
      std::size_t size = 0;
      if (clGetDeviceInfo(device(), query, 0, nullptr, &size) != CL_SUCCESS) continue;
      std::string answer(size, '\0');
      if (clGetDeviceInfo(device(), query, size, answer.data(), nullptr) == CL_SUCCESS)
        (*info.mutable_answers())[query] = std::move(answer);
    }
  }
}

void add_image_formats(const cl::Context& context, v1::Device& info) {
  if (common::number_of(info, CL_DEVICE_IMAGE_SUPPORT) == CL_FALSE) return;
  for (cl_mem_object_type type = CL_MEM_OBJECT_IMAGE2D; type <= CL_MEM_OBJECT_IMAGE1D_BUFFER; ++type) {
    for (const cl_mem_flags access :
         {CL_MEM_READ_WRITE, CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY, CL_MEM_KERNEL_READ_AND_WRITE}) {
      std::vector<cl::ImageFormat> formats;
      context.getSupportedImageFormats(access, type, &formats);
      v1::ImageFormats& listed = *info.add_image_formats();
      listed.set_type(type);
      listed.set_access(access);
      for (const cl::ImageFormat& format : formats) {
        listed.add_formats(format.image_channel_order);
        listed.add_formats(format.image_channel_data_type);
      }
    }
  }
}

v1::DeviceType type_of(const cl::Device& device) {
  const cl_device_type type = device.getInfo<CL_DEVICE_TYPE>();
  if ((type & CL_DEVICE_TYPE_GPU) != 0) return v1::DEVICE_TYPE_GPU;
  if ((type & CL_DEVICE_TYPE_ACCELERATOR) != 0) return v1::DEVICE_TYPE_ACCELERATOR;
  return (type & CL_DEVICE_TYPE_CPU) != 0 ? v1::DEVICE_TYPE_CPU : v1::DEVICE_TYPE_UNSPECIFIED;
}

/// Nothing unless the driver gave an answer of that size.
template <typename Answer>
std::optional<Answer> answer_as(const v1::Device& info, cl_device_info query) {
  const auto found = info.answers().find(query);
  if (found == info.answers().end() || found->second.size() != sizeof(Answer)) return std::nullopt;
  Answer answer{};
  std::memcpy(&answer, found->second.data(), sizeof answer);
  return answer;
}

std::string uuid_of(const v1::Device& info) {
  using bytes = std::array<cl_uchar, CL_UUID_SIZE_KHR>;
  const bytes uuid = answer_as<bytes>(info, CL_DEVICE_UUID_KHR).value_or(bytes{});
  if (uuid == bytes{}) return {};
  std::string text = fmt::format("{:02x}", fmt::join(uuid, ""));
  for (const std::size_t dash : {8U, 13U, 18U, 23U}) text.insert(dash, "-");
  return text;
}

std::string pci_address_of(const v1::Device& info) {
  const auto text = [](cl_uint domain, cl_uint bus, cl_uint device, cl_uint function) {
    return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
  };
  if (const auto pci = answer_as<cl_device_pci_bus_info_khr>(info, CL_DEVICE_PCI_BUS_INFO_KHR))
    return text(pci->pci_domain, pci->pci_bus, pci->pci_device, pci->pci_function);
  if (const auto amd = answer_as<cl_device_topology_amd>(info, CL_DEVICE_TOPOLOGY_AMD);
      amd && amd->raw.type == CL_DEVICE_TOPOLOGY_TYPE_PCIE_AMD) {
    return text(0, static_cast<cl_uchar>(amd->pcie.bus), static_cast<cl_uchar>(amd->pcie.device),
                static_cast<cl_uchar>(amd->pcie.function));
  }
  constexpr cl_device_info nvidia_bus = 0x4008;
  constexpr cl_device_info nvidia_slot = 0x4009;
  constexpr cl_device_info nvidia_domain = 0x400A;
  const auto bus = answer_as<cl_uint>(info, nvidia_bus);
  const auto slot = answer_as<cl_uint>(info, nvidia_slot);
  return bus && slot ? text(answer_as<cl_uint>(info, nvidia_domain).value_or(0), *bus, *slot >> 3, *slot & 7) : "";
}

bool are_twins(const v1::Device& one, const v1::Device& other) {
  return one.platform().name() == other.platform().name() && one.name() == other.name() && one.uuid() == other.uuid() &&
         one.pci_address() == other.pci_address();
}

/// The features that are optional in OpenCL 3.0. An older device cannot say which it has, and NVIDIA's kernels may run
/// through CUDA, where the driver's answers would not hold.
void add_optional_features(const found_device& found, v1::Device& info) {
  if (info.version() < "OpenCL 3" || is_nvidia(info)) return;
  info.set_sub_groups(common::number_of(info, CL_DEVICE_MAX_NUM_SUB_GROUPS) != 0);
  info.set_uneven_work_groups(ask_number(found.device, CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT) == CL_TRUE);
  info.set_variables(common::number_of(info, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE) != 0);
  info.set_named_variables(info.variables() && info.type() == v1::DEVICE_TYPE_CPU && names_variables(found.platform));
  info.set_shared_addresses(info.in_place() && info.any_offset_in_place() &&
                            common::number_of(info, CL_DEVICE_ADDRESS_BITS) == 64);
}

v1::Device describe(const found_device& found) {
  v1::Device info;
  v1::Platform& platform = *info.mutable_platform();
  platform.set_index(found.platform_index);
  platform.set_name(found.platform.getInfo<CL_PLATFORM_NAME>());
  platform.set_vendor(found.platform.getInfo<CL_PLATFORM_VENDOR>());
  platform.set_version(found.platform.getInfo<CL_PLATFORM_VERSION>());
  platform.set_profile(found.platform.getInfo<CL_PLATFORM_PROFILE>());
  add_words(found.platform.getInfo<CL_PLATFORM_EXTENSIONS>(), *platform.mutable_extensions());

  const cl::Device& device = found.device;
  info.set_type(type_of(device));
  info.set_name(device.getInfo<CL_DEVICE_NAME>());
  info.set_vendor(device.getInfo<CL_DEVICE_VENDOR>());
  info.set_version(device.getInfo<CL_DEVICE_VERSION>());
  info.set_driver_version(device.getInfo<CL_DRIVER_VERSION>());
  add_words(device.getInfo<CL_DEVICE_EXTENSIONS>(), *info.mutable_extensions());
  add_numbers(device, info);
  add_answers(device, info);
  info.set_uuid(uuid_of(info));
  info.set_pci_address(pci_address_of(info));
  for (const std::size_t size : device.getInfo<CL_DEVICE_MAX_WORK_ITEM_SIZES>()) info.add_max_work_item_sizes(size);
  info.set_local_memory_size(device.getInfo<CL_DEVICE_LOCAL_MEM_SIZE>());
  // llvmpipe allocates what a kernel asks for. Kernels that were fitted to the 32 KiB that it states can ask for more.
  if (platform.name() == "rusticl" && info.type() == v1::DEVICE_TYPE_CPU)
    info.set_local_memory_size(std::size_t{1} << 20);
  info.set_max_allocation_size(device.getInfo<CL_DEVICE_MAX_MEM_ALLOC_SIZE>());
  info.set_base_alignment(std::max(1U, device.getInfo<CL_DEVICE_MEM_BASE_ADDR_ALIGN>() / 8));
  info.set_any_offset(is_nvidia(info));
  info.set_has_compiler(device.getInfo<CL_DEVICE_COMPILER_AVAILABLE>() != CL_FALSE);
  info.set_accepts_spirv(device.getInfo<CL_DEVICE_IL_VERSION>().find("SPIR-V") != std::string::npos);
  info.set_has_locations(find_placement(found.platform, info) != nullptr);

  // Other devices that report unified memory may still cache it, or copy what is not aligned to their liking.
  info.set_in_place(info.type() == v1::DEVICE_TYPE_CPU && ask_number(device, CL_DEVICE_HOST_UNIFIED_MEMORY) == CL_TRUE);
  // PoCL takes any host address as SVM, though it does not say so.
  const std::uint64_t svm = ask_number(device, CL_DEVICE_SVM_CAPABILITIES).value_or(0);
  info.set_any_offset_in_place((svm & CL_DEVICE_SVM_FINE_GRAIN_SYSTEM) != 0 || (is_pocl(info) && svm != 0));
  add_optional_features(found, info);
  return info;
}

}  // namespace

v1::DeviceList discover_devices() {
  v1::DeviceList list;
  std::uint32_t index = 0;
  for (const found_device& found : find_devices()) {
    v1::Device info = describe(found);
    info.set_index(index++);
    const auto is_twin = [&](const v1::Device& earlier) { return are_twins(earlier, info); };
    info.set_earlier_twins(static_cast<std::uint32_t>(std::ranges::count_if(list.devices(), is_twin)));
    *list.add_devices() = std::move(info);
  }
  return list;
}

common::result<open_device> open_listed_device(const v1::Device& info) {
  // This process may see fewer devices than the lister did, or the same in another order.
  std::vector<found_device> twins = find_devices();
  std::erase_if(twins, [&](const found_device& each) { return !are_twins(describe(each), info); });
  const std::string name = common::printable(info.name());
  if (info.earlier_twins() >= twins.size()) {
    return common::fail(
        common::error_code::device_lost,
        "the drivers no longer offer device {}, '{}': restart clmuxd, so that it lists the devices again", info.index(),
        name);
  }
  const found_device& found = twins[info.earlier_twins()];
  const std::array<cl_context_properties, 3> properties{CL_CONTEXT_PLATFORM,
                                                        reinterpret_cast<cl_context_properties>(found.platform()), 0};
  cl_int status = CL_SUCCESS;
  cl::Context context{found.device, properties.data(), nullptr, nullptr, &status};
  if (status != CL_SUCCESS) {
    return common::fail(common::error_code::runtime,
                        "the driver could not open '{}': {}. If it admits only one process, end the one that has it, "
                        "and use `shared` isolation",
                        name, common::driver_status_text(status));
  }
  open_device opened{found.platform, found.device, std::move(context), info};
  add_image_formats(opened.context, opened.info);
  return opened;
}

}  // namespace clmux::server
