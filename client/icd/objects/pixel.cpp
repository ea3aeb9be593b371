#include "client/icd/objects/pixel.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <span>

#include "client/icd/opencl.hpp"

#include <CL/cl_half.h>

namespace clmux::icd {
namespace {

/// The colour's parts in the order of the channels, as indices into red, green, blue and alpha.
std::vector<std::size_t> parts_in(cl_channel_order order) {
  switch (order) {
    case CL_A: return {3};
    case CL_RG: return {0, 1};
    case CL_RA: return {0, 3};
    case CL_RGBA:
    case CL_sRGBA: return {0, 1, 2, 3};
    case CL_BGRA:
    case CL_sBGRA: return {2, 1, 0, 3};
    case CL_ARGB: return {3, 0, 1, 2};
    case CL_ABGR: return {3, 2, 1, 0};
    default: return {0};
  }
}

template <typename Value>
std::string bytes_of(Value value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <typename Channel>
std::string saturated(std::int64_t value) {
  using limits = std::numeric_limits<Channel>;
  return bytes_of(static_cast<Channel>(std::clamp<std::int64_t>(value, limits::min(), limits::max())));
}

/// To the nearest, and to the even one of two.
std::int64_t scaled(float value, float least, float most) {
  return std::isnan(value) ? 0 : std::lrint(std::clamp(value * most, least, most));
}

template <typename Channel>
std::string normalized(float value) {
  using limits = std::numeric_limits<Channel>;
  return saturated<Channel>(scaled(value, limits::min(), limits::max()));
}

float to_srgb(float linear) {
  return linear < 0.0031308F ? 12.92F * linear : 1.055F * std::pow(linear, 1 / 2.4F) - 0.055F;
}

std::string encode_channel(cl_channel_type type, std::uint32_t word) {
  const auto number = std::bit_cast<float>(word);
  switch (type) {
    case CL_SNORM_INT8: return normalized<std::int8_t>(number);
    case CL_SNORM_INT16: return normalized<std::int16_t>(number);
    case CL_UNORM_INT8: return normalized<std::uint8_t>(number);
    case CL_UNORM_INT16: return normalized<std::uint16_t>(number);
    case CL_SIGNED_INT8: return saturated<std::int8_t>(static_cast<std::int32_t>(word));
    case CL_SIGNED_INT16: return saturated<std::int16_t>(static_cast<std::int32_t>(word));
    case CL_UNSIGNED_INT8: return saturated<std::uint8_t>(word);
    case CL_UNSIGNED_INT16: return saturated<std::uint16_t>(word);
    case CL_HALF_FLOAT: return bytes_of(cl_half_from_float(number, CL_HALF_RTE));
    default: return bytes_of(word);
  }
}

}  // namespace

std::string encode_pixel(const v1::Image& shape, const void* colour) {
  std::array<std::uint32_t, 4> words{};
  std::memcpy(words.data(), colour, shape.channel_order() == CL_DEPTH ? sizeof words[0] : sizeof words);
  const auto packed = [&](const std::array<int, 3>& widths) {
    std::int64_t bits = 0;
    for (std::size_t part = 0; part < widths.size(); ++part)
      bits = bits << widths[part] |
             scaled(std::bit_cast<float>(words[part]), 0, static_cast<float>((1 << widths[part]) - 1));
    return bits;
  };
  if (shape.channel_type() == CL_UNORM_SHORT_565) return saturated<std::uint16_t>(packed({5, 6, 5}));
  if (shape.channel_type() == CL_UNORM_SHORT_555) return saturated<std::uint16_t>(packed({5, 5, 5}));
  if (shape.channel_type() == CL_UNORM_INT_101010) return saturated<std::uint32_t>(packed({10, 10, 10}));

  if (shape.channel_order() == CL_sRGBA || shape.channel_order() == CL_sBGRA) {
    for (std::uint32_t& word : std::span{words}.first(3))
      word = std::bit_cast<std::uint32_t>(to_srgb(std::bit_cast<float>(word)));
  }
  std::string pixel;
  for (const std::size_t part : parts_in(shape.channel_order()))
    pixel += encode_channel(shape.channel_type(), words[part]);
  return pixel;
}

}  // namespace clmux::icd
