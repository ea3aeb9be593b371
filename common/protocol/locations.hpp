#pragma once

#include <cstdint>
#include <string>

#include "clmux/v1/device.pb.h"
#include "common/base/result.hpp"

namespace clmux::common {

/// Null if the configuration does not name it.
const v1::Location* find_location(const v1::Device& device, std::uint64_t id);

/// Such as "location 1 (HBM)".
std::string location_text(const v1::Device& device, std::uint64_t id);

/// All that are configured, such as "0 (DDR, 32 GiB), 1 (HBM, 8 GiB)".
std::string locations_text(const v1::Device& device);

/// A board's runtime uses the id as an array index without checking it.
result<> check_location(const v1::Device& device, std::uint64_t id);

}  // namespace clmux::common
