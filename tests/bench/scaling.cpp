// Whether time and memory grow in proportion to the graph. Each case has a private daemon, and so a fresh worker, and
// runs in a fresh copy of this program, so that no case inherits another's memory.

#include <array>
#include <fstream>
#include <iostream>
#include <optional>

#include <benchmark/benchmark.h>
#include <clmux/clmux.hpp>
#include <nlohmann/json.hpp>

#include "tests/bench/workload.hpp"
#include "tests/support/daemon.hpp"
#include "tests/support/opencl/bindings.hpp"

namespace clmux::bench {
namespace {

/// Its result depends on the order of the launches as well as on their number.
constexpr const char* fold_source = R"(
  kernel void fold(global uint* value, uint next) { *value = *value * 31 + next; }
  kernel void gather(global uint* sum, global const uint* values, uint at) { *sum += values[at]; })";

class graph_cases {
 public:
  void chain(std::uint32_t commands) { fold_into_one(commands, false); }
  void behind_host_accessor(std::uint32_t commands) { fold_into_one(commands, true); }

  void live_buffers(std::uint32_t count) {
    std::vector<buffer<std::uint32_t>> buffers;
    buffers.reserve(count);
    for (std::uint32_t index = 0; index < count; ++index) fold(buffers.emplace_back(&seed, range{1}), index);
    for (std::uint32_t index = 0; index < count; ++index) expect(buffers[index], seed * 31 + index);
  }

  /// Kernels write its sub-buffers, as many read all of it, and then the sub-buffers are written again. All of those
  /// are unfinished at once.
  void sub_buffers(std::uint32_t count) {
    const std::size_t stride = m_queue.get_device().get_info<info::device::mem_base_addr_align>() / 32;
    const std::vector<std::uint32_t> seeds(count * stride, seed);
    buffer<std::uint32_t> whole{seeds.data(), range{seeds.size()}};
    buffer<std::uint32_t> sum{&seed, range{1}};
    std::vector<buffer<std::uint32_t>> parts;
    {
      const host_accessor hold{whole};
      for (std::uint32_t index = 0; index < count; ++index)
        fold(parts.emplace_back(whole, id{index * stride}, range{stride}), index);
      for (std::uint32_t index = 0; index < count; ++index) {
        m_queue.submit([&](handler& group) {
          group.set_args(accessor{sum, group, read_write}, accessor{whole, group, read_only},
                         static_cast<std::uint32_t>(index * stride));
          group.single_task(m_gather);
        });
      }
      for (buffer<std::uint32_t>& part : parts) fold(part, 0);
    }
    expect(sum, seed + count * seed * 31 + count * (count - 1) / 2);
    expect(parts.back(), (seed * 31 + count - 1) * 31);
  }

  /// An OpenCL program maps parts of one buffer for writing, and only then unmaps them.
  void open_mappings(std::uint32_t count) {
    const cl::CommandQueue opencl{m_context};
    const cl::Buffer whole{m_context, CL_MEM_READ_WRITE, count * sizeof count};
    std::vector<std::uint32_t*> mapped;
    for (std::uint32_t index = 0; index < count; ++index) {
      void* part = opencl.enqueueMapBuffer(whole, CL_TRUE, CL_MAP_WRITE, index * sizeof index, sizeof index);
      *mapped.emplace_back(static_cast<std::uint32_t*>(part)) = index;
    }
    for (std::uint32_t* part : mapped) opencl.enqueueUnmapMemObject(whole, part);
    std::vector<std::uint32_t> found(count);
    opencl.enqueueReadBuffer(whole, CL_TRUE, 0, count * sizeof count, found.data());
    for (std::uint32_t index = 0; index < count; ++index) {
      if (found[index] != index) throw std::runtime_error{"wrong result"};
    }
  }

 private:
  static constexpr std::uint32_t seed = 7;

  void fold_into_one(std::uint32_t commands, bool held_back) {
    buffer<std::uint32_t> value{&seed, range{1}};
    std::optional<host_accessor<std::uint32_t>> hold;
    if (held_back) hold.emplace(value);
    std::uint32_t expected = seed;
    for (std::uint32_t index = 0; index < commands; ++index) {
      fold(value, index);
      expected = expected * 31 + index;
    }
    if (hold && (*hold)[0] != seed) throw std::runtime_error{"a command overtook the host accessor"};
    hold.reset();
    expect(value, expected);
  }

  void fold(buffer<std::uint32_t>& value, std::uint32_t next) {
    m_queue.submit([&](handler& group) {
      group.set_args(accessor{value, group, read_write}, next);
      group.single_task(m_fold);
    });
  }

  static void expect(buffer<std::uint32_t>& value, std::uint32_t expected) {
    if (host_accessor{value, read_only}[0] != expected) throw std::runtime_error{"wrong result"};
  }

  queue m_queue;
  kernel m_fold = build_source(m_queue.get_context(), fold_source).get_kernel("fold");
  kernel m_gather = build_source(m_queue.get_context(), fold_source).get_kernel("gather");
  cl::Context m_context{test::opencl_devices().at(0)};
};

struct scaling_case {
  const char* name;
  void (graph_cases::*run)(std::uint32_t);
  std::int64_t size;
};

constexpr std::array cases{scaling_case{"chain", &graph_cases::chain, 100'000},
                           scaling_case{"behind_host_accessor", &graph_cases::behind_host_accessor, 100'000},
                           scaling_case{"live_buffers", &graph_cases::live_buffers, 20'000},
                           scaling_case{"sub_buffers", &graph_cases::sub_buffers, 20'000},
                           scaling_case{"open_mappings", &graph_cases::open_mappings, 100'000}};

/// Warms up, runs the size that arrives on standard input, prints the nanoseconds, and stays until the input ends.
void be_client(const scaling_case& chosen) {
  graph_cases graphs;
  (graphs.*chosen.run)(1);
  std::cout << "warm" << std::endl;
  for (std::uint32_t size = 0; std::cin >> size;) {
    const std::int64_t start = now_ns();
    (graphs.*chosen.run)(size);
    std::cout << now_ns() - start << std::endl;
  }
}

/// How far a process's resident memory has risen since construction.
class memory_growth {
 public:
  explicit memory_growth(pid_t pid) : m_pid{pid}, m_resident{mebibytes("VmRSS:")}, m_peak{mebibytes("VmHWM:")} {}

  /// A peak from before, such as the compiler's, hides any lower one. Then the present size is all that is known.
  [[nodiscard]] double peak_mebibytes() const {
    const double peak = mebibytes("VmHWM:");
    return (peak > m_peak ? peak : mebibytes("VmRSS:")) - m_resident;
  }

 private:
  [[nodiscard]] double mebibytes(std::string_view field) const {
    std::ifstream status{"/proc/" + std::to_string(m_pid) + "/status"};
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with(field)) return std::stod(line.substr(field.size())) / 1024;
    }
    throw std::runtime_error{"process " + std::to_string(m_pid) + " has gone"};
  }

  pid_t m_pid;
  double m_resident;
  double m_peak;
};

void measure(benchmark::State& state, const scaling_case& chosen) {
  while (state.KeepRunning()) {
    const test::daemon daemon;
    test::process client{{test::test_path("clmux-scaling"), "--client", chosen.name}, daemon.opencl_environment()};
    client.read_line();
    const memory_growth worker_memory{daemon.status().at("workers").at(0).at("pid").get<pid_t>()};
    const memory_growth client_memory{client.pid()};

    client.write(std::to_string(state.range(0)) + '\n');
    const double nanoseconds = std::stod(client.read_line());
    state.SetIterationTime(nanoseconds / 1e9);
    state.counters["us_each"] = nanoseconds / 1e3 / static_cast<double>(state.range(0));
    state.counters["client_MiB"] = client_memory.peak_mebibytes();
    state.counters["worker_MiB"] = worker_memory.peak_mebibytes();

    client.close_input();
    if (client.wait() != 0) throw std::runtime_error{"the client failed at its exit: " + client.errors()};
  }
}

int run(int argc, char** argv) {
  for (const scaling_case& each : cases) {
    if (argc == 3 && argv[1] == std::string_view{"--client"} && argv[2] == std::string_view{each.name}) {
      be_client(each);
      return 0;
    }
  }
  for (const scaling_case& each : cases) {
    benchmark::RegisterBenchmark(each.name, measure, each)
        ->Arg(each.size / 10)
        ->Arg(each.size)
        ->Iterations(1)
        ->UseManualTime()
        ->Unit(benchmark::kMillisecond);
  }
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return matched == 0 ? 2 : 0;
}

}  // namespace
}  // namespace clmux::bench

int main(int argc, char** argv) try { return clmux::bench::run(argc, argv); } catch (const std::exception& error) {
  std::cerr << "clmux-scaling: " << error.what() << '\n';
  return 1;
}
