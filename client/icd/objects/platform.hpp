#pragma once

#include <string>
#include <vector>

#include "client/core/recovery/attachment.hpp"
#include "client/icd/objects/automatic_lease.hpp"
#include "client/icd/objects/object.hpp"

namespace clmux::icd {

class platform;

/// It lives in its platform, and is never destroyed.
class device : public object<device, cl_device_id, CL_INVALID_DEVICE> {
 public:
  device(platform& home, const v1::Device& listed, detail::attachment& path);

  [[nodiscard]] cl_device_type type() const;
  /// Throws unless `wanted` is a valid `cl_device_type`.
  [[nodiscard]] bool is_of_type(cl_device_type wanted) const;
  [[nodiscard]] std::uint64_t number(cl_device_info query) const;

  platform& owner;
  const v1::Device info;
  detail::attachment& way;
  /// Those that work through clmux.
  const std::vector<cl_name_version> extensions;
  automatic_lease lease;
};

/// Each of the daemon's devices has one, so that a context has one device.
class platform : public object<platform, cl_platform_id, CL_INVALID_PLATFORM> {
 public:
  /// Those of the daemon that was there at the first call, as far as `$CLMUX_DEVICE` lets them be seen.
  static const std::vector<platform*>& all();

  platform(const v1::Device& listed, detail::attachment& path) : target{*this, listed, path} {}

  device target;
};

}  // namespace clmux::icd
