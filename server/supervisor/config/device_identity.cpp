#include "server/supervisor/config/device_identity.hpp"

#include <algorithm>
#include <fstream>

#include <fmt/core.h>
#include <boost/algorithm/string/trim.hpp>

namespace clmux::supervisor {
namespace {

std::string nvidia_node(const std::filesystem::path& information) {
  constexpr std::string_view key = "Device Minor:";
  std::ifstream file{information};
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(key)) return "dev/nvidia" + boost::trim_copy(line.substr(key.size()));
  }
  return {};
}

std::string render_node(const std::filesystem::path& drm) {
  std::error_code missing;
  for (const auto& entry : std::filesystem::directory_iterator{drm, missing}) {
    if (const std::string name = entry.path().filename(); name.starts_with("renderD")) return "dev/dri/" + name;
  }
  return {};
}

}  // namespace

std::string device_id(const v1::Device& device, const v1::DeviceList& all) {
  const std::string& platform = device.platform().name();
  const auto sharing = [&](auto fact, int among_first) {
    return std::count_if(all.devices().begin(), all.devices().begin() + among_first, [&](const v1::Device& other) {
      return other.platform().name() == platform && (other.*fact)() == (device.*fact)();
    });
  };
  // Some drivers give like devices one UUID, and the parts of a divided GPU share its address.
  for (const auto fact : {&v1::Device::uuid, &v1::Device::pci_address}) {
    if (!(device.*fact)().empty() && sharing(fact, all.devices_size()) == 1)
      return fmt::format("{}/{}", platform, (device.*fact)());
  }
  return fmt::format("{}/{}/{}", platform, device.name(), sharing(&v1::Device::name, static_cast<int>(device.index())));
}

std::string find_device_node(const v1::Device& device, const std::filesystem::path& root) {
  if (device.type() != v1::DEVICE_TYPE_GPU || device.pci_address().empty()) return {};
  // NVIDIA's driver may have a render node too, which its OpenCL does not use.
  std::string node = nvidia_node(root / "proc/driver/nvidia/gpus" / device.pci_address() / "information");
  if (node.empty()) node = render_node(root / "sys/bus/pci/devices" / device.pci_address() / "drm");
  std::error_code missing;
  return is_character_file(root / node, missing) ? "/" + node : "";
}

}  // namespace clmux::supervisor
