#pragma once

#include <filesystem>

#include "common/base/result.hpp"

namespace clmux::server {

/// Keeps the ICD loader from clmux's own driver, through which a worker would wait for itself. Call it before the
/// loader is first used and before any thread starts. It may leave files in `scratch`.
common::result<> hide_own_icd(const std::filesystem::path& scratch);

}  // namespace clmux::server
