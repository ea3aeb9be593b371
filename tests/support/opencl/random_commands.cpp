#include "tests/support/opencl/random_commands.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <random>

namespace clmux::test {
namespace {

using bytes = std::vector<cl_uchar>;
using std::size_t;
using triple = std::array<size_t, 3>;

constexpr const char* kernels = R"(
  kernel void blend(global uchar* to, global const uchar* from, uchar term) {
    to[get_global_id(0)] = to[get_global_id(0)] * 3 + from[get_global_id(0)] + term;
  }
  #define AT (int2)(get_global_id(0), get_global_id(1))
  #define INDEX (get_global_id(1) * 24 + get_global_id(0))
  kernel void paint(write_only image2d_t to, global const uchar4* from) { write_imageui(to, AT, convert_uint4(from[INDEX])); }
  kernel void scan(read_only image2d_t from, sampler_t how, global uchar4* to) {
    to[INDEX] = convert_uchar4(read_imageui(from, how, AT));
  }
)";
constexpr size_t image_width = 24;
constexpr size_t image_height = 20;
constexpr size_t pixel = 4;

/// Where a box lies in some bytes.
struct layout {
  triple origin{};
  size_t row = 0;
  size_t slice = 0;

  [[nodiscard]] size_t at(size_t y, size_t z) const {
    return origin[0] + (origin[1] + y) * row + (origin[2] + z) * slice;
  }
};

void copy_box(const bytes& from, const layout& origin, bytes& to, const layout& target, const triple& size) {
  for (size_t z = 0; z < size[2]; ++z) {
    for (size_t y = 0; y < size[1]; ++y) std::memcpy(&to.at(target.at(y, z)), &from.at(origin.at(y, z)), size[0]);
  }
}

class command_run {
 public:
  command_run(const cl::Program& program, std::uint64_t seed)
      : m_program{program},
        m_context{program.getInfo<CL_PROGRAM_CONTEXT>()},
        m_random{seed},
        m_is_large{seed % 16 == 0} {}

  commands_report run() {
    attempt([&] {
      prepare();
      for (size_t step = m_is_large ? 8 : 10 + below(50); step != 0; --step) (this->*steps.at(below(steps.size())))();
      for (object& each : m_buffers) read_run(each, 0, each.model.size());
      read_image();
    });
    open_gates();
    for (const cl::CommandQueue& queue : m_queues) attempt([&] { queue.finish(); });
    for (const expectation& read : m_reads) {
      if (read.done() != nullptr && read.done.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>() == CL_COMPLETE) {
        if (read.found != read.expected) m_report.fault = "a read gave wrong bytes";
      } else if (!m_report.error) {
        m_report.fault = "a read did not complete, and no call said so";
      }
    }
    return m_report;
  }

 private:
  struct user {
    cl::Event done;
    size_t queue;
  };
  struct object {
    cl::Buffer buffer;
    bytes model;
    std::vector<user> writer;
    std::vector<user> readers;
  };
  struct expectation {
    bytes expected;
    bytes found;
    cl::Event done;
  };
  using wait_list = const std::vector<cl::Event>*;

  template <typename Action>
  void attempt(Action action) {
    try {
      action();
    } catch (const cl::Error& error) {
      if (!m_report.error) m_report.error = error;
    }
  }

  size_t below(size_t limit) { return m_random() % limit; }
  bytes& noise(size_t size) {
    bytes& made = m_host.emplace_back(size);
    for (size_t at = 0; at < size; at += m_is_large ? 509 : 1) made[at] = static_cast<cl_uchar>(m_random());
    return made;
  }

  void prepare() {
    const cl::Device device = m_context.getInfo<CL_CONTEXT_DEVICES>().front();
    m_alignment = device.getInfo<CL_DEVICE_MEM_BASE_ADDR_ALIGN>() / 8;
    for (const cl_command_queue_properties flags :
         {0, CL_QUEUE_PROFILING_ENABLE, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE})
      m_queues.emplace_back(m_context, device, flags);
    for (object& each : m_buffers) {
      bytes& first = noise(m_is_large ? size_t{13} << 20 : 32 << 10);
      each.model = first;
      constexpr std::array<cl_mem_flags, 3> kinds{CL_MEM_COPY_HOST_PTR, CL_MEM_USE_HOST_PTR,
                                                  CL_MEM_COPY_HOST_PTR | CL_MEM_ALLOC_HOST_PTR};
      each.buffer = cl::Buffer{m_context, kinds.at(below(kinds.size())), first.size(), first.data()};
    }
    const size_t size = m_buffers[0].model.size();
    m_staging.buffer = cl::Buffer{m_context, CL_MEM_ALLOC_HOST_PTR, size};
    m_mapped = static_cast<cl_uchar*>(
        m_queues[0].enqueueMapBuffer(m_staging.buffer, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, size));
    m_pixels.model = noise(image_width * image_height * pixel);
    m_image = cl::Image2D{m_context, CL_MEM_COPY_HOST_PTR, {CL_RGBA, CL_UNSIGNED_INT8}, image_width, image_height,
                          0,         m_pixels.model.data()};
  }

  /// Calls `call(queue, wait list, event)`, with just enough order. Either object may be null.
  template <typename Call>
  cl::Event enqueue(object* written, object* read, Call call, bool may_be_gated = true) {
    const size_t chosen = below(m_queues.size());
    const cl::CommandQueue& queue = m_queues[chosen];
    bool is_ordered = chosen != m_queues.size() - 1;
    if (!is_ordered && (is_ordered = below(4) == 0)) queue.enqueueBarrierWithWaitList();
    std::vector<cl::Event> awaited;
    for (const std::vector<user>* earlier :
         {written != nullptr ? &written->writer : nullptr, written != nullptr ? &written->readers : nullptr,
          read != nullptr ? &read->writer : nullptr}) {
      for (const user& each : earlier != nullptr ? *earlier : std::vector<user>{}) {
        if (!is_ordered || each.queue != chosen) awaited.push_back(each.done);
      }
    }
    if (may_be_gated && below(10) == 0) awaited.push_back(m_gates.emplace_back(m_context));
    cl::Event done;
    call(queue, &awaited, &done);
    queue.flush();
    if (read != nullptr) read->readers.push_back({done, chosen});
    if (written != nullptr) {
      written->writer = {{done, chosen}};
      written->readers.clear();
    }
    return done;
  }

  void open_gates() {
    for (; !m_gates.empty(); m_gates.pop_back()) m_gates.back().setStatus(CL_COMPLETE);
  }

  object& any() { return m_buffers.at(below(m_buffers.size())); }
  std::pair<object&, object&> two() {
    const size_t first = below(m_buffers.size());
    return {m_buffers.at(first), m_buffers.at((first + 1 + below(2)) % m_buffers.size())};
  }
  size_t any_size() { return 1 + below(below(2) == 0 ? 100 : m_buffers[0].model.size()); }
  size_t offset_for(size_t size, size_t step = 1) { return below(m_buffers[0].model.size() - size + 1) / step * step; }
  triple any_box() { return {1 + below(20), 1 + below(12), 1 + below(3)}; }
  layout layout_for(const triple& size) {
    const triple origin{below(9), below(4), below(3)};
    const size_t row = size[0] + (below(3) == 0 ? 0 : below(20));
    return {origin, row, row * (size[1] + below(3))};
  }
  /// In bytes and rows.
  std::pair<layout, triple> any_tile() {
    const size_t x = below(image_width);
    const size_t y = below(image_height);
    return {{{x * pixel, y, 0}, image_width * pixel},
            {(1 + below(image_width - x)) * pixel, 1 + below(image_height - y), 1}};
  }
  static triple in_pixels(const triple& place) { return {place[0] / pixel, place[1], place[2]}; }

  void write() {
    object& to = any();
    const bytes& data = noise(any_size());
    const size_t offset = offset_for(data.size());
    enqueue(&to, nullptr, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueWriteBuffer(to.buffer, CL_FALSE, offset, data.size(), data.data(), awaited, done);
    });
    std::memcpy(&to.model[offset], data.data(), data.size());
  }

  void read_run(object& from, size_t offset, size_t size) {
    expectation& read =
        m_reads.emplace_back(expectation{{&from.model[offset], &from.model[offset] + size}, bytes(size)});
    read.done = enqueue(nullptr, &from, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueReadBuffer(from.buffer, CL_FALSE, offset, size, read.found.data(), awaited, done);
    });
  }

  void read() {
    const size_t size = any_size();
    const size_t offset = offset_for(size);
    read_run(any(), offset, size);
  }

  /// Through the mapping of a buffer that is for the host.
  void relay() {
    const auto [to, from] = two();
    const size_t size = any_size();
    const size_t source = offset_for(size);
    const size_t target = offset_for(size);
    cl_uchar* place = m_mapped + offset_for(size);
    const cl::Buffer& read = from.buffer;
    const cl::Buffer& written = to.buffer;
    enqueue(&m_staging, &from, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueReadBuffer(read, CL_FALSE, source, size, place, awaited, done);
    });
    // With the read's event whatever its queue, since only a wait list would pass its failure on.
    const cl::Event staged = m_staging.writer.front().done;
    enqueue(&to, &m_staging, [&](auto& queue, wait_list awaited, cl::Event* done) {
      std::vector<cl::Event> all = *awaited;
      all.push_back(staged);
      queue.enqueueWriteBuffer(written, CL_FALSE, target, size, place, &all, done);
    });
    std::memcpy(&to.model[target], &from.model[source], size);
  }

  void copy() {
    const auto [to, from] = two();
    const size_t size = any_size();
    const size_t source = offset_for(size);
    const size_t target = offset_for(size);
    const cl::Buffer& read = from.buffer;
    const cl::Buffer& written = to.buffer;
    enqueue(&to, &from, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueCopyBuffer(read, written, source, target, size, awaited, done);
    });
    std::memcpy(&to.model[target], &from.model[source], size);
  }

  void fill() {
    object& to = any();
    const size_t size = (any_size() + 3) / 4 * 4;
    const size_t offset = offset_for(size, 4);
    const auto value = static_cast<cl_uchar>(m_random());
    enqueue(&to, nullptr, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueFillBuffer(to.buffer, value * 0x01010101U, offset, size, awaited, done);
    });
    std::memset(&to.model[offset], value, size);
  }

  void write_box() {
    object& to = any();
    const triple size = any_box();
    const layout inside = layout_for(size);
    const layout outside = layout_for(size);
    const bytes& data = noise(outside.at(size[1], size[2]));
    enqueue(&to, nullptr, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueWriteBufferRect(to.buffer, CL_FALSE, inside.origin, outside.origin, size, inside.row, inside.slice,
                                   outside.row, outside.slice, data.data(), awaited, done);
    });
    copy_box(data, outside, to.model, inside, size);
  }

  void read_box() {
    object& from = any();
    const triple size = any_box();
    const layout inside = layout_for(size);
    const layout outside = layout_for(size);
    const bytes& before = noise(outside.at(size[1], size[2]));
    expectation& read = m_reads.emplace_back(expectation{before, before});
    copy_box(from.model, inside, read.expected, outside, size);
    read.done = enqueue(nullptr, &from, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueReadBufferRect(from.buffer, CL_FALSE, inside.origin, outside.origin, size, inside.row, inside.slice,
                                  outside.row, outside.slice, read.found.data(), awaited, done);
    });
  }

  /// Sometimes within one buffer.
  void copy_boxes() {
    object& to = any();
    object& from = any();
    const triple size = any_box();
    const layout source = layout_for(size);
    layout target = &to == &from ? source : layout_for(size);
    if (&to == &from) target.origin[2] += size[2];
    enqueue(&to, &from, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueCopyBufferRect(from.buffer, to.buffer, source.origin, target.origin, size, source.row, source.slice,
                                  target.row, target.slice, awaited, done);
    });
    copy_box(from.model, source, to.model, target, size);
  }

  /// Its sub-buffers are released while it is pending.
  void blend() {
    const auto [to, from] = two();
    const size_t size = 1 + below(2000);
    const cl_buffer_region target{offset_for(size, m_alignment), size};
    const cl_buffer_region source{offset_for(size, m_alignment), size};
    const auto term = static_cast<cl_uchar>(m_random());
    const cl::Buffer written = to.buffer.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &target);
    const cl::Buffer read = from.buffer.createSubBuffer(0, CL_BUFFER_CREATE_TYPE_REGION, &source);
    launch(&to, &from, "blend", {0, 0}, {size, 1}, written, read, term);
    for (size_t at = 0; at < size; ++at) {
      cl_uchar& value = to.model[target.origin + at];
      value = static_cast<cl_uchar>(value * 3 + from.model[source.origin + at] + term);
    }
  }

  template <typename... Arguments>
  void launch(object* written, object* read, const char* name, const cl::NDRange& offset, const cl::NDRange& items,
              const Arguments&... arguments) {
    cl::Kernel kernel{m_program, name};
    cl_uint index = 0;
    (kernel.setArg(index++, arguments), ...);
    enqueue(written, read, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueNDRangeKernel(kernel, offset, items, cl::NullRange, awaited, done);
    });
  }

  void map() {
    object& mapped = any();
    const bytes& data = noise(any_size());
    const size_t offset = offset_for(data.size());
    const cl_map_flags flags = std::array{CL_MAP_READ, CL_MAP_WRITE, CL_MAP_WRITE_INVALIDATE_REGION}.at(below(3));
    open_gates();
    void* pointer = nullptr;
    const auto blocking_map = [&](auto& queue, wait_list awaited, cl::Event* done) {
      pointer = queue.enqueueMapBuffer(mapped.buffer, CL_TRUE, flags, offset, data.size(), awaited, done);
    };
    enqueue(&mapped, nullptr, blocking_map, false);
    if (flags != CL_MAP_WRITE_INVALIDATE_REGION && std::memcmp(pointer, &mapped.model[offset], data.size()) != 0)
      m_report.fault = "a mapping had wrong bytes";
    if (flags != CL_MAP_READ) std::memcpy(pointer, data.data(), data.size());
    enqueue(&mapped, nullptr, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueUnmapMemObject(mapped.buffer, pointer, awaited, done);
    });
    if (flags != CL_MAP_READ) std::memcpy(&mapped.model[offset], data.data(), data.size());
  }

  /// A kernel or a copy moves a tile between the image and a buffer.
  void move_tile() {
    object& other = any();
    const auto [tile, size] = any_tile();
    const triple origin = in_pixels(tile.origin);
    const triple region = in_pixels(size);
    const bool by_kernel = below(2) == 0;
    const layout in_buffer = by_kernel ? tile : layout{{pixel * below(50)}, size[0]};
    if (below(2) == 0) {
      if (by_kernel)
        launch(&m_pixels, &other, "paint", {origin[0], origin[1]}, {region[0], region[1]}, m_image, other.buffer);
      if (!by_kernel)
        enqueue(&m_pixels, &other, [&](auto& queue, wait_list awaited, cl::Event* done) {
          queue.enqueueCopyBufferToImage(other.buffer, m_image, in_buffer.origin[0], origin, region, awaited, done);
        });
      return copy_box(other.model, in_buffer, m_pixels.model, tile, size);
    }
    const cl::Sampler nearest{m_context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST};
    if (by_kernel)
      launch(&other, &m_pixels, "scan", {origin[0], origin[1]}, {region[0], region[1]}, m_image, nearest, other.buffer);
    if (!by_kernel)
      enqueue(&other, &m_pixels, [&](auto& queue, wait_list awaited, cl::Event* done) {
        queue.enqueueCopyImageToBuffer(m_image, other.buffer, origin, region, in_buffer.origin[0], awaited, done);
      });
    copy_box(m_pixels.model, tile, other.model, in_buffer, size);
  }

  void write_tile() {
    const auto [tile, size] = any_tile();
    const triple origin = in_pixels(tile.origin);
    const triple region = in_pixels(size);
    const layout outside{{}, size[0] + pixel * below(3)};
    const bytes& data = noise(outside.at(size[1], 0));
    enqueue(&m_pixels, nullptr, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueWriteImage(m_image, CL_FALSE, origin, region, outside.row, 0, data.data(), awaited, done);
    });
    copy_box(data, outside, m_pixels.model, tile, size);
  }

  void read_image() {
    expectation& read = m_reads.emplace_back(expectation{m_pixels.model, bytes(m_pixels.model.size())});
    read.done = enqueue(nullptr, &m_pixels, [&](auto& queue, wait_list awaited, cl::Event* done) {
      queue.enqueueReadImage(m_image, CL_FALSE, triple{}, triple{image_width, image_height, 1}, 0, 0, read.found.data(),
                             awaited, done);
    });
  }

  static constexpr std::array steps{&command_run::write,     &command_run::read,       &command_run::copy,
                                    &command_run::relay,     &command_run::fill,       &command_run::write_box,
                                    &command_run::read_box,  &command_run::copy_boxes, &command_run::blend,
                                    &command_run::blend,     &command_run::map,        &command_run::move_tile,
                                    &command_run::move_tile, &command_run::write_tile, &command_run::read_image};

  cl::Program m_program;
  cl::Context m_context;
  std::mt19937_64 m_random;
  bool m_is_large;
  size_t m_alignment = 0;
  /// What commands and buffers point to.
  std::deque<bytes> m_host;
  std::deque<expectation> m_reads;
  /// The last is out of order.
  std::vector<cl::CommandQueue> m_queues;
  std::array<object, 3> m_buffers;
  object m_staging;
  cl_uchar* m_mapped = nullptr;
  cl::Image2D m_image;
  object m_pixels;
  std::vector<cl::UserEvent> m_gates;
  commands_report m_report;
};

}  // namespace

cl::Program build_for_random_commands(const cl::Device& device) { return {cl::Context{device}, kernels, true}; }

commands_report run_random_commands(const cl::Program& program, std::uint64_t seed) {
  return command_run{program, seed}.run();
}

}  // namespace clmux::test
