#pragma once

#include "clmux/v1/device.pb.h"
#include "clmux/v1/objects.pb.h"
#include "common/protocol/commands.hpp"

namespace clmux::common {

enum class work_groups : bool {
  even,
  /// The last along an axis may be smaller, if the device has that.
  uneven,
};

/// Drivers count work-groups in 32 bits, and some abort past that.
inline constexpr std::uint64_t max_work_groups = 0xffff'ffff;

/// Refuses a launch whose arguments or ranges cannot be valid. The library calls it so that `submit` throws; the worker
/// calls it again, because drivers crash on some of what it refuses.
result<> check_launch(const wire::launch& launch, const v1::KernelSignature& kernel, const v1::Device& device,
                      work_groups allowed = work_groups::even);

/// Such as "argument 1 (float scale) of kernel 'blur'".
std::string parameter_text(const v1::KernelSignature& kernel, int index);

}  // namespace clmux::common
