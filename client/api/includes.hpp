#pragma once

#include <string_view>

#include "clmux/v1/objects.pb.h"

namespace clmux::detail {

/// The request that builds this source: with the `-I` options taken out, and with the files that it may include.
/// Throws `errc::limit_exceeded` if those are too many.
v1::BuildRequest make_source_request(std::string_view source, std::string_view options);

}  // namespace clmux::detail
