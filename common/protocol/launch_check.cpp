#include "common/protocol/launch_check.hpp"

#include <algorithm>
#include <limits>

#include <fmt/format.h>

#include "common/base/text.hpp"
#include "common/protocol/constants.hpp"
#include "common/protocol/images.hpp"

namespace clmux::common {
namespace {

using wire::argument_kind;
using wire::sizes;

/// The most bytes of by-value arguments in one launch; drivers take between 1 and 32 KiB.
constexpr std::size_t max_value_bytes = std::size_t{32} << 10;
/// All of its arguments must fit in one entry, beside its edges.
constexpr std::size_t max_argument_bytes = max_entry_size - (std::size_t{20} << 10);

/// In SYCL's order, as the user wrote it.
std::string range_text(const sizes& range) {
  return fmt::format("{{{}}}", fmt::join(range.rbegin(), range.rend(), ", "));
}

/// What the parameter takes, if that is not what it was given.
const char* unmet_need(const v1::Parameter& parameter, argument_kind given) {
  switch (parameter.kind()) {
    case v1::Parameter::KIND_BUFFER:
      return given == argument_kind::buffer || given == argument_kind::null ? nullptr : "an accessor or a USM pointer";
    case v1::Parameter::KIND_LOCAL: return given == argument_kind::local ? nullptr : "a local_accessor";
    case v1::Parameter::KIND_VALUE: return given == argument_kind::value ? nullptr : "a value";
    case v1::Parameter::KIND_IMAGE:
      return given == argument_kind::image ? nullptr : "an image, which only OpenCL programs can pass: use a buffer";
    case v1::Parameter::KIND_SAMPLER:
      return given == argument_kind::sampler ? nullptr : "a sampler, which only OpenCL programs can pass: use a buffer";
    case v1::Parameter::KIND_OPAQUE: return "a pipe or a queue, which clmux does not have: use a buffer";
    default: return nullptr;
  }
}

enum class argument_fault : std::uint8_t { none, kind, size, shape, alignment };

argument_fault fault_of(const wire::launch& launch, const wire::argument& argument, const v1::Parameter& parameter,
                        const v1::Device& device) {
  if (unmet_need(parameter, argument.kind) != nullptr) return argument_fault::kind;
  switch (argument.kind) {
    case argument_kind::value: {
      const bool fits = argument.size != 0 && (parameter.size() == 0 || argument.size == parameter.size());
      // One that is too long to be whole is refused with the total.
      const bool is_whole = argument.size == argument.data_size || argument.size > max_value_bytes;
      return fits && is_whole ? argument_fault::none : argument_fault::size;
    }
    case argument_kind::sampler:
      return is_valid(launch.message_of<v1::Sampler>(argument)) ? argument_fault::none : argument_fault::shape;
    case argument_kind::image:
      if (size_of(launch.message_of<v1::Image>(argument)) != argument.size) return argument_fault::shape;
      break;
    case argument_kind::buffer:
      if (argument.offset == 0 || device.any_offset() || (device.in_place() && device.any_offset_in_place()))
        return argument_fault::none;
      break;
    default: return argument_fault::none;
  }
  return argument.offset % device.base_alignment() == 0 ? argument_fault::none : argument_fault::alignment;
}

tl::unexpected<error> refuse(argument_fault fault, const wire::argument& argument, int index,
                             const v1::KernelSignature& kernel, const v1::Device& device) {
  constexpr auto code = error_code::kernel_argument;
  const v1::Parameter& parameter = kernel.parameters(index);
  const std::string subject = parameter_text(kernel, index);
  if (fault == argument_fault::kind) {
    const char* given = argument.kind == argument_kind::value   ? "a value"
                        : argument.kind == argument_kind::local ? "a local_accessor"
                                                                : "a pointer";
    return fail(code, "{} was given {}, but takes {}", subject, given, unmet_need(parameter, argument.kind));
  }
  if (fault == argument_fault::size) {
    return fail(code, "{} takes {} bytes, but was given {}: pass a value of the same type", subject, parameter.size(),
                argument.size);
  }
  if (fault == argument_fault::shape)
    return fail(code, "{} was given an image or a sampler that cannot exist", subject);
  return fail(code,
              "{} points {} bytes into its allocation, and this device needs a multiple of {}: pass the start, and "
              "the offset as a value",
              subject, argument.offset, device.base_alignment());
}

result<> check_arguments(const wire::launch& launch, const v1::KernelSignature& kernel, const v1::Device& device) {
  constexpr auto code = error_code::kernel_argument;
  const auto given = static_cast<int>(launch.arguments.size());
  if (given < kernel.parameters_size()) {
    return fail(code, "{} was not set: the kernel takes {} arguments", parameter_text(kernel, given),
                kernel.parameters_size());
  }
  if (given > kernel.parameters_size()) {
    return fail(code, "kernel '{}' takes {} arguments, but was given {}", printable(kernel.name()),
                kernel.parameters_size(), given);
  }
  std::uint64_t local_bytes = kernel.local_memory_size();
  std::uint64_t value_bytes = 0;
  for (int index = 0; index < given; ++index) {
    const wire::argument& argument = launch.arguments[static_cast<std::size_t>(index)];
    if (const argument_fault fault = fault_of(launch, argument, kernel.parameters(index), device);
        fault != argument_fault::none)
      return refuse(fault, argument, index, kernel, device);
    if (argument.kind == argument_kind::value) value_bytes += std::min(argument.size, std::uint64_t{1} << 40);
    if (argument.kind == argument_kind::local) local_bytes += std::min(argument.size, device.local_memory_size() + 1);
  }
  if (local_bytes > device.local_memory_size()) {
    return fail(code, "kernel '{}' would use more than the device's {} of local memory: use smaller local arrays",
                printable(kernel.name()), size_text(device.local_memory_size()));
  }
  if (value_bytes > max_value_bytes) {
    return fail(code, "kernel '{}' is passed {} by value, and the limit is {}: use a buffer", printable(kernel.name()),
                size_text(value_bytes), size_text(max_value_bytes));
  }
  if (launch.arguments.size() * sizeof(wire::argument) + launch.data.size() > max_argument_bytes) {
    return fail(code, "the {} arguments of kernel '{}' take more than {}: pass fewer, or put them in a buffer", given,
                printable(kernel.name()), size_text(max_argument_bytes));
  }
  return {};
}

/// Why the work-group cannot be, or nothing.
std::string work_group_fault(const wire::launch& launch, const v1::KernelSignature& kernel, const v1::Device& device,
                             work_groups allowed) {
  const sizes& local = launch.local;
  const auto& required = kernel.required_work_group_size();
  for (std::size_t axis = 0; std::cmp_less(axis, required.size()); ++axis) {
    if (required[static_cast<int>(axis)] != (axis < local.size() ? local[axis] : 1)) {
      sizes shown(required.begin(), required.end());
      while (shown.size() > launch.global.size() && shown.back() == 1) shown.pop_back();
      return fmt::format("the kernel requires work-groups of {}", range_text(shown));
    }
  }
  std::uint64_t items = 1;
  for (std::size_t axis = 0; axis < local.size(); ++axis) {
    const auto& limits = device.max_work_item_sizes();
    const std::uint64_t most = std::cmp_less(axis, limits.size()) ? limits[static_cast<int>(axis)] : 1;
    if (local[axis] == 0 || local[axis] > most) {
      return fmt::format("dimension {} of a work-group must be from 1 to {}", local.size() - 1 - axis, most);
    }
    if (allowed == work_groups::even && launch.global[axis] % local[axis] != 0)
      return "the global range must be a multiple of the local range";
    if (__builtin_mul_overflow(items, local[axis], &items) || items > kernel.max_work_group_size()) {
      return fmt::format("a work-group of this kernel has at most {} items", kernel.max_work_group_size());
    }
  }
  return {};
}

std::string range_fault(const wire::launch& launch, const v1::KernelSignature& kernel, const v1::Device& device,
                        work_groups allowed) {
  const std::size_t axes = launch.global.size();
  const auto fits = [&](const sizes& other) { return other.empty() || other.size() == axes; };
  if (axes == 0 || !fits(launch.local) || !fits(launch.offset)) {
    return "its ranges must all have the same 1 to 3 dimensions";
  }
  if (launch.is_empty()) return {};
  if (std::string fault = work_group_fault(launch, kernel, device, allowed); !fault.empty()) return fault;
  // With no local range, the driver may choose work-groups of one item.
  std::uint64_t groups = 1;
  for (std::size_t axis = 0; axis < axes; ++axis) {
    const std::uint64_t global = launch.global[axis];
    const std::uint64_t across = launch.local.empty() ? global : (global - 1) / launch.local[axis] + 1;
    if (__builtin_mul_overflow(groups, across, &groups) || groups > max_work_groups) {
      return fmt::format("a launch has at most {} work-groups: use larger ones, and a range that they divide",
                         max_work_groups);
    }
    if (!launch.offset.empty() && launch.offset[axis] > ~global) return "its offset is too large";
  }
  return {};
}

}  // namespace

result<> check_launch(const wire::launch& launch, const v1::KernelSignature& kernel, const v1::Device& device,
                      work_groups allowed) {
  if (auto checked = check_arguments(launch, kernel, device); !checked) return checked;
  const std::string fault =
      range_fault(launch, kernel, device, device.uneven_work_groups() ? allowed : work_groups::even);
  if (fault.empty()) return {};
  const std::string groups = launch.local.empty() ? "" : " in work-groups of " + range_text(launch.local);
  return fail(error_code::nd_range, "cannot launch kernel '{}' over {}{}: {}", printable(kernel.name()),
              range_text(launch.global), groups, fault);
}

std::string parameter_text(const v1::KernelSignature& kernel, int index) {
  const v1::Parameter& parameter =
      index < kernel.parameters_size() ? kernel.parameters(index) : v1::Parameter::default_instance();
  const std::string declared =
      parameter.name().empty() ? "" : fmt::format(" ({} {})", parameter.type(), parameter.name());
  return printable(fmt::format("argument {}{} of kernel '{}'", index, declared, kernel.name()));
}

}  // namespace clmux::common
