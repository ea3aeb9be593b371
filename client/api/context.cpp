#include "client/api/device_impl.hpp"
#include "client/api/errors.hpp"

namespace clmux {
namespace detail {
namespace {

const device& only_device(const std::vector<device>& devices) {
  if (devices.size() == 1) return devices.front();
  raise(errc::feature_not_supported,
        "a context has exactly one device, not {}: make a queue for each. Buffers and events work across them",
        devices.size());
}

}  // namespace

std::shared_ptr<link> device_impl::attached() const {
  enter();
  return value_or_throw(way->attached());
}

context default_context_of(const device& target) {
  const device_impl& impl = *impl_of(target);
  static_cast<void>(impl.attached());
  const std::lock_guard lock{impl.mutex};
  if (!impl.default_context) impl.default_context = std::make_shared<context_impl>(context_impl{target});
  return {from_impl{}, impl.default_context};
}

const property_list& properties_of(const context_impl& context) { return context.properties; }

}  // namespace detail

context::context(const device& target, const async_handler& on_errors, const property_list& properties)
    : handle_with_properties{
          std::make_shared<detail::context_impl>(detail::context_impl{target, on_errors, properties})} {
  static_cast<void>(impl().target().attached());
}

context::context(const std::vector<device>& devices, const async_handler& on_errors, const property_list& properties)
    : context{detail::only_device(devices), on_errors, properties} {}

std::vector<device> context::get_devices() const { return {impl().device}; }

}  // namespace clmux
