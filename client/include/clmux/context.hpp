#pragma once

#include <vector>

#include "clmux/device.hpp"
#include "clmux/platform.hpp"
#include "clmux/property.hpp"

namespace clmux {
namespace detail {
struct context_impl;
CLMUX_API const property_list& properties_of(const context_impl& context);
}  // namespace detail

/// A connection to exactly one device. A process's contexts for one device share their kernels and memory.
class CLMUX_API context : public detail::handle_with_properties<detail::context_impl> {
 public:
  explicit context(const property_list& properties = {}) : context{device{}, properties} {}
  explicit context(const async_handler& on_errors, const property_list& properties = {})
      : context{device{}, on_errors, properties} {}
  explicit context(const device& target, const property_list& properties = {})
      : context{target, async_handler{}, properties} {}
  explicit context(const device& target, const async_handler& on_errors, const property_list& properties = {});
  /// Throws `errc::feature_not_supported` unless there is exactly one device.
  explicit context(const std::vector<device>& devices, const property_list& properties = {})
      : context{devices, async_handler{}, properties} {}
  explicit context(const std::vector<device>& devices, const async_handler& on_errors,
                   const property_list& properties = {});
  explicit context(const platform& all, const property_list& properties = {})
      : context{all.get_devices(), properties} {}
  explicit context(const platform& all, const async_handler& on_errors, const property_list& properties = {})
      : context{all.get_devices(), on_errors, properties} {}
  context(detail::from_impl, std::shared_ptr<detail::context_impl> impl) : handle_with_properties{std::move(impl)} {}

  [[nodiscard]] std::vector<device> get_devices() const;
  [[nodiscard]] platform get_platform() const { return get_devices().front().get_platform(); }

  template <typename Param>
  [[nodiscard]] typename Param::return_type get_info() const {
    return query(Param{});
  }

 private:
  [[nodiscard]] platform query(info::context::platform) const { return get_platform(); }
  [[nodiscard]] std::vector<device> query(info::context::devices) const { return get_devices(); }
};

}  // namespace clmux

template <>
struct std::hash<clmux::context> : clmux::detail::handle_hash {};
