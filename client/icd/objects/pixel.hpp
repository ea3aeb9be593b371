#pragma once

#include <string>

#include "clmux/v1/submission.pb.h"

namespace clmux::icd {

/// The bytes of one of the image's pixels. `colour` is clEnqueueFillImage's: four floats, or four integers.
std::string encode_pixel(const v1::Image& shape, const void* colour);

}  // namespace clmux::icd
