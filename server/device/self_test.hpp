#pragma once

#include "server/device/driver.hpp"

namespace clmux::server {

/// Runs the same commands through two back ends of one device, and compares every byte: each work-item function,
/// offsets, ranges past CUDA's grid, each kind of argument, arithmetic, fills and rectangles. `reference` compiles for
/// both. It opens their lanes, so they can serve nothing afterwards. The error says what differed.
common::result<> compare_back_ends(driver& reference, driver& candidate);

}  // namespace clmux::server
