#include "client/icd/objects/platform.hpp"

#include <cstdio>

#include "client/icd/entry.hpp"
#include "client/icd/objects/features.hpp"
#include "common/base/text.hpp"
#include "common/protocol/device_filter.hpp"
#include "common/protocol/handshake.hpp"

namespace clmux::icd {
namespace {

/// A daemon that is stuck must not keep programs from the native drivers for long. A container with a grant has none.
constexpr std::chrono::seconds listing_time{15};

std::vector<platform*> list_platforms() {
  const std::string directory = common::daemon_directory();
  const common::result<v1::DeviceList> listed =
      common::list_devices(directory, common::is_granted(directory) ? common::answer_time : listing_time);
  // A node with no daemon is no cause for a message.
  if (!listed && listed.error().code == common::error_code::limit_exceeded)
    std::fprintf(stderr, "clmux: %s\n", common::printable(listed.error().message).c_str());
  if (!listed) return {};
  std::vector<platform*> found;
  for (const v1::Device& info : listed->devices()) {
    if (common::matches_any(info, common::device_filter()))
      found.push_back(platform::make(info, detail::attachment::to(directory, info)).detach());
  }
  return found;
}

void get_platform_ids(cl_uint room, cl_platform_id* into, cl_uint* count) {
  require(into != nullptr || count != nullptr, CL_INVALID_VALUE);
  std::vector<cl_platform_id> handles;
  for (platform* each : platform::all()) handles.push_back(each->handle());
  deliver_list(handles, room, into, count);
  require(!handles.empty(), CL_PLATFORM_NOT_FOUND_KHR);
}

/// The vendor and the rest of the version are the driver's, since programs choose platforms and workarounds by them.
answer platform_info(cl_platform_id handle, cl_platform_info name) {
  const v1::Device& info = platform::from(handle).target.info;
  const std::vector<cl_name_version> extensions{{CL_MAKE_VERSION(1, 0, 0), "cl_khr_icd"}};
  switch (name) {
    case CL_PLATFORM_NAME: return answer::text("clmux: " + info.name());
    case CL_PLATFORM_VENDOR: return answer::text(info.platform().vendor());
    case CL_PLATFORM_PROFILE: return answer::text(info.platform().profile());
    case CL_PLATFORM_VERSION: return answer::text(as_opencl_3(info.platform().version()) + " (through clmux)");
    case CL_PLATFORM_NUMERIC_VERSION: return answer::of<cl_version>(CL_MAKE_VERSION(3, 0, 0));
    case CL_PLATFORM_EXTENSIONS: return answer::text(names_in(extensions));
    case CL_PLATFORM_EXTENSIONS_WITH_VERSION: return answer::list(extensions);
    case CL_PLATFORM_HOST_TIMER_RESOLUTION: return answer::of<cl_ulong>(1);
    case CL_PLATFORM_ICD_SUFFIX_KHR: return answer::text("CLMUX");
    default: throw refusal{CL_INVALID_VALUE};
  }
}

void get_device_ids(cl_platform_id handle, cl_device_type type, cl_uint room, cl_device_id* into, cl_uint* count) {
  device& target = platform::from(handle).target;
  const bool found = target.is_of_type(type);
  require(into != nullptr || count != nullptr, CL_INVALID_VALUE);
  deliver_list(std::vector(found ? 1 : 0, target.handle()), room, into, count);
  require(found, CL_DEVICE_NOT_FOUND);
}

void* find_extension(const char* name) {
  const std::string_view wanted = name != nullptr ? name : "";
  const cl_icd_dispatch& table = dispatch_table();
  if (wanted == "clIcdGetPlatformIDsKHR") return reinterpret_cast<void*>(table.clGetPlatformIDs);
  if (wanted == "clCreateProgramWithILKHR") return reinterpret_cast<void*>(table.clCreateProgramWithIL);
  if (wanted == "clCreateBufferWithPropertiesINTEL") return reinterpret_cast<void*>(table.clCreateBufferWithProperties);
  return nullptr;
}

/// The entry points of the extensions that only some devices have, with a table for each feature.
struct optional_functions {
  optional_functions() {
    sub_groups.add<decltype(cl_icd_dispatch::clGetKernelSubGroupInfoKHR)>("clGetKernelSubGroupInfoKHR",
                                                                          dispatch_table().clGetKernelSubGroupInfoKHR);
    add_variable_functions(variables);
    add_allocation_functions(pointers);
    add_kernel_pointer_functions(pointers);
    add_pointer_command_functions(pointers);
  }

  function_table sub_groups;
  function_table variables;
  function_table pointers;
};

/// Gives null for a feature that the device lacks, since programs test for a feature by looking its function up.
void* find_extension_for(cl_platform_id handle, const char* name) {
  if (!platform::is_one(handle) || name == nullptr) return nullptr;
  // Never destroyed: a program may call from the destructor of a static.
  static const auto& functions = *new optional_functions;
  const v1::Device& info = platform::from(handle).target.info;
  void* found = info.sub_groups() ? functions.sub_groups.find(name) : nullptr;
  if (found == nullptr && info.named_variables()) found = functions.variables.find(name);
  if (found == nullptr && info.shared_addresses()) found = functions.pointers.find(name);
  return found != nullptr ? found : find_extension(name);
}

}  // namespace

const std::vector<platform*>& platform::all() {
  static const auto& platforms = *new std::vector{list_platforms()};
  return platforms;
}

void add_platform_entries(cl_icd_dispatch& table) {
  table.clGetPlatformIDs = entry<get_platform_ids>;
  table.clGetPlatformInfo = entry<platform_info>;
  table.clGetDeviceIDs = entry<get_device_ids>;
  table.clGetExtensionFunctionAddress = find_extension;
  table.clGetExtensionFunctionAddressForPlatform = [](cl_platform_id handle, const char* name) {
    void* found = nullptr;
    status_of([&] { found = find_extension_for(handle, name); });
    return found;
  };
  table.clUnloadCompiler = [] { return CL_SUCCESS; };
  table.clUnloadPlatformCompiler = [](cl_platform_id handle) {
    return platform::is_one(handle) ? CL_SUCCESS : CL_INVALID_PLATFORM;
  };
}

}  // namespace clmux::icd
