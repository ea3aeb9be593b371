#pragma once

#include "client/icd/objects/memory.hpp"

namespace clmux::icd {

/// A part of an image. Its origin is in bytes, rows and slices.
struct image_region {
  triple origin{};
  extent size;
};

/// From a command's pixels. Throws unless the image has them all.
image_region region_in(const memory& image, const std::size_t* origin, const std::size_t* region);

/// Ordinary memory with the pitches that the program gives for such an image, where an array of rows has a slice for
/// each. Throws `otherwise` if they are too small.
area with_pitches(const area& start, const v1::Image& shape, const extent& size, std::size_t row_pitch,
                  std::size_t slice_pitch, cl_int otherwise);

/// The slice pitch that the program is told of, for such an image in that area.
std::size_t reported_slice_pitch(const v1::Image& shape, const area& pixels);

}  // namespace clmux::icd
