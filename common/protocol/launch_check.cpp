#include "common/protocol/launch_check.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "common/base/text.hpp"
#include "common/protocol/images.hpp"

namespace clmux::common {
namespace {

using sizes = google::protobuf::RepeatedField<std::uint64_t>;

/// The most bytes of by-value arguments in one launch; drivers take between 1 and 32 KiB.
constexpr std::size_t max_value_bytes = std::size_t{32} << 10;
/// Drivers count work-groups in 32 bits, and some abort past that.
constexpr std::uint64_t max_work_groups = std::numeric_limits<std::uint32_t>::max();

/// In SYCL's order, as the user wrote it.
std::string range_text(const sizes& range) {
  return fmt::format("{{{}}}", fmt::join(range.rbegin(), range.rend(), ", "));
}

/// What the parameter takes, if that is not what it was given.
const char* unmet_need(const v1::Parameter& parameter, const v1::Argument& argument) {
  switch (parameter.kind()) {
    case v1::Parameter::KIND_BUFFER:
      return (argument.has_buffer() || argument.value_case() == v1::Argument::VALUE_NOT_SET) && !argument.has_image()
                 ? nullptr
                 : "an accessor or a USM pointer";
    case v1::Parameter::KIND_LOCAL: return argument.has_local_size() ? nullptr : "a local_accessor";
    case v1::Parameter::KIND_VALUE: return argument.has_bytes() ? nullptr : "a value";
    case v1::Parameter::KIND_IMAGE:
      return argument.has_image() ? nullptr : "an image, which only OpenCL programs can pass: use a buffer";
    case v1::Parameter::KIND_SAMPLER:
      return argument.has_sampler() ? nullptr : "a sampler, which only OpenCL programs can pass: use a buffer";
    case v1::Parameter::KIND_OPAQUE: return "a pipe or a queue, which clmux does not have: use a buffer";
    default: return nullptr;
  }
}

result<> check_argument(const v1::Argument& argument, int index, const v1::KernelSignature& kernel,
                        const v1::Device& device) {
  constexpr auto code = error_code::kernel_argument;
  const v1::Parameter& parameter = kernel.parameters(index);
  if (const char* need = unmet_need(parameter, argument)) {
    const char* given = argument.has_bytes() ? "a value" : argument.has_local_size() ? "a local_accessor" : "a pointer";
    return fail(code, "{} was given {}, but takes {}", parameter_text(kernel, index), given, need);
  }
  const std::size_t size = argument.bytes().size();
  if (argument.has_bytes() && (size == 0 || (parameter.size() != 0 && size != parameter.size()))) {
    return fail(code, "{} takes {} bytes, but was given {}: pass a value of the same type",
                parameter_text(kernel, index), parameter.size(), size);
  }
  if ((argument.has_image() && (!argument.has_buffer() || size_of(argument.image()) != argument.size())) ||
      (argument.has_sampler() && !is_valid(argument.sampler())))
    return fail(code, "{} was given an image or a sampler that cannot exist", parameter_text(kernel, index));
  const bool any_offset = device.in_place() && device.any_offset_in_place() && !argument.has_image();
  if (!any_offset && argument.offset() % device.base_alignment() != 0) {
    return fail(code,
                "{} points {} bytes into its allocation, and this device needs a multiple of {}: pass the start, and "
                "the offset as a value",
                parameter_text(kernel, index), argument.offset(), device.base_alignment());
  }
  return {};
}

result<> check_arguments(const v1::Launch& launch, const v1::KernelSignature& kernel, const v1::Device& device) {
  constexpr auto code = error_code::kernel_argument;
  if (launch.arguments_size() < kernel.parameters_size()) {
    return fail(code, "{} was not set: the kernel takes {} arguments", parameter_text(kernel, launch.arguments_size()),
                kernel.parameters_size());
  }
  if (launch.arguments_size() > kernel.parameters_size()) {
    return fail(code, "kernel '{}' takes {} arguments, but was given {}", printable(kernel.name()),
                kernel.parameters_size(), launch.arguments_size());
  }
  std::uint64_t local_bytes = kernel.local_memory_size();
  std::size_t value_bytes = 0;
  for (int index = 0; index < launch.arguments_size(); ++index) {
    const v1::Argument& argument = launch.arguments(index);
    if (auto checked = check_argument(argument, index, kernel, device); !checked) return checked;
    value_bytes += argument.bytes().size();
    local_bytes += std::min(argument.local_size(), device.local_memory_size() + 1);
  }
  if (local_bytes > device.local_memory_size()) {
    return fail(code, "kernel '{}' would use more than the device's {} of local memory: use smaller local arrays",
                printable(kernel.name()), size_text(device.local_memory_size()));
  }
  if (value_bytes > max_value_bytes) {
    return fail(code, "kernel '{}' is passed {} by value, and the limit is {}: use a buffer", printable(kernel.name()),
                size_text(value_bytes), size_text(max_value_bytes));
  }
  return {};
}

/// Why the work-group cannot be, or nothing.
std::string work_group_fault(const v1::Launch& launch, const v1::KernelSignature& kernel, const v1::Device& device) {
  const sizes& local = launch.local_size();
  const sizes& required = kernel.required_work_group_size();
  for (int axis = 0; axis < required.size(); ++axis) {
    if (required[axis] != (axis < local.size() ? local[axis] : 1)) {
      sizes shown = required;
      while (shown.size() > launch.global_size_size() && shown[shown.size() - 1] == 1) shown.RemoveLast();
      return fmt::format("the kernel requires work-groups of {}", range_text(shown));
    }
  }
  std::uint64_t items = 1;
  for (int axis = 0; axis < local.size(); ++axis) {
    const std::uint64_t most = axis < device.max_work_item_sizes_size() ? device.max_work_item_sizes(axis) : 1;
    if (local[axis] == 0 || local[axis] > most) {
      return fmt::format("dimension {} of a work-group must be from 1 to {}", local.size() - 1 - axis, most);
    }
    if (launch.global_size(axis) % local[axis] != 0) return "the global range must be a multiple of the local range";
    if (__builtin_mul_overflow(items, local[axis], &items) || items > kernel.max_work_group_size()) {
      return fmt::format("a work-group of this kernel has at most {} items", kernel.max_work_group_size());
    }
  }
  return {};
}

std::string range_fault(const v1::Launch& launch, const v1::KernelSignature& kernel, const v1::Device& device) {
  const int axes = launch.global_size_size();
  const auto fits = [&](const sizes& other) { return other.empty() || other.size() == axes; };
  if (axes < 1 || axes > 3 || !fits(launch.local_size()) || !fits(launch.global_offset())) {
    return "its ranges must all have the same 1 to 3 dimensions";
  }
  if (is_empty(launch)) return {};
  if (std::string fault = work_group_fault(launch, kernel, device); !fault.empty()) return fault;
  // With no local range, the driver may choose work-groups of one item.
  std::uint64_t groups = 1;
  for (int axis = 0; axis < axes; ++axis) {
    const std::uint64_t global = launch.global_size(axis);
    const std::uint64_t across = launch.local_size().empty() ? global : global / launch.local_size(axis);
    if (__builtin_mul_overflow(groups, across, &groups) || groups > max_work_groups) {
      return fmt::format("a launch has at most {} work-groups, or as many items with no local range", max_work_groups);
    }
    if (!launch.global_offset().empty() && launch.global_offset(axis) > ~global) return "its offset is too large";
  }
  return {};
}

}  // namespace

result<> check_launch(const v1::Launch& launch, const v1::KernelSignature& kernel, const v1::Device& device) {
  if (auto checked = check_arguments(launch, kernel, device); !checked) return checked;
  const std::string fault = range_fault(launch, kernel, device);
  if (fault.empty()) return {};
  const std::string groups = launch.local_size().empty() ? "" : " in work-groups of " + range_text(launch.local_size());
  return fail(error_code::nd_range, "cannot launch kernel '{}' over {}{}: {}", printable(kernel.name()),
              range_text(launch.global_size()), groups, fault);
}

std::string parameter_text(const v1::KernelSignature& kernel, int index) {
  const v1::Parameter& parameter =
      index < kernel.parameters_size() ? kernel.parameters(index) : v1::Parameter::default_instance();
  const std::string declared =
      parameter.name().empty() ? "" : fmt::format(" ({} {})", parameter.type(), parameter.name());
  return printable(fmt::format("argument {}{} of kernel '{}'", index, declared, kernel.name()));
}

bool is_empty(const v1::Launch& launch) {
  return std::ranges::find(launch.global_size(), 0U) != launch.global_size().end();
}

}  // namespace clmux::common
