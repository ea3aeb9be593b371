#include "server/supervisor/config/device_identity.hpp"

#include <gtest/gtest.h>

#include "tests/support/process.hpp"

namespace clmux::supervisor {
namespace {

namespace fs = std::filesystem;

TEST(device_id, is_the_first_of_uuid_address_and_name_that_tells_a_platforms_devices_apart) {
  v1::DeviceList all;
  const auto add = [&](const char* platform, const char* uuid, const char* address) {
    v1::Device& device = *all.add_devices();
    device.set_index(static_cast<std::uint32_t>(all.devices_size() - 1));
    device.mutable_platform()->set_name(platform);
    device.set_name("gpu");
    device.set_uuid(uuid);
    device.set_pci_address(address);
  };
  add("a", "u1", "p1");
  add("b", "u1", "p1");
  add("b", "u1", "p2");
  add("c", "", "p3");
  add("c", "", "p3");
  std::vector<std::string> ids;
  for (const v1::Device& each : all.devices()) ids.push_back(device_id(each, all));
  EXPECT_EQ(ids, (std::vector<std::string>{"a/u1", "b/p1", "b/p2", "c/gpu/0", "c/gpu/1"}));
}

TEST(device_node, is_found_by_the_pci_address_if_the_file_is_there) {
  const test::temporary_directory root;
  v1::Device gpu;
  gpu.set_type(v1::DEVICE_TYPE_GPU);
  gpu.set_pci_address("0000:3b:00.0");
  const auto node = [&] { return find_device_node(gpu, root.path()); };
  EXPECT_EQ(node(), "");

  for (const char* folder :
       {"dev/dri", "sys/bus/pci/devices/0000:3b:00.0/drm/card1", "sys/bus/pci/devices/0000:3b:00.0/drm/renderD129"})
    fs::create_directories(root.path() / folder);
  fs::create_symlink("/dev/null", root.path() / "dev/dri/renderD129");
  EXPECT_EQ(node(), "/dev/dri/renderD129");

  fs::create_directories(root.path() / "proc/driver/nvidia/gpus/0000:3b:00.0");
  static_cast<void>(root.write("proc/driver/nvidia/gpus/0000:3b:00.0/information",
                               "Model: \t H200\nDevice Minor: \t 3\nGPU Excluded:\t No\n"));
  EXPECT_EQ(node(), "");
  fs::create_symlink("/dev/null", root.path() / "dev/nvidia3");
  EXPECT_EQ(node(), "/dev/nvidia3");
}

}  // namespace
}  // namespace clmux::supervisor
