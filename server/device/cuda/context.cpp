#include "server/device/cuda/context.hpp"

#include <fmt/format.h>
#include <boost/algorithm/string/erase.hpp>

#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

namespace clmux::server::cuda {
namespace {

common::error_code code_of(status given) {
  // Every call gives one of these once any kernel has faulted.
  constexpr std::array faults{700, 702, 710, 714, 715, 716, 717, 718, 719};
  if (std::ranges::count(faults, common::raw(given)) != 0) return common::error_code::device_lost;
  return given == status::out_of_memory ? common::error_code::memory_allocation : common::error_code::runtime;
}

}  // namespace

common::result<context> context::open(const api& calls, std::string_view uuid) {
  context made{calls};
  int count = 0;
  const auto listed = made.check(calls.init(0), "start").and_then([&] {
    return made.check(calls.device_count(&count), "list its devices");
  });
  if (!listed) return common::pass_on(listed);
  const std::string wanted = boost::erase_all_copy(std::string{uuid}, "-");
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    std::array<unsigned char, 16> found{};
    if (calls.device_get(&made.m_device, ordinal) != status::success ||
        calls.device_uuid(&found, made.m_device) != status::success ||
        fmt::format("{:02x}", fmt::join(found, "")) != wanted)
      continue;
    return made.check(calls.context_retain(&made.m_handle, made.m_device), "open the device").map([&] {
      made->priority_range(&made.m_lowest_priority, &made.m_highest_priority);
      return made;
    });
  }
  return common::fail(common::error_code::device_lost, "CUDA's driver has no device with the UUID '{}'", uuid);
}

unsigned context::attribute(device_attribute name) const {
  int value = 0;
  m_calls.device_attribute_get(&value, name, m_device);
  return static_cast<unsigned>(value);
}

common::result<> context::check(status given, std::string_view action) const {
  if (given == status::success) return {};
  const char* name = nullptr;
  m_calls.error_name(given, &name);
  auto failure = common::fail(code_of(given), "CUDA's driver could not {}: {} ({})", action,
                              name != nullptr ? name : "an unknown error", static_cast<int>(given));
  failure.value().driver_status = as_opencl_status(given);
  return failure;
}

std::int32_t as_opencl_status(status given) {
  constexpr std::int32_t nvidia_fault = -9999;
  switch (given) {
    case status::success: return CL_SUCCESS;
    case status::out_of_memory: return CL_MEM_OBJECT_ALLOCATION_FAILURE;
    case status::invalid_value:
    case status::launch_out_of_resources: return CL_OUT_OF_RESOURCES;
    default: return nvidia_fault;
  }
}

}  // namespace clmux::server::cuda
