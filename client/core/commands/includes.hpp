#pragma once

#include <span>
#include <string>
#include <string_view>

#include "clmux/v1/objects.pb.h"
#include "common/base/result.hpp"

namespace clmux::detail {

/// A header that the program holds in memory. It is found before any file.
struct embedded_header {
  std::string name;
  std::string_view text;
};

/// The request that builds this source: with the `-I` options taken out, and with the files that it may include.
common::result<v1::BuildRequest> make_source_request(std::string_view source, std::string_view options,
                                                     std::span<const embedded_header> headers = {});

}  // namespace clmux::detail
