#pragma once

#include <algorithm>
#include <array>
#include <string_view>

#include "clmux/v1/device.pb.h"

namespace clmux::common {

/// An extension that adds no function to the API, and a run of clGetDeviceInfo queries.
struct query_extension {
  std::string_view name;
  std::uint32_t first;
  std::uint32_t last;
};

/// Those whose queries are in `v1::Device::answers`.
inline constexpr std::array query_extensions{
    query_extension{"cl_amd_device_attribute_query", 0x4030, 0x404C},
    query_extension{"cl_ext_float_atomics", 0x4231, 0x4233},
    query_extension{"cl_intel_device_attribute_query", 0x4250, 0x4256},
    query_extension{"cl_intel_required_subgroup_size", 0x4108, 0x4108},
    query_extension{"cl_khr_device_uuid", 0x106A, 0x106E},
    query_extension{"cl_khr_integer_dot_product", 0x1073, 0x1075},
    query_extension{"cl_khr_pci_bus_info", 0x410F, 0x410F},
    query_extension{"cl_nv_device_attribute_query", 0x4000, 0x400A},
};

/// The answer to a numeric clGetDeviceInfo query, or 0 if the driver gave none.
inline std::uint64_t number_of(const v1::Device& device, std::uint32_t query) {
  const auto found = device.numbers().find(query);
  return found != device.numbers().end() ? found->second : 0;
}

/// CL_DEVICE_GLOBAL_MEM_SIZE, or 0 if the driver gave none.
inline std::uint64_t memory_size_of(const v1::Device& device) { return number_of(device, 0x101F); }

inline bool has_extension(const v1::Device& device, std::string_view name) {
  return std::ranges::find(device.extensions(), name) != device.extensions().end();
}

}  // namespace clmux::common
