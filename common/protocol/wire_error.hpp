#pragma once

#include "clmux/v1/error.pb.h"
#include "common/base/result.hpp"

namespace clmux::common {

inline void to_wire(const error& from, v1::Error& to) {
  to.set_code(static_cast<v1::ErrorCode>(from.code));
  to.set_message(from.message);
  to.set_driver_status(from.driver_status);
}

[[nodiscard]] inline tl::unexpected<error> from_wire(const v1::Error& from) {
  return tl::unexpected<error>{
      error{static_cast<error_code>(from.code()), from.message(), condition::none, from.driver_status()}};
}

}  // namespace clmux::common
