// The baseline: the workload through OpenCL itself, with a context of its own. Its argument is the device's name.

#include <algorithm>
#include <iostream>
#include <optional>

#include "client/examples/edges/kernels.hpp"
#include "tests/bench/opencl.hpp"
#include "tests/bench/tenant.hpp"

namespace clmux::bench {
namespace {

/// Host memory that transfers reach at full speed.
template <typename T>
class pinned_array {
 public:
  pinned_array(const cl::CommandQueue& queue, std::size_t count)
      : m_memory{queue.getInfo<CL_QUEUE_CONTEXT>(), CL_MEM_ALLOC_HOST_PTR, count * sizeof(T)},
        m_data{static_cast<T*>(
            queue.enqueueMapBuffer(m_memory, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, count * sizeof(T)))} {}

  [[nodiscard]] T* data() const { return m_data; }

 private:
  cl::Buffer m_memory;
  T* m_data;
};

/// The demo's work for pictures of one size, with every buffer kept and every argument set once. A CPU copies straight
/// from and to the pictures, and any other device through pinned memory.
class direct_edge_finder {
 public:
  direct_edge_finder(const cl::CommandQueue& queue, const edges::picture& sample, bool in_place)
      : m_queue{queue},
        m_in_place{in_place},
        m_pixels{sample.pixels.size()},
        m_staging{queue, m_pixels + sizeof(edges::edge_map::histogram)} {
    const cl::Context context = queue.getInfo<CL_QUEUE_CONTEXT>();
    const cl::Program program{context, edges::kernel_source, true};
    const auto buffer_of = [&](std::size_t size) { return m_buffers.emplace_back(context, CL_MEM_READ_WRITE, size); };
    const auto add = [&](const char* name, const cl::NDRange& items, const auto&... arguments) {
      cl::Kernel kernel{program, name};
      cl_uint index = 0;
      (kernel.setArg(index++, arguments), ...);
      m_launches.emplace_back(kernel, items);
    };
    m_original = buffer_of(m_pixels);
    m_strength = buffer_of(m_pixels);
    m_histogram = buffer_of(sizeof(edges::edge_map::histogram));
    const cl::Buffer blurred = buffer_of(m_pixels);
    const cl::Buffer across = buffer_of(2 * m_pixels);
    const cl::Buffer down = buffer_of(2 * m_pixels);
    const cl::NDRange pixels{sample.width, sample.height};
    add("blur", pixels, m_original, blurred);
    add("gradient", pixels, blurred, across, 1, 0);
    add("gradient", pixels, blurred, down, 0, 1);
    add("magnitude", pixels, across, down, m_strength);
    add("histogram", sample.height, m_strength, m_histogram, static_cast<int>(sample.width));
  }

  edges::edge_map find(const edges::picture& input) {
    edges::edge_map result{{input.width, input.height}};
    if (m_in_place) {
      m_queue.enqueueWriteBuffer(m_original, CL_FALSE, 0, m_pixels, input.pixels.data());
    } else {
      std::ranges::copy(input.pixels, m_staging.data());
      m_queue.enqueueWriteBuffer(m_original, CL_FALSE, 0, m_pixels, m_staging.data());
    }
    m_queue.enqueueFillBuffer(m_histogram, 0, 0, sizeof result.histogram);
    for (const auto& [kernel, items] : m_launches) m_queue.enqueueNDRangeKernel(kernel, cl::NullRange, items);

    if (m_in_place) result.strength.pixels.resize(m_pixels);
    std::uint8_t* levels = m_in_place ? result.strength.pixels.data() : m_staging.data();
    m_queue.enqueueReadBuffer(m_strength, CL_FALSE, 0, m_pixels, levels);
    m_queue.enqueueReadBuffer(m_histogram, CL_FALSE, 0, sizeof result.histogram, m_staging.data() + m_pixels);
    m_queue.finish();
    if (!m_in_place) result.strength.pixels.assign(levels, levels + m_pixels);
    std::memcpy(result.histogram.data(), m_staging.data() + m_pixels, sizeof result.histogram);
    return result;
  }

 private:
  cl::CommandQueue m_queue;
  bool m_in_place;
  std::size_t m_pixels;
  pinned_array<std::uint8_t> m_staging;
  std::vector<cl::Buffer> m_buffers;
  cl::Buffer m_original;
  cl::Buffer m_strength;
  cl::Buffer m_histogram;
  std::vector<std::pair<cl::Kernel, cl::NDRange>> m_launches;
};

class direct_backend final : public backend {
 public:
  explicit direct_backend(const std::string& name)
      : m_device{find_device(name)},
        m_context{m_device},
        m_queue{m_context, m_device},
        m_program{m_context, kernel_source, true},
        m_kernel{m_program, kernel_name} {}

  [[nodiscard]] device_facts facts() const override {
    return {m_device.getInfo<CL_DEVICE_NAME>(), (m_device.getInfo<CL_DEVICE_TYPE>() & CL_DEVICE_TYPE_CPU) != 0,
            m_device.getInfo<CL_DEVICE_MAX_COMPUTE_UNITS>()};
  }

  void reset(std::size_t items) override {
    m_items = items;
    m_states = cl::Buffer{m_context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR, items * sizeof(cl_uint),
                          first_states(items).data()};
    m_kernel.setArg(0, m_states);
  }

  void set_steps(std::uint32_t steps) override { m_kernel.setArg(1, steps); }

  void launch_and_wait(std::uint64_t count) override {
    for (; count != 0; --count) m_queue.enqueueNDRangeKernel(m_kernel, cl::NullRange, m_items);
    m_queue.finish();
  }

  std::uint64_t profile() override {
    if (m_profiling() == nullptr) m_profiling = cl::CommandQueue{m_context, m_device, CL_QUEUE_PROFILING_ENABLE};
    cl::Event done;
    m_profiling.enqueueNDRangeKernel(m_kernel, cl::NullRange, m_items, cl::NullRange, nullptr, &done);
    done.wait();
    return done.getProfilingInfo<CL_PROFILING_COMMAND_END>() - done.getProfilingInfo<CL_PROFILING_COMMAND_START>();
  }

  std::vector<std::uint32_t> read() override {
    std::vector<std::uint32_t> states(m_items);
    m_queue.enqueueReadBuffer(m_states, CL_TRUE, 0, m_items * sizeof(cl_uint), states.data());
    return states;
  }

  /// Kernels this short gain nothing from running side by side, so one queue with no events is the quickest way.
  void run_graph() override {
    const std::size_t part = m_items / graph_branches;
    for (std::size_t round = 0; round < graph_rounds; ++round) {
      m_queue.enqueueNDRangeKernel(m_kernel, cl::NullRange, m_items);
      for (std::size_t branch = 0; branch < graph_branches; ++branch)
        m_queue.enqueueNDRangeKernel(m_kernel, branch * part, part);
    }
    m_queue.finish();
  }

  transfer_times round_trip(std::size_t items, std::uint32_t steps) override {
    if (!m_pinned) m_pinned.emplace(m_queue, items);
    return round_trip_from(m_pinned->data(), items, steps);
  }

  transfer_times ordinary_round_trip(std::size_t items, std::uint32_t steps) override {
    m_ordinary.resize(items);
    return round_trip_from(m_ordinary.data(), items, steps);
  }

  edges::edge_map find_edges(const edges::picture& input) override {
    if (!m_finder) m_finder.emplace(m_queue, input, facts().is_cpu);
    return m_finder->find(input);
  }

 private:
  transfer_times round_trip_from(cl_uint* host, std::size_t items, std::uint32_t steps) {
    const std::size_t bytes = items * sizeof(cl_uint);
    if (m_large() == nullptr) m_large = cl::Buffer{m_context, CL_MEM_READ_WRITE, bytes};
    cl::KernelFunctor<cl::Buffer, cl_uint> advance{m_program, kernel_name};
    std::iota(host, host + items, 0);

    transfer_times taken{.up_ns = -now_ns()};
    m_queue.enqueueWriteBuffer(m_large, CL_FALSE, 0, bytes, host);
    advance({m_queue, 1}, m_large, 0);
    m_queue.finish();
    taken.up_ns += now_ns();
    advance({m_queue, items}, m_large, steps);
    m_queue.finish();
    taken.down_ns = -now_ns();
    m_queue.enqueueReadBuffer(m_large, CL_TRUE, 0, bytes, host);
    taken.down_ns += now_ns();
    leap{steps}.check(host, items);
    return taken;
  }

  cl::Device m_device;
  cl::Context m_context;
  cl::CommandQueue m_queue;
  cl::CommandQueue m_profiling;
  cl::Program m_program;
  cl::Kernel m_kernel;
  std::size_t m_items = 0;
  cl::Buffer m_states;
  cl::Buffer m_large;
  std::optional<pinned_array<cl_uint>> m_pinned;
  std::vector<cl_uint> m_ordinary;
  std::optional<direct_edge_finder> m_finder;
};

}  // namespace
}  // namespace clmux::bench

int main(int argc, char** argv) try {
  clmux::bench::direct_backend device{argc > 1 ? argv[1] : ""};
  serve(device);
} catch (const cl::Error& error) {
  std::cerr << error.what() << " failed with " << error.err() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
