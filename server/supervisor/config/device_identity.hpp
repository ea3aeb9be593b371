#pragma once

#include <filesystem>
#include <string>

#include "clmux/v1/device.pb.h"

namespace clmux::supervisor {

/// `v1::Device::id`, for one of `all`.
std::string device_id(const v1::Device& device, const v1::DeviceList& all);

/// The character device of the GPU at that PCI address, as far as the files below `root` tell. Otherwise empty.
std::string find_device_node(const v1::Device& device, const std::filesystem::path& root = "/");

}  // namespace clmux::supervisor
