#pragma once

#include <cstddef>

#include "common/base/result.hpp"

namespace clmux::server {

/// For each user in a domain. Each takes a descriptor of the supervisor's, and one in every worker that has it.
inline constexpr std::size_t max_publications = 256;

inline tl::unexpected<common::error> too_many_publications() {
  return common::fail(common::error_code::limit_exceeded,
                      "a user has at most {} published buffers in a domain: publish fewer and larger ones",
                      max_publications);
}

}  // namespace clmux::server
