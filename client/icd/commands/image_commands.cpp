#include "client/icd/commands/copies.hpp"
#include "client/icd/entry.hpp"
#include "client/icd/objects/image.hpp"
#include "client/icd/objects/pixel.hpp"

namespace clmux::icd {
namespace {

using std::size_t;

template <typename Pointer>
void transfer_image(cl_command_queue target, cl_mem handle, cl_bool blocking, const size_t* origin,
                    const size_t* region, size_t row_pitch, size_t slice_pitch, Pointer* pointer, cl_uint waits,
                    const cl_event* awaited, cl_event* done) {
  constexpr bool writes = std::is_const_v<Pointer>;
  command moving{target, writes ? CL_COMMAND_WRITE_IMAGE : CL_COMMAND_READ_IMAGE, {waits, awaited, done}, blocking};
  const memory& image = memory::image_in(moving.owner(), handle);
  const image_region part = region_in(image, origin, region);
  const area inside = image.start().at(part.origin);
  const area outside = with_pitches(area::on_host(pointer), image.info.image->shape, part.size, row_pitch, slice_pitch,
                                    CL_INVALID_VALUE);
  image.require_host_access(!writes, writes);
  add_copy(moving, writes ? outside : inside, writes ? inside : outside, part.size);
  moving.submit();
}

void copy_image(cl_command_queue target, cl_mem source, cl_mem destination, const size_t* source_origin,
                const size_t* destination_origin, const size_t* region, cl_uint waits, const cl_event* awaited,
                cl_event* done) {
  command copying{target, CL_COMMAND_COPY_IMAGE, {waits, awaited, done}};
  const memory& read = memory::image_in(copying.owner(), source);
  const memory& written = memory::image_in(copying.owner(), destination);
  const v1::Image& one = read.info.image->shape;
  const v1::Image& other = written.info.image->shape;
  require(one.channel_order() == other.channel_order() && one.channel_type() == other.channel_type(),
          CL_IMAGE_FORMAT_MISMATCH);
  const image_region from = region_in(read, source_origin, region);
  const image_region to = region_in(written, destination_origin, region);
  add_copy(copying, read.start().at(from.origin), written.start().at(to.origin), from.size);
  copying.submit();
}

/// Which way it goes is in the command's type.
void copy_with_buffer(cl_command_queue target, cl_command_type type, cl_mem image_handle, const size_t* origin,
                      const size_t* region, cl_mem buffer_handle, size_t offset, const event_terms& events) {
  command copying{target, type, events};
  const memory& image = memory::image_in(copying.owner(), image_handle);
  const memory& buffer = memory::buffer_in(copying.owner(), buffer_handle);
  require(image.info.parent != &buffer, CL_INVALID_MEM_OBJECT);
  const image_region part = region_in(image, origin, region);
  const area pixels = image.start().at(part.origin);
  const area bytes = buffer.part(offset, part.size.bytes()).pitched(part.size);
  const bool writes_image = type == CL_COMMAND_COPY_BUFFER_TO_IMAGE;
  add_copy(copying, writes_image ? bytes : pixels, writes_image ? pixels : bytes, part.size);
  copying.submit();
}

void copy_image_to_buffer(cl_command_queue target, cl_mem image, cl_mem buffer, const size_t* origin,
                          const size_t* region, size_t offset, cl_uint waits, const cl_event* awaited, cl_event* done) {
  copy_with_buffer(target, CL_COMMAND_COPY_IMAGE_TO_BUFFER, image, origin, region, buffer, offset,
                   {waits, awaited, done});
}

void copy_buffer_to_image(cl_command_queue target, cl_mem buffer, cl_mem image, size_t offset, const size_t* origin,
                          const size_t* region, cl_uint waits, const cl_event* awaited, cl_event* done) {
  copy_with_buffer(target, CL_COMMAND_COPY_BUFFER_TO_IMAGE, image, origin, region, buffer, offset,
                   {waits, awaited, done});
}

void fill_image(cl_command_queue target, cl_mem handle, const void* colour, const size_t* origin, const size_t* region,
                cl_uint waits, const cl_event* awaited, cl_event* done) {
  command filling{target, CL_COMMAND_FILL_IMAGE, {waits, awaited, done}};
  const memory& image = memory::image_in(filling.owner(), handle);
  require(colour != nullptr, CL_INVALID_VALUE);
  const image_region part = region_in(image, origin, region);
  add_fill(filling, image.start().at(part.origin), part.size, encode_pixel(image.info.image->shape, colour));
  filling.submit();
}

}  // namespace

void add_image_command_entries(cl_icd_dispatch& table) {
  table.clEnqueueReadImage = entry<transfer_image<void>>;
  table.clEnqueueWriteImage = entry<transfer_image<const void>>;
  table.clEnqueueCopyImage = entry<copy_image>;
  table.clEnqueueCopyImageToBuffer = entry<copy_image_to_buffer>;
  table.clEnqueueCopyBufferToImage = entry<copy_buffer_to_image>;
  table.clEnqueueFillImage = entry<fill_image>;
}

}  // namespace clmux::icd
