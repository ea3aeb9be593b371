#pragma once

#include <array>
#include <memory>

#include "client/core/memory/storage.hpp"
#include "client/icd/opencl.hpp"
#include "common/base/box_span.hpp"

namespace clmux::icd {

/// A place or a size in up to three dimensions, fastest-varying first.
using triple = std::array<std::size_t, 3>;

/// The size of a box of bytes. None of it is 0.
struct extent {
  std::size_t width = 0;
  std::size_t rows = 1;
  std::size_t slices = 1;

  [[nodiscard]] std::size_t bytes() const { return width * rows * slices; }
};

/// Where a box of bytes lies: in a memory object's storage, or in ordinary memory.
struct area {
  /// Null for ordinary memory.
  std::shared_ptr<detail::storage> data;
  /// For ordinary memory: where offset 0 is.
  std::byte* host = nullptr;
  std::size_t offset = 0;
  std::size_t row_pitch = 0;
  std::size_t slice_pitch = 0;
  /// Keeps ordinary memory alive, if that is not the program's job.
  std::shared_ptr<const void> owner;
  /// For ordinary memory that may be read-only, such as a const table: a copy writes only where the bytes differ.
  bool may_be_const = false;

  /// Throws if it is null.
  static area on_host(const void* pointer) {
    require(pointer != nullptr, CL_INVALID_VALUE);
    return {.host = static_cast<std::byte*>(const_cast<void*>(pointer))};
  }

  /// The same start, with these pitches. One that is 0 leaves no gaps.
  [[nodiscard]] area pitched(const extent& size, std::size_t row = 0, std::size_t slice = 0) const {
    area same = *this;
    same.row_pitch = row != 0 ? row : size.width;
    same.slice_pitch = slice != 0 ? slice : same.row_pitch * size.rows;
    return same;
  }

  /// Further on by so many bytes, rows and slices.
  [[nodiscard]] area at(const triple& origin) const {
    area moved = *this;
    moved.offset += origin[0] + origin[1] * row_pitch + origin[2] * slice_pitch;
    return moved;
  }

  /// From the box's first byte to its last.
  [[nodiscard]] detail::byte_range bounds(const extent& size) const {
    return {offset, common::box_span(size.width, size.rows, size.slices, row_pitch, slice_pitch)};
  }
  [[nodiscard]] bool has_gaps(const extent& size) const { return bounds(size).size != size.bytes(); }

  /// The offset of a row, counting through the slices.
  [[nodiscard]] std::size_t row(const extent& size, std::size_t index) const {
    return offset + index % size.rows * row_pitch + index / size.rows * slice_pitch;
  }
};

/// Whether the two boxes have a byte of a storage in common.
bool overlap(const area& first, const area& second, const extent& size);

/// Copies at once. Both are ordinary memory, or have their host data.
void copy_rows(const area& from, const area& to, const extent& size);

}  // namespace clmux::icd
