#include "client/icd/commands/copies.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/memory.hpp"
#include "common/protocol/constants.hpp"

namespace clmux::icd {
namespace {

using std::size_t;

extent extent_of(const size_t* region) {
  require(region != nullptr && std::count(region, region + 3, 0) == 0, CL_INVALID_VALUE);
  return {region[0], region[1], region[2]};
}

/// One end of a rectangular copy, as the program gives it.
struct rectangle {
  const size_t* origin;
  size_t row_pitch;
  size_t slice_pitch;

  [[nodiscard]] area from(const area& start, size_t room, const extent& size) const {
    const area whole = start.pitched(size, row_pitch, slice_pitch);
    require(origin != nullptr && common::are_pitches(size.width, size.rows, whole.row_pitch, whole.slice_pitch),
            CL_INVALID_VALUE);
    const size_t skipped =
        common::box_span(origin[0], origin[1] + 1, origin[2] + 1, whole.row_pitch, whole.slice_pitch);
    require(std::max(origin[1], origin[2]) < room && skipped <= room && whole.bounds(size).size <= room - skipped,
            CL_INVALID_VALUE);
    return whole.at({skipped});
  }
  [[nodiscard]] area in(const memory& buffer, const extent& size) const {
    return from(buffer.start(), buffer.info.range.size, size);
  }
  [[nodiscard]] area in(const void* pointer, const extent& size) const {
    return from(area::on_host(pointer), std::numeric_limits<std::ptrdiff_t>::max(), size);
  }
};

template <typename Pointer>
void transfer_buffer(cl_command_queue target, cl_mem handle, cl_bool blocking, size_t offset, size_t size,
                     Pointer* pointer, cl_uint waits, const cl_event* awaited, cl_event* done) {
  constexpr bool writes = std::is_const_v<Pointer>;
  command moving{target, writes ? CL_COMMAND_WRITE_BUFFER : CL_COMMAND_READ_BUFFER, {waits, awaited, done}, blocking};
  const memory& buffer = memory::buffer_in(moving.owner(), handle);
  const area inside = buffer.part(offset, size);
  const area outside = area::on_host(pointer);
  buffer.require_host_access(!writes, writes);
  if (size != 0) add_copy(moving, writes ? outside : inside, writes ? inside : outside, {size});
  moving.submit();
}

template <typename Pointer>
void transfer_rectangle(cl_command_queue target, cl_mem handle, cl_bool blocking, const size_t* buffer_origin,
                        const size_t* host_origin, const size_t* region, size_t buffer_row_pitch,
                        size_t buffer_slice_pitch, size_t host_row_pitch, size_t host_slice_pitch, Pointer* pointer,
                        cl_uint waits, const cl_event* awaited, cl_event* done) {
  constexpr bool writes = std::is_const_v<Pointer>;
  command moving{
      target, writes ? CL_COMMAND_WRITE_BUFFER_RECT : CL_COMMAND_READ_BUFFER_RECT, {waits, awaited, done}, blocking};
  const memory& buffer = memory::buffer_in(moving.owner(), handle);
  const extent size = extent_of(region);
  const area inside = rectangle{buffer_origin, buffer_row_pitch, buffer_slice_pitch}.in(buffer, size);
  const area outside = rectangle{host_origin, host_row_pitch, host_slice_pitch}.in(pointer, size);
  buffer.require_host_access(!writes, writes);
  add_copy(moving, writes ? outside : inside, writes ? inside : outside, size);
  moving.submit();
}

void copy_buffer(cl_command_queue target, cl_mem source, cl_mem destination, size_t source_offset,
                 size_t destination_offset, size_t size, cl_uint waits, const cl_event* awaited, cl_event* done) {
  command copying{target, CL_COMMAND_COPY_BUFFER, {waits, awaited, done}};
  const area from = memory::buffer_in(copying.owner(), source).part(source_offset, size);
  const area to = memory::buffer_in(copying.owner(), destination).part(destination_offset, size);
  require(size != 0, CL_INVALID_VALUE);
  add_copy(copying, from, to, {size});
  copying.submit();
}

void copy_rectangle(cl_command_queue target, cl_mem source, cl_mem destination, const size_t* source_origin,
                    const size_t* destination_origin, const size_t* region, size_t source_row_pitch,
                    size_t source_slice_pitch, size_t destination_row_pitch, size_t destination_slice_pitch,
                    cl_uint waits, const cl_event* awaited, cl_event* done) {
  command copying{target, CL_COMMAND_COPY_BUFFER_RECT, {waits, awaited, done}};
  const memory& read = memory::buffer_in(copying.owner(), source);
  const memory& written = memory::buffer_in(copying.owner(), destination);
  const extent size = extent_of(region);
  const area from = rectangle{source_origin, source_row_pitch, source_slice_pitch}.in(read, size);
  const area to = rectangle{destination_origin, destination_row_pitch, destination_slice_pitch}.in(written, size);
  require(source != destination || from.row_pitch == to.row_pitch || from.slice_pitch == to.slice_pitch,
          CL_INVALID_VALUE);
  add_copy(copying, from, to, size);
  copying.submit();
}

void fill_buffer(cl_command_queue target, cl_mem handle, const void* pattern, size_t pattern_size, size_t offset,
                 size_t size, cl_uint waits, const cl_event* awaited, cl_event* done) {
  command filling{target, CL_COMMAND_FILL_BUFFER, {waits, awaited, done}};
  const area to = memory::buffer_in(filling.owner(), handle).part(offset, size);
  require(pattern != nullptr && common::is_fillable(pattern_size, offset) && size % pattern_size == 0,
          CL_INVALID_VALUE);
  if (size != 0) add_fill(filling, to, {size}, {static_cast<const char*>(pattern), pattern_size});
  filling.submit();
}

}  // namespace

void add_buffer_command_entries(cl_icd_dispatch& table) {
  table.clEnqueueReadBuffer = entry<transfer_buffer<void>>;
  table.clEnqueueWriteBuffer = entry<transfer_buffer<const void>>;
  table.clEnqueueReadBufferRect = entry<transfer_rectangle<void>>;
  table.clEnqueueWriteBufferRect = entry<transfer_rectangle<const void>>;
  table.clEnqueueCopyBuffer = entry<copy_buffer>;
  table.clEnqueueCopyBufferRect = entry<copy_rectangle>;
  table.clEnqueueFillBuffer = entry<fill_buffer>;
}

}  // namespace clmux::icd
