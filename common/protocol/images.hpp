#pragma once

#include <cstddef>
#include <cstdint>

#include "clmux/v1/submission.pb.h"

namespace clmux::common {

/// The bytes of one pixel; 0 unless the two make one of OpenCL's own formats.
std::size_t pixel_size(std::uint32_t channel_order, std::uint32_t channel_type);

/// Whether it is three-dimensional, or an array of two-dimensional images.
bool has_slices(const v1::Image& image);

/// The bytes of all its pixels; 0 if there can be no such image.
std::uint64_t size_of(const v1::Image& image);

bool is_valid(const v1::Sampler& sampler);

}  // namespace clmux::common
