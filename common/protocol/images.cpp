#include "common/protocol/images.hpp"

// For its constants alone.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>

namespace clmux::common {
namespace {

std::size_t channel_size(cl_channel_type type) {
  switch (type) {
    case CL_SNORM_INT8:
    case CL_UNORM_INT8:
    case CL_SIGNED_INT8:
    case CL_UNSIGNED_INT8: return 1;
    case CL_SNORM_INT16:
    case CL_UNORM_INT16:
    case CL_SIGNED_INT16:
    case CL_UNSIGNED_INT16:
    case CL_HALF_FLOAT: return 2;
    case CL_SIGNED_INT32:
    case CL_UNSIGNED_INT32:
    case CL_FLOAT: return 4;
    default: return 0;
  }
}

}  // namespace

std::size_t pixel_size(std::uint32_t channel_order, std::uint32_t channel_type) {
  const std::size_t channel = channel_size(channel_type);
  switch (channel_order) {
    case CL_R:
    case CL_A:
    case CL_INTENSITY:
    case CL_LUMINANCE:
    case CL_DEPTH: return channel;
    case CL_RG:
    case CL_RA: return 2 * channel;
    case CL_RGBA:
    case CL_BGRA:
    case CL_ARGB:
    case CL_ABGR:
    case CL_sRGBA:
    case CL_sBGRA: return 4 * channel;
    case CL_RGB:
    case CL_RGBx:
      if (channel_type == CL_UNORM_SHORT_565 || channel_type == CL_UNORM_SHORT_555) return 2;
      return channel_type == CL_UNORM_INT_101010 ? 4 : 0;
    default: return 0;
  }
}

bool has_slices(const v1::Image& image) {
  return image.type() == CL_MEM_OBJECT_IMAGE3D || image.type() == CL_MEM_OBJECT_IMAGE2D_ARRAY;
}

std::uint64_t size_of(const v1::Image& image) {
  const cl_mem_object_type type = image.type();
  const bool has_depth = has_slices(image);
  const bool has_height = has_depth || type == CL_MEM_OBJECT_IMAGE2D || type == CL_MEM_OBJECT_IMAGE1D_ARRAY;
  if (!has_height && type != CL_MEM_OBJECT_IMAGE1D && type != CL_MEM_OBJECT_IMAGE1D_BUFFER) return 0;
  if ((!has_height && image.height() != 1) || (!has_depth && image.depth() != 1)) return 0;
  std::uint64_t size = pixel_size(image.channel_order(), image.channel_type());
  for (const std::uint64_t length : {image.width(), image.height(), image.depth()}) {
    if (__builtin_mul_overflow(size, length, &size)) return 0;
  }
  return size;
}

bool is_valid(const v1::Sampler& sampler) {
  return sampler.addressing() >= CL_ADDRESS_NONE && sampler.addressing() <= CL_ADDRESS_MIRRORED_REPEAT &&
         (sampler.filter() == CL_FILTER_NEAREST || sampler.filter() == CL_FILTER_LINEAR);
}

}  // namespace clmux::common
