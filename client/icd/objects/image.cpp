#include "client/icd/objects/image.hpp"

#include "client/icd/entry.hpp"
#include "common/protocol/images.hpp"

namespace clmux::icd {
namespace {

using std::size_t;

bool is_image_type(cl_mem_object_type type) {
  return type >= CL_MEM_OBJECT_IMAGE2D && type <= CL_MEM_OBJECT_IMAGE1D_BUFFER;
}

std::vector<cl_image_format> formats_for(context& home, cl_mem_flags flags, cl_mem_object_type type) {
  cl_mem_flags access = CL_MEM_READ_WRITE;
  for (const cl_mem_flags named : {CL_MEM_READ_ONLY, CL_MEM_WRITE_ONLY, CL_MEM_KERNEL_READ_AND_WRITE}) {
    if ((flags & named) != 0) access = named;
  }
  std::vector<cl_image_format> formats;
  const std::shared_ptr<detail::link> through = home.attached();
  for (const v1::ImageFormats& listed : through->device().image_formats()) {
    if (listed.type() != type || listed.access() != access) continue;
    for (int at = 0; at + 1 < listed.formats_size(); at += 2) {
      if (common::pixel_size(listed.formats(at), listed.formats(at + 1)) != 0)
        formats.push_back({listed.formats(at), listed.formats(at + 1)});
    }
  }
  return formats;
}

void get_supported_formats(cl_context handle, cl_mem_flags flags, cl_mem_object_type type, cl_uint room,
                           cl_image_format* into, cl_uint* count) {
  context& home = context::from(handle);
  const bool names_pointer = (flags & (CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR)) != 0;
  memory::check_flags(flags & ~cl_mem_flags{CL_MEM_KERNEL_READ_AND_WRITE}, names_pointer ? &home : nullptr);
  require(is_image_type(type), CL_INVALID_VALUE);
  deliver_list(formats_for(home, flags, type), room, into, count);
}

/// Throws unless the device takes images of that size.
v1::Image shape_of(const device& target, const cl_image_format& format, const cl_image_desc& given) {
  v1::Image shape;
  shape.set_type(given.image_type);
  shape.set_channel_order(format.image_channel_order);
  shape.set_channel_type(format.image_channel_data_type);
  const auto within = [&](size_t length, cl_device_info limit) {
    require(length != 0 && length <= target.number(limit), CL_INVALID_IMAGE_SIZE);
    return length;
  };
  shape.set_height(1);
  shape.set_depth(1);
  switch (given.image_type) {
    case CL_MEM_OBJECT_IMAGE1D_BUFFER:
      shape.set_width(within(given.image_width, CL_DEVICE_IMAGE_MAX_BUFFER_SIZE));
      return shape;
    case CL_MEM_OBJECT_IMAGE3D:
      shape.set_width(within(given.image_width, CL_DEVICE_IMAGE3D_MAX_WIDTH));
      shape.set_height(within(given.image_height, CL_DEVICE_IMAGE3D_MAX_HEIGHT));
      shape.set_depth(within(given.image_depth, CL_DEVICE_IMAGE3D_MAX_DEPTH));
      return shape;
    case CL_MEM_OBJECT_IMAGE1D_ARRAY:
      shape.set_height(within(given.image_array_size, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE));
      break;
    case CL_MEM_OBJECT_IMAGE2D_ARRAY:
      shape.set_depth(within(given.image_array_size, CL_DEVICE_IMAGE_MAX_ARRAY_SIZE));
      [[fallthrough]];
    case CL_MEM_OBJECT_IMAGE2D: shape.set_height(within(given.image_height, CL_DEVICE_IMAGE2D_MAX_HEIGHT)); break;
    default: break;
  }
  shape.set_width(within(given.image_width, CL_DEVICE_IMAGE2D_MAX_WIDTH));
  return shape;
}

void require_format(context& home, cl_mem_flags flags, const v1::Image& shape) {
  const auto is_it = [&](const cl_image_format& format) {
    return format.image_channel_order == shape.channel_order() &&
           format.image_channel_data_type == shape.channel_type();
  };
  require(std::ranges::any_of(formats_for(home, flags, shape.type()), is_it), CL_IMAGE_FORMAT_NOT_SUPPORTED);
}

ref<memory> image_in_buffer(context& home, cl_mem_flags flags, image_layout layout, cl_mem handle,
                            std::vector<cl_mem_properties> properties) {
  memory* buffer = memory::find(handle);
  require(buffer != nullptr && !buffer->info.image && &buffer->owner() == &home, CL_INVALID_IMAGE_DESCRIPTOR);
  const size_t size = layout.whole().bytes();
  require(buffer->holds(0, size), CL_INVALID_IMAGE_SIZE);
  ref<memory> made = memory::within(*buffer, flags, {0, size}, layout, std::move(properties));
  require_format(home, made->info.flags, layout.shape);
  return made;
}

ref<memory> image_of_its_own(context& home, cl_mem_flags flags, image_layout layout, const cl_image_desc& given,
                             void* host_pointer, std::vector<cl_mem_properties> properties) {
  const extent size = layout.whole();
  require(size.bytes() <= home.target.info.max_allocation_size(), CL_INVALID_IMAGE_SIZE);
  require_format(home, flags, layout.shape);
  const void* contents = host_pointer;
  std::vector<std::byte> packed;
  const bool uses_pointer = (flags & CL_MEM_USE_HOST_PTR) != 0;
  if (host_pointer == nullptr) {
    require(given.image_row_pitch == 0 && given.image_slice_pitch == 0, CL_INVALID_IMAGE_DESCRIPTOR);
  } else {
    const area pixels = with_pitches(area::on_host(host_pointer), layout.shape, size, given.image_row_pitch,
                                     given.image_slice_pitch, CL_INVALID_IMAGE_DESCRIPTOR);
    require(pixels.row_pitch % layout.pixel_size == 0, CL_INVALID_IMAGE_DESCRIPTOR);
    if (uses_pointer) {
      layout.row_pitch = pixels.row_pitch;
      layout.slice_pitch = pixels.slice_pitch;
    }
    if (pixels.has_gaps(size)) {
      packed.resize(size.bytes());
      copy_rows(pixels, area::on_host(packed.data()).pitched(size), size);
      contents = packed.data();
    }
  }
  return memory::allocate(home,
                          {.flags = flags,
                           .properties = std::move(properties),
                           .host_pointer = uses_pointer ? host_pointer : nullptr,
                           .range = {0, size.bytes()},
                           .image = std::move(layout)},
                          contents, {});
}

cl_mem create_image_with_properties(cl_context handle, const cl_mem_properties* list, cl_mem_flags flags,
                                    const cl_image_format* format, const cl_image_desc* given, void* host_pointer) {
  context& home = context::from(handle);
  require(home.target.number(CL_DEVICE_IMAGE_SUPPORT) != CL_FALSE, CL_INVALID_OPERATION);
  auto properties = read_properties(list, CL_INVALID_PROPERTY, [](auto /*name*/, auto /*value*/) { return false; });
  const cl_mem_flags own_flags = memory::check_flags(flags, host_pointer);
  require(format != nullptr, CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
  image_layout layout{.pixel_size = common::pixel_size(format->image_channel_order, format->image_channel_data_type)};
  require(layout.pixel_size != 0, CL_INVALID_IMAGE_FORMAT_DESCRIPTOR);
  require(given != nullptr && is_image_type(given->image_type) && given->num_mip_levels == 0 && given->num_samples == 0,
          CL_INVALID_IMAGE_DESCRIPTOR);
  const bool is_in_buffer = given->image_type == CL_MEM_OBJECT_IMAGE1D_BUFFER;
  require(is_in_buffer || given->buffer == nullptr,
          given->image_type == CL_MEM_OBJECT_IMAGE2D ? CL_INVALID_OPERATION : CL_INVALID_IMAGE_DESCRIPTOR);
  layout.shape = shape_of(home.target, *format, *given);
  layout.row_pitch = layout.whole().width;
  layout.slice_pitch = layout.row_pitch * layout.shape.height();
  return hand_over(
      is_in_buffer ? image_in_buffer(home, flags, std::move(layout), given->buffer, std::move(properties))
                   : image_of_its_own(home, own_flags, std::move(layout), *given, host_pointer, std::move(properties)));
}

cl_mem create_image(cl_context home, cl_mem_flags flags, const cl_image_format* format, const cl_image_desc* given,
                    void* host_pointer) {
  return create_image_with_properties(home, nullptr, flags, format, given, host_pointer);
}

cl_mem create_image_2d(cl_context home, cl_mem_flags flags, const cl_image_format* format, size_t width, size_t height,
                       size_t row_pitch, void* host_pointer) {
  const cl_image_desc given{CL_MEM_OBJECT_IMAGE2D, width, height, 0, 0, row_pitch};
  return create_image(home, flags, format, &given, host_pointer);
}

cl_mem create_image_3d(cl_context home, cl_mem_flags flags, const cl_image_format* format, size_t width, size_t height,
                       size_t depth, size_t row_pitch, size_t slice_pitch, void* host_pointer) {
  const cl_image_desc given{CL_MEM_OBJECT_IMAGE3D, width, height, depth, 0, row_pitch, slice_pitch};
  return create_image(home, flags, format, &given, host_pointer);
}

answer image_info(cl_mem handle, cl_image_info name) {
  const memory& asked = memory::image_in(memory::from(handle).owner(), handle);
  const image_layout& layout = *asked.info.image;
  const v1::Image& shape = layout.shape;
  const bool is_rows = shape.type() == CL_MEM_OBJECT_IMAGE1D_ARRAY;
  const bool is_slices = shape.type() == CL_MEM_OBJECT_IMAGE2D_ARRAY;
  const bool is_3d = shape.type() == CL_MEM_OBJECT_IMAGE3D;
  switch (name) {
    case CL_IMAGE_FORMAT: return answer::of<cl_image_format>({shape.channel_order(), shape.channel_type()});
    case CL_IMAGE_ELEMENT_SIZE: return answer::of<size_t>(layout.pixel_size);
    case CL_IMAGE_ROW_PITCH: return answer::of<size_t>(layout.row_pitch);
    case CL_IMAGE_SLICE_PITCH:
      return answer::of<size_t>(
          reported_slice_pitch(shape, {.row_pitch = layout.row_pitch, .slice_pitch = layout.slice_pitch}));
    case CL_IMAGE_WIDTH: return answer::of<size_t>(shape.width());
    case CL_IMAGE_HEIGHT:
      return answer::of<size_t>(shape.type() == CL_MEM_OBJECT_IMAGE2D || is_slices || is_3d ? shape.height() : 0);
    case CL_IMAGE_DEPTH: return answer::of<size_t>(is_3d ? shape.depth() : 0);
    case CL_IMAGE_ARRAY_SIZE: return answer::of<size_t>(is_rows ? shape.height() : is_slices ? shape.depth() : 0);
    case CL_IMAGE_BUFFER: return answer::of<cl_mem>(asked.info.parent ? asked.info.parent->handle() : nullptr);
    case CL_IMAGE_NUM_MIP_LEVELS:
    case CL_IMAGE_NUM_SAMPLES: return answer::of<cl_uint>(0);
    default: throw refusal{CL_INVALID_VALUE};
  }
}

}  // namespace

image_region region_in(const memory& image, const size_t* origin, const size_t* region) {
  require(origin != nullptr && region != nullptr, CL_INVALID_VALUE);
  const image_layout& layout = *image.info.image;
  const triple lengths{layout.shape.width(), layout.shape.height(), layout.shape.depth()};
  for (size_t axis = 0; axis < lengths.size(); ++axis)
    require(origin[axis] < lengths[axis] && region[axis] != 0 && region[axis] <= lengths[axis] - origin[axis],
            CL_INVALID_VALUE);
  return {{origin[0] * layout.pixel_size, origin[1], origin[2]}, {region[0] * layout.pixel_size, region[1], region[2]}};
}

area with_pitches(const area& start, const v1::Image& shape, const extent& size, size_t row_pitch, size_t slice_pitch,
                  cl_int otherwise) {
  if (shape.type() == CL_MEM_OBJECT_IMAGE1D_ARRAY && slice_pitch != 0) row_pitch = slice_pitch;
  area pixels = start.pitched(size, row_pitch, common::has_slices(shape) ? slice_pitch : 0);
  require(pixels.row_pitch >= size.width && pixels.slice_pitch / size.rows >= pixels.row_pitch, otherwise);
  return pixels;
}

size_t reported_slice_pitch(const v1::Image& shape, const area& pixels) {
  if (shape.type() == CL_MEM_OBJECT_IMAGE1D_ARRAY) return pixels.row_pitch;
  return common::has_slices(shape) ? pixels.slice_pitch : 0;
}

void add_image_entries(cl_icd_dispatch& table) {
  table.clGetSupportedImageFormats = entry<get_supported_formats>;
  table.clCreateImage = entry<create_image>;
  table.clCreateImageWithProperties = entry<create_image_with_properties>;
  table.clCreateImage2D = entry<create_image_2d>;
  table.clCreateImage3D = entry<create_image_3d>;
  table.clGetImageInfo = entry<image_info>;
}

}  // namespace clmux::icd
