#pragma once

#include <string_view>

#include "clmux/v1/device.pb.h"

namespace clmux::common {

/// "cpu", "gpu", "accelerator" or "custom".
std::string_view type_name(v1::DeviceType type);

/// `$CLMUX_DEVICE`, or nothing.
std::string_view device_filter();

/// Whether `filter` picks the device. It is an index, a type, a UUID, a PCI address or part of a name, in any letter
/// case; empty picks all.
bool matches(const v1::Device& device, std::string_view filter);

/// The same for a list of filters, with commas between them. A comma within parentheses is part of a name.
bool matches_any(const v1::Device& device, std::string_view filters);

}  // namespace clmux::common
