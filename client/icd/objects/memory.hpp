#pragma once

#include <optional>

#include "client/icd/commands/area.hpp"
#include "client/icd/objects/context.hpp"
#include "client/icd/objects/mapping_set.hpp"

namespace clmux::icd {

/// An image is kept as a buffer of its pixels, with no gaps.
struct image_layout {
  v1::Image shape;
  std::size_t pixel_size = 0;
  /// Of the program's memory, under CL_MEM_USE_HOST_PTR; otherwise of the buffer.
  std::size_t row_pitch = 0;
  std::size_t slice_pitch = 0;

  [[nodiscard]] extent whole() const { return {shape.width() * pixel_size, shape.height(), shape.depth()}; }
};

/// A buffer, a sub-buffer or an image.
class memory : public object<memory, cl_mem, CL_INVALID_MEM_OBJECT> {
 public:
  struct description {
    cl_mem_flags flags = 0;
    std::vector<cl_mem_properties> properties;
    /// Null without CL_MEM_USE_HOST_PTR.
    void* host_pointer = nullptr;
    /// Of a sub-buffer, or of an image that lies in a buffer.
    ref<memory> parent;
    /// Within its storage.
    detail::byte_range range;
    std::optional<image_layout> image;
    /// Whether `host_pointer` is SVM or USM, which is then its storage.
    bool is_in_allocation = false;
  };

  /// Throws unless the flags and the pointer suit a new object. Returns the flags, or CL_MEM_READ_WRITE for none.
  static cl_mem_flags check_flags(cl_mem_flags flags, const void* host_pointer);
  /// With storage of its own. `contents` may be null; under CL_MEM_USE_HOST_PTR it is read at the first use.
  static ref<memory> allocate(context& home, description wanted, const void* contents, const detail::placement& place);
  /// In part of `parent`, from which it takes the flags that `flags` leaves open.
  static ref<memory> within(memory& parent, cl_mem_flags flags, detail::byte_range part,
                            std::optional<image_layout> image = {}, std::vector<cl_mem_properties> properties = {});

  /// These check the kind and the context too.
  static memory& buffer_in(const context& home, cl_mem given);
  static memory& image_in(const context& home, cl_mem given);
  static memory& any_in(const context& home, cl_mem given);
  /// Null unless it is a memory object now. It may be any bytes at all.
  static memory* find(cl_mem given);

  memory(context& home, description wanted, std::shared_ptr<detail::storage> bytes);
  memory(const memory&) = delete;
  memory& operator=(const memory&) = delete;
  ~memory();

  [[nodiscard]] context& owner() const { return *m_life->owner; }
  /// Whoever holds this delays the destructor callbacks.
  [[nodiscard]] std::shared_ptr<detail::storage> data() const { return {m_life, m_life->bytes.get()}; }
  /// Whether it has so many bytes from there.
  [[nodiscard]] bool holds(std::size_t offset, std::size_t size) const {
    return offset <= info.range.size && size <= info.range.size - offset;
  }
  /// Its first byte, with an image's pitches.
  [[nodiscard]] area start() const;
  /// The same in the program's memory, under CL_MEM_USE_HOST_PTR.
  [[nodiscard]] area host_start() const;
  /// Throws unless it has those bytes.
  [[nodiscard]] area part(std::size_t offset, std::size_t size) const {
    require(holds(offset, size), CL_INVALID_VALUE);
    return start().at({offset});
  }
  /// Throws unless its flags let the host do that.
  void require_host_access(bool reads, bool writes) const;
  void on_destruction(destructor_callbacks<cl_mem>::function notify, void* user_data);

  const description info;

 private:
  /// What commands keep alive after the program has released the object. The callbacks run first.
  struct life {
    life(context& home, std::shared_ptr<detail::storage> held, cl_mem subject)
        : owner{&home}, bytes{std::move(held)}, callbacks{subject} {}

    ref<context> owner;
    std::shared_ptr<detail::storage> bytes;
    destructor_callbacks<cl_mem> callbacks;
  };

  std::shared_ptr<life> m_life;

 public:
  /// Last, so that it goes before the memory that it points into.
  mapping_set mappings;
};

}  // namespace clmux::icd
