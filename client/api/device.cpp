#include <algorithm>
#include <map>

#include "client/api/device_impl.hpp"
#include "client/api/errors.hpp"
#include "common/base/text.hpp"
#include "common/os/driver_faults.hpp"
#include "common/protocol/device_filter.hpp"
#include "common/protocol/device_info.hpp"
#include "common/protocol/handshake.hpp"

namespace clmux {
namespace {

using common::device_filter;
using detail::device_impl;
using device_list = std::vector<std::shared_ptr<const device_impl>>;

/// Keeps one object for each device and platform, so that those from different listings compare equal.
class catalogue {
 public:
  /// Never destroyed: queues in statics outlive any destructor of ours.
  static catalogue& get() {
    static auto& instance = *new catalogue;
    return instance;
  }

  common::result<device_list> list() {
    const std::string directory = common::daemon_directory();
    std::unique_lock lock{m_mutex};
    // A daemon's devices never change, and a live session shows that it is still the same daemon.
    if (directory == m_directory && std::ranges::any_of(m_latest, &device_impl::is_attached)) return m_latest;
    lock.unlock();
    const auto listed = common::list_devices(directory);
    if (!listed) return common::pass_on(listed);
    lock.lock();
    m_directory = directory;
    m_latest.clear();
    for (const v1::Device& info : listed->devices()) m_latest.push_back(intern(info));
    return m_latest;
  }

 private:
  std::shared_ptr<const device_impl> intern(const v1::Device& info) {
    auto& platform = m_platforms[m_directory + '\0' + info.platform().SerializeAsString()];
    if (!platform) platform = std::make_shared<detail::platform_impl>(detail::platform_impl{info.platform()});
    detail::attachment* way = &detail::attachment::to(m_directory, info);
    auto& known = m_devices[way];
    if (!known) known = std::shared_ptr<const device_impl>{new device_impl{info, way, platform}};
    return known;
  }

  std::mutex m_mutex;
  std::string m_directory;
  device_list m_latest;
  std::map<std::string, std::shared_ptr<const detail::platform_impl>> m_platforms;
  std::map<const detail::attachment*, std::shared_ptr<const device_impl>> m_devices;
};

std::vector<device> visible(const device_list& all) {
  std::vector<device> devices;
  for (const auto& impl : all) {
    if (common::matches_any(impl->info, device_filter())) devices.emplace_back(detail::from_impl{}, impl);
  }
  return devices;
}

template <int Dimensions>
range<Dimensions> work_item_sizes(const v1::Device& info) {
  range<Dimensions> sizes;
  for (int axis = 0; axis < Dimensions; ++axis)
    sizes[Dimensions - 1 - axis] = axis < info.max_work_item_sizes_size() ? info.max_work_item_sizes(axis) : 1;
  return sizes;
}

}  // namespace

device::device() : device{default_selector_v} {}

device device::select(const detail::device_selector& selector) {
  const device_list all = detail::value_or_throw(catalogue::get().list());
  if (all.empty()) detail::raise(errc::runtime, "{}", common::no_device_text);
  const std::vector<device> candidates = visible(all);
  const device* best = nullptr;
  int best_score = -1;
  for (const device& candidate : candidates) {
    if (const int score = selector(candidate); score > best_score) {
      best = &candidate;
      best_score = score;
    }
  }
  if (best != nullptr) return *best;

  std::string offered;
  for (const auto& impl : all) {
    offered += fmt::format("{}{} ({}, {})", offered.empty() ? "" : ", ", impl->info.index(),
                           common::type_name(impl->info.type()), common::printable(impl->info.name()));
  }
  const std::string filter =
      device_filter().empty() ? "" : fmt::format("CLMUX_DEVICE={}", common::printable(device_filter()));
  const std::string wanted = candidates.empty() ? filter : "the selector" + (filter.empty() ? "" : " and " + filter);
  detail::raise(errc::runtime, "no device matches {}: choose among {}", wanted, offered);
}

std::vector<device> device::get_devices(info::device_type type) {
  std::vector<device> devices = visible(catalogue::get().list().value_or(device_list{}));
  if (type == info::device_type::automatic && !devices.empty())
    return {*std::ranges::max_element(devices, {}, default_selector_v)};
  std::erase_if(devices, [&](const device& listed) {
    return type != info::device_type::all && listed.query(info::device::device_type{}) != type;
  });
  return devices;
}

bool device::has(aspect wanted) const {
  constexpr std::uint32_t linker_available = 0x103E;
  const v1::Device& info = impl().info;
  switch (wanted) {
    case aspect::cpu: return info.type() == v1::DEVICE_TYPE_CPU;
    case aspect::gpu: return info.type() == v1::DEVICE_TYPE_GPU;
    case aspect::accelerator: return info.type() == v1::DEVICE_TYPE_ACCELERATOR;
    case aspect::custom: return info.type() == v1::DEVICE_TYPE_UNSPECIFIED;
    case aspect::emulated: return info.name().find("Emulation") != std::string::npos;
    case aspect::fp16: return has_extension("cl_khr_fp16");
    case aspect::fp64: return has_extension("cl_khr_fp64");
    case aspect::atomic64:
      return has_extension("cl_khr_int64_base_atomics") && has_extension("cl_khr_int64_extended_atomics");
    case aspect::online_compiler: return info.has_compiler();
    case aspect::online_linker: return common::number_of(info, linker_available) != 0;
    case aspect::queue_profiling:
    case aspect::usm_device_allocations: return true;
    case aspect::usm_host_allocations:
    case aspect::usm_shared_allocations: return info.in_place() || info.shared_addresses();
    case aspect::usm_atomic_host_allocations:
    case aspect::usm_atomic_shared_allocations: return info.in_place();
    case aspect::host_debuggable:
    case aspect::image:
    case aspect::usm_system_allocations: break;
  }
  return false;
}

bool device::has_extension(const std::string& extension) const { return common::has_extension(impl().info, extension); }

platform device::get_platform() const { return {detail::from_impl{}, impl().platform}; }

std::string device::query(info::device::name) const { return impl().info.name(); }
std::string device::query(info::device::vendor) const { return impl().info.vendor(); }
std::string device::query(info::device::version) const { return impl().info.version(); }
std::string device::query(info::device::driver_version) const { return impl().info.driver_version(); }
platform device::query(info::device::platform) const { return get_platform(); }
range<1> device::query(info::device::max_work_item_sizes<1>) const { return work_item_sizes<1>(impl().info); }
range<2> device::query(info::device::max_work_item_sizes<2>) const { return work_item_sizes<2>(impl().info); }
range<3> device::query(info::device::max_work_item_sizes<3>) const { return work_item_sizes<3>(impl().info); }
std::uint64_t device::query(const detail::device_query& number) const {
  return common::number_of(impl().info, number.name);
}

std::vector<std::string> device::query(info::device::extensions) const {
  return {impl().info.extensions().begin(), impl().info.extensions().end()};
}

info::device_type device::query(info::device::device_type) const {
  if (is_cpu()) return info::device_type::cpu;
  if (is_gpu()) return info::device_type::gpu;
  return is_accelerator() ? info::device_type::accelerator : info::device_type::custom;
}

std::vector<aspect> device::query(info::device::aspects) const {
  std::vector<aspect> aspects;
  for (int value = 0; value <= static_cast<int>(aspect::usm_system_allocations); ++value) {
    if (has(static_cast<aspect>(value))) aspects.push_back(static_cast<aspect>(value));
  }
  return aspects;
}

std::vector<platform> platform::get_platforms() {
  std::vector<platform> platforms;
  for (const device& listed : device::get_devices()) {
    if (platforms.empty() || platforms.back() != listed.get_platform()) platforms.push_back(listed.get_platform());
  }
  return platforms;
}

std::vector<device> platform::get_devices(info::device_type type) const {
  std::vector<device> devices = device::get_devices(type);
  std::erase_if(devices, [&](const device& listed) { return listed.get_platform() != *this; });
  return devices;
}

bool platform::has(aspect wanted) const {
  return std::ranges::all_of(get_devices(), [&](const device& listed) { return listed.has(wanted); });
}

std::string platform::query(info::platform::name) const { return impl().info.name(); }
std::string platform::query(info::platform::vendor) const { return impl().info.vendor(); }
std::string platform::query(info::platform::version) const { return impl().info.version(); }
std::string platform::query(info::platform::profile) const { return impl().info.profile(); }

std::vector<std::string> platform::query(info::platform::extensions) const {
  return {impl().info.extensions().begin(), impl().info.extensions().end()};
}

}  // namespace clmux
