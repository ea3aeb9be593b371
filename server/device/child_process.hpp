#pragma once

#include <functional>

#include "common/base/result.hpp"

namespace clmux::server {

/// For work that a driver may abort. Gives the child's error, or how it died. No thread may be running, and no driver
/// loaded.
common::result<> in_child_process(const std::function<common::result<>()>& work);

}  // namespace clmux::server
