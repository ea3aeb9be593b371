#include "server/device/backends.hpp"

#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "common/base/text.hpp"
#include "server/device/child_process.hpp"
#include "server/device/cuda/cuda_driver.hpp"
#include "server/device/opencl/discovery.hpp"
#include "server/device/opencl/opencl.hpp"
#include "server/device/opencl/opencl_driver.hpp"
#include "server/device/self_test.hpp"

namespace clmux::server {
namespace {

namespace fs = std::filesystem;
using common::error_code;
using common::result;

result<std::unique_ptr<driver>> open_cuda_driver(const internal::Start& settings, const v1::Device& device) {
  return cuda::load_api().and_then([&](const cuda::api& calls) {
    return cuda::open_driver(calls, device, settings.lanes(), [settings] { return open_compiler(settings); });
  });
}

/// The file that records a passed self-test. The record holds until the driver, this program or the circumstances of
/// the test change.
fs::path record_of_pass(const v1::Device& device, const test_site& site) {
  std::error_code unknown;
  const auto built = fs::last_write_time("/proc/self/exe", unknown).time_since_epoch().count();
  const std::string all = fmt::format("{}\n{}\n{}\n{}\n{}", device.platform().version(), device.name(),
                                      device.driver_version(), built, site.circumstances);
  return site.records / fmt::format("self-test-{:016x}", std::hash<std::string>{}(all));
}

/// In the child. The record holds the formats of images, which only an OpenCL context can list.
result<> test_and_record(internal::Start settings, const fs::path& record) {
  prepare_for_one_queue();
  settings.set_lanes(1);
  static auto& reference = *new result<std::unique_ptr<driver>>{open_opencl_driver(settings)};
  if (!reference) return common::pass_on(reference);
  static auto& candidate = *new result<std::unique_ptr<driver>>{open_cuda_driver(settings, settings.device())};
  if (!candidate) return common::pass_on(candidate);
  if (auto compared = compare_back_ends(**reference, **candidate); !compared) return compared;

  const fs::path draft = fmt::format("{}.{}", record.string(), ::getpid());
  std::ofstream file{draft, std::ios::binary};
  if (!(*reference)->info().SerializeToOstream(&file) || !file.flush() || ::rename(draft.c_str(), record.c_str()) != 0)
    return common::fail(error_code::runtime, "its result cannot be kept in {}", common::printable(record.string()));
  return {};
}

result<v1::Device> qualify_for_cuda(const internal::Start& settings, const test_site& site) {
  v1::Device device = settings.device();
  if (!is_nvidia(device)) return common::fail(error_code::feature_not_supported, "it is not NVIDIA's");
  if (device.in_place()) return common::fail(error_code::feature_not_supported, "its `memory` is set to be in place");
  const fs::path record = record_of_pass(device, site);
  const auto read_record = [&] {
    v1::Device opened;
    std::ifstream file{record, std::ios::binary};
    if (!file || !opened.ParseFromIstream(&file) || opened.name() != device.name()) return false;
    *device.mutable_image_formats() = opened.image_formats();
    return true;
  };
  if (read_record()) return device;
  const result<> tested =
      in_child_process([&] { return site.prepare().and_then([&] { return test_and_record(settings, record); }); });
  if (tested && read_record()) return device;
  return common::fail(error_code::runtime, "the self-test failed: {}",
                      tested ? "its record cannot be read" : tested.error().message);
}

}  // namespace

void prepare_driver_environment() {
  constexpr int keep_existing = 0;
  // NVIDIA runs only eight queues side by side unless told.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", keep_existing);
  // Otherwise a kernel is loaded at its first launch, which then stalls all the others.
  ::setenv("CUDA_MODULE_LOADING", "EAGER", keep_existing);
  // ROCm runs only four queues. A GPU has about 24 for all its processes, and takes turns among any more.
  ::setenv("GPU_MAX_HW_QUEUES", "16", keep_existing);
}

void prepare_for_one_queue() { ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1", 1); }

v1::DeviceList list_devices() {
  v1::DeviceList found = discover_devices();
  for (v1::Device& each : *found.mutable_devices()) {
    if (is_nvidia(each) && !each.in_place()) each.set_shared_addresses(true);
  }
  return found;
}

result<backend_choice> choose_backend(const internal::Start& settings, const test_site& site) {
  backend_choice made;
  made.chosen.set_backend(internal::BACKEND_OPENCL);
  const bool is_demanded = settings.backend() == internal::BACKEND_CUDA;
  if (!is_demanded && (settings.backend() == internal::BACKEND_OPENCL || !is_nvidia(settings.device()))) return made;

  result<v1::Device> qualified = qualify_for_cuda(settings, site);
  if (qualified) {
    made.chosen.set_backend(internal::BACKEND_CUDA);
    made.device = std::move(*qualified);
  } else if (is_demanded) {
    return common::fail(error_code::feature_not_supported,
                        "'{}' cannot have the CUDA back end, as {}. Remove its `backend` from the configuration, and "
                        "restart the daemon",
                        common::printable(settings.device().name()), qualified.error().message);
  } else {
    made.chosen.set_why_not_cuda(qualified.error().message);
  }
  return made;
}

result<std::unique_ptr<driver>> open_driver(const internal::Start& settings, const backend_choice& choice) {
  return choice.chosen.backend() == internal::BACKEND_CUDA ? open_cuda_driver(settings, choice.device)
                                                           : open_opencl_driver(settings);
}

result<std::unique_ptr<driver>> open_compiler(const internal::Start& settings) { return open_opencl_driver(settings); }

}  // namespace clmux::server
