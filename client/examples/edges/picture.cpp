#include "client/examples/edges/picture.hpp"

#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <stdexcept>
#include <string_view>

#include <fmt/format.h>
#include <stb_image.h>
#include <stb_image_write.h>

namespace edges {
namespace {

/// Each of the eight processes needs about ten bytes a pixel.
constexpr std::int64_t most_megapixels = 64;

[[noreturn]] void refuse(const std::string& path, std::string_view cause, std::string_view cure) {
  throw std::runtime_error{fmt::format("cannot read {:?}: {}; {}", path, cause, cure)};
}

[[noreturn]] void refuse_size(const std::string& path, std::string_view size) {
  refuse(path, fmt::format("it is {}", size), fmt::format("scale it down to {} megapixels or less", most_megapixels));
}

/// The decoder knows more formats, and takes some other files for pictures in them.
bool is_png_or_jpeg(std::FILE* file) {
  std::array<char, 4> bytes{};
  const std::string_view start{bytes.data(), std::fread(bytes.data(), 1, bytes.size(), file)};
  std::rewind(file);
  return start.starts_with("\x89PNG") || start.starts_with("\xff\xd8");
}

}  // namespace

picture read_picture(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::exists(path, ignored) && !std::filesystem::is_regular_file(path, ignored)) {
    refuse(path, "it is not an ordinary file", "name PNG or JPEG files");
  }
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file{std::fopen(path.c_str(), "rb"), std::fclose};
  if (!file) refuse(path, std::strerror(errno), "check its name and permissions");
  if (!is_png_or_jpeg(file.get())) refuse(path, "it is neither PNG nor JPEG", "convert it to one of them");

  int width = 0;
  int height = 0;
  int channels = 0;
  if (stbi_info_from_file(file.get(), &width, &height, &channels) != 0 &&
      std::int64_t{width} * height > most_megapixels * 1'000'000) {
    refuse_size(path, fmt::format("{} x {} pixels", width, height));
  }
  const std::unique_ptr<stbi_uc, void (*)(void*)> decoded{
      stbi_load_from_file(file.get(), &width, &height, &channels, STBI_grey_alpha), stbi_image_free};
  if (!decoded) {
    const std::string reason = stbi_failure_reason() != nullptr ? stbi_failure_reason() : "";
    if (reason == "too large") refuse_size(path, "too large to decode");
    refuse(path, fmt::format("it is damaged, cut short or of a rare kind (the decoder says {:?})", reason),
           "save it again from a picture editor");
  }

  picture image{static_cast<std::size_t>(width), static_cast<std::size_t>(height)};
  image.pixels.resize(image.width * image.height);
  const stbi_uc* next = decoded.get();
  for (std::uint8_t& pixel : image.pixels) {
    // Against middle grey, both black and white shapes on a clear ground keep their outlines.
    const int grey = *next++;
    const int alpha = *next++;
    pixel = static_cast<std::uint8_t>((grey * alpha + 128 * (255 - alpha)) / 255);
  }
  return image;
}

void write_png(const picture& image, const std::string& path) {
  // Through a stream, because the encoder's own file output does not notice a full disk.
  std::ofstream file{path, std::ios::binary};
  const auto append = [](void* stream, void* bytes, int size) {
    static_cast<std::ofstream*>(stream)->write(static_cast<const char*>(bytes), size);
  };
  if (!file ||
      stbi_write_png_to_func(append, &file, static_cast<int>(image.width), static_cast<int>(image.height), 1,
                             image.pixels.data(), 0) == 0 ||
      !file.flush()) {
    throw std::runtime_error{
        fmt::format("cannot write {:?}: {}; choose another folder with --output", path, std::strerror(errno))};
  }
}

picture draw_sample(unsigned number) {
  constexpr std::size_t width = 640;
  constexpr std::size_t height = 480;
  picture image{width, height, std::vector<std::uint8_t>(width * height)};
  for (std::size_t at = 0; at < image.pixels.size(); ++at) {
    image.pixels[at] = static_cast<std::uint8_t>(64 + at % width * 128 / width);
  }
  std::mt19937 random{number};
  const auto square_of_gap = [](std::size_t a, std::size_t b) { return a < b ? (b - a) * (b - a) : (a - b) * (a - b); };
  for (int disc = 0; disc < 16; ++disc) {
    const std::size_t x = random() % width;
    const std::size_t y = random() % height;
    const std::size_t radius = 20 + random() % 80;
    const auto shade = static_cast<std::uint8_t>(random());
    for (std::size_t at = 0; at < image.pixels.size(); ++at) {
      if (square_of_gap(at % width, x) + square_of_gap(at / width, y) < radius * radius) image.pixels[at] = shade;
    }
  }
  return image;
}

}  // namespace edges
