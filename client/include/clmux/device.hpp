#pragma once

#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include "clmux/info.hpp"

namespace clmux {
namespace detail {

struct device_impl;

using device_selector = std::function<int(const device&)>;

template <typename T>
using if_selector = std::enable_if_t<std::is_invocable_r_v<int, const T&, const device&>, int>;

}  // namespace detail

/// One of the daemon's devices. `$CLMUX_DEVICE` (indices, types or parts of names) narrows what a program sees.
class CLMUX_API device : public detail::handle<const detail::device_impl> {
 public:
  device();
  /// Takes the device with the highest score that is not negative.
  template <typename Selector, detail::if_selector<Selector> = 0>
  explicit device(const Selector& selector) : device{select(std::cref(selector))} {}
  device(detail::from_impl, std::shared_ptr<const detail::device_impl> impl) : handle{std::move(impl)} {}

  /// Empty when there is no daemon.
  static std::vector<device> get_devices(info::device_type type = info::device_type::all);

  [[nodiscard]] bool is_cpu() const { return has(aspect::cpu); }
  [[nodiscard]] bool is_gpu() const { return has(aspect::gpu); }
  [[nodiscard]] bool is_accelerator() const { return has(aspect::accelerator); }
  [[nodiscard]] bool has(aspect wanted) const;
  [[nodiscard]] bool has_extension(const std::string& extension) const;
  [[nodiscard]] platform get_platform() const;

  template <typename Param>
  [[nodiscard]] typename Param::return_type get_info() const {
    return static_cast<typename Param::return_type>(query(Param{}));
  }

 private:
  static device select(const detail::device_selector& selector);

  [[nodiscard]] std::string query(info::device::name) const;
  [[nodiscard]] std::string query(info::device::vendor) const;
  [[nodiscard]] std::string query(info::device::version) const;
  [[nodiscard]] std::string query(info::device::driver_version) const;
  [[nodiscard]] std::vector<std::string> query(info::device::extensions) const;
  [[nodiscard]] info::device_type query(info::device::device_type) const;
  [[nodiscard]] platform query(info::device::platform) const;
  [[nodiscard]] std::vector<aspect> query(info::device::aspects) const;
  [[nodiscard]] range<1> query(info::device::max_work_item_sizes<1>) const;
  [[nodiscard]] range<2> query(info::device::max_work_item_sizes<2>) const;
  [[nodiscard]] range<3> query(info::device::max_work_item_sizes<3>) const;
  [[nodiscard]] std::uint64_t query(const detail::device_query& number) const;
};

/// Prefers a GPU, then an accelerator, then a CPU.
inline int default_selector_v(const device& candidate) {
  if (candidate.is_gpu()) return 3;
  if (candidate.is_accelerator()) return 2;
  return candidate.is_cpu() ? 1 : 0;
}
inline int cpu_selector_v(const device& candidate) { return candidate.is_cpu() ? 1 : -1; }
inline int gpu_selector_v(const device& candidate) { return candidate.is_gpu() ? 1 : -1; }
inline int accelerator_selector_v(const device& candidate) { return candidate.is_accelerator() ? 1 : -1; }

inline auto aspect_selector(const std::vector<aspect>& required, const std::vector<aspect>& denied = {}) {
  return [required, denied](const device& candidate) {
    for (const aspect wanted : required) {
      if (!candidate.has(wanted)) return -1;
    }
    for (const aspect unwanted : denied) {
      if (candidate.has(unwanted)) return -1;
    }
    return default_selector_v(candidate);
  };
}

template <typename... Rest>
auto aspect_selector(aspect first, Rest... rest) {
  return aspect_selector(std::vector<aspect>{first, rest...});
}

template <aspect... Required>
auto aspect_selector() {
  return aspect_selector(std::vector<aspect>{Required...});
}

}  // namespace clmux

template <>
struct std::hash<clmux::device> : clmux::detail::handle_hash {};
