#pragma once

#include <string>
#include <vector>

#include "clmux/device.hpp"

namespace clmux {
namespace detail {
struct platform_impl;
}

/// One of the daemon's OpenCL drivers.
class CLMUX_API platform : public detail::handle<const detail::platform_impl> {
 public:
  platform() : platform{device{}.get_platform()} {}
  template <typename Selector, detail::if_selector<Selector> = 0>
  explicit platform(const Selector& selector) : platform{device{selector}.get_platform()} {}
  platform(detail::from_impl, std::shared_ptr<const detail::platform_impl> impl) : handle{std::move(impl)} {}

  /// Empty when there is no daemon.
  static std::vector<platform> get_platforms();

  [[nodiscard]] std::vector<device> get_devices(info::device_type type = info::device_type::all) const;
  /// Whether all its devices have the aspect.
  [[nodiscard]] bool has(aspect wanted) const;

  template <typename Param>
  [[nodiscard]] typename Param::return_type get_info() const {
    return query(Param{});
  }

 private:
  [[nodiscard]] std::string query(info::platform::name) const;
  [[nodiscard]] std::string query(info::platform::vendor) const;
  [[nodiscard]] std::string query(info::platform::version) const;
  [[nodiscard]] std::string query(info::platform::profile) const;
  [[nodiscard]] std::vector<std::string> query(info::platform::extensions) const;
};

}  // namespace clmux

template <>
struct std::hash<clmux::platform> : clmux::detail::handle_hash {};
