// Small OpenCL programs, for the tests that need another process. Each prints what it finds.

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

std::string file_text(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

cl::Program from_binary(const workbench& bench, const std::string& path) {
  const std::string binary = file_text(path);
  cl::Program program{bench.context, {bench.device}, {{binary.begin(), binary.end()}}};
  program.build();
  return program;
}

void list_platforms(const std::string& /*argument*/) {
  for (const cl::Device& device : opencl_devices())
    std::cout << cl::Platform{device.getInfo<CL_DEVICE_PLATFORM>()}.getInfo<CL_PLATFORM_NAME>() << '\n';
  std::cout << (file_text("/proc/self/maps").find("libclmux.so") != std::string::npos ? "with" : "without")
            << " libclmux\n";
}

/// Saves its binary, if it is given a path.
void compute(const std::string& path) {
  const workbench bench;
  const cl::Program program{bench.context, add_source, true};
  print(bench.result_of(program));
  const auto binary = program.getInfo<CL_PROGRAM_BINARIES>().at(0);
  if (!path.empty()) std::ofstream{path, std::ios::binary} << std::string{binary.begin(), binary.end()};
}

void load(const std::string& path) {
  const workbench bench;
  print(bench.result_of(from_binary(bench, path)));
}

void load_spirv(const std::string& path) {
  const workbench bench;
  const std::string module = file_text(path);
  const cl::Program program{bench.context, std::vector<char>{module.begin(), module.end()}};
  print({clSetProgramSpecializationConstant(program(), 77, 1, "")});
  program.build();
  print(bench.result_of(program));
}

/// Two programs of the same source each count from 0.
void count_in_variable(const std::string& /*argument*/) {
  const workbench bench;
  const cl::Buffer data = bench.holding({0});
  for (int copy = 0; copy < 2; ++copy) {
    const cl::Program program{
        bench.context,
        "global int total = 0; kernel void count(global int* data, int step) { *data = total += step; }"};
    program.build("-cl-std=CL2.0");
    workbench::launch(bench.queue, {program, "count"}, data, 1);
    print(bench.contents(data));
  }
}

void greet(const std::string& /*argument*/) {
  const workbench bench;
  cl::Kernel kernel = bench.build(R"(kernel void greet(int number) { printf("greeting %d\n", number); })", "greet");
  kernel.setArg(0, 7);
  bench.queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1);
  bench.queue.finish();
  std::cout << "finished\n";
}

void fork_twice(const std::string& /*argument*/) {
  const auto in_child = [] {
    if (::fork() != 0) return static_cast<void>(::wait(nullptr));
    print({error_of([] { compute({}); })});
    std::_Exit(0);
  };
  opencl_devices();
  in_child();
  compute({});
  in_child();
  compute({});
}

/// Its kernel runs until the worker is killed.
void outlive_worker(const std::string& /*argument*/) {
  const workbench bench;
  const cl::Kernel spin =
      bench.build("kernel void spin(volatile global int* data, int unused) { while (*data == 0) {} }", "spin");
  const cl::Kernel add = bench.build(add_source, "add");
  const cl::Buffer data = bench.holding({0});
  const cl::Event endless = workbench::launch(bench.queue, spin, data, 0);
  std::cout << "spinning" << std::endl;
  print({error_of([&] { bench.queue.finish(); }), endless.getInfo<CL_EVENT_COMMAND_EXECUTION_STATUS>(),
         error_of([&] { static_cast<void>(bench.contents(data)); })});
  bench.queue.enqueueFillBuffer(data, 4, 0, sizeof(cl_int));
  workbench::launch(bench.queue, add, data, 1);
  print(bench.contents(data));
}

void await_user_event(const std::string& /*argument*/) {
  const workbench bench;
  cl::UserEvent gate{bench.context};
  const cl::Buffer data = bench.holding({1});
  workbench::launch(bench.queue, bench.build(add_source, "add"), data, 1, {gate});
  std::cout << "waiting" << std::endl;
  std::cin.get();
  gate.setStatus(CL_COMPLETE);
  print(bench.contents(data));
}

void allocate(const std::string& size) {
  const workbench bench;
  print({error_of([&] { cl::Buffer(bench.context, CL_MEM_READ_WRITE, std::stoul(size)); })});
}

/// With a board's image. Prints each buffer's result and location, and then the error for a location that is not there.
void place(const std::string& path) {
  cl::Device device = opencl_devices().at(0);
  const workbench bench{device};
  std::cout << device.getInfo<CL_DEVICE_EXTENSIONS>() << '\n';
  const cl::Program program = from_binary(bench, path);
  const auto create = reinterpret_cast<clCreateBufferWithPropertiesINTEL_fn>(clGetExtensionFunctionAddressForPlatform(
      device.getInfo<CL_DEVICE_PLATFORM>(), "clCreateBufferWithPropertiesINTEL"));
  cl_int status = CL_SUCCESS;
  const auto in = [&](cl_mem_properties location) {
    const std::array<cl_mem_properties, 3> properties{CL_MEM_ALLOC_BUFFER_LOCATION_INTEL, location, 0};
    return cl::Buffer{create(bench.context(), properties.data(), 0, sizeof(cl_int), nullptr, &status)};
  };
  for (const auto& [data, name] :
       {std::pair{in(0), "add"}, {in(1), "add_in_hbm"}, {bench.holding({0}), "add_in_hbm"}}) {
    bench.queue.enqueueFillBuffer(data, 5, 0, sizeof(cl_int));
    workbench::launch(bench.queue, {program, name}, data, 1);
    cl_int location = -1;
    data.getInfo(CL_MEM_ALLOC_BUFFER_LOCATION_INTEL, &location);
    print({bench.contents(data).at(0), location});
  }
  in(7);
  print({status});
}

void allocate_a_sixteenth(const std::string& /*argument*/) {
  allocate(std::to_string(opencl_devices().at(0).getInfo<CL_DEVICE_GLOBAL_MEM_SIZE>() / 16));
}

/// The kernels are slower than the loop, and count its rounds.
void release_without_wait(const std::string& /*argument*/) {
  const workbench bench;
  cl::Kernel slow = bench.build(R"(kernel void slow(global uint* scratch, global int* rounds) {
    uint value = 1;
    for (int step = 0; step < 3000000; ++step) value = value * value + 12345;
    *scratch = value;
    ++*rounds; })",
                                "slow");
  const cl::Buffer rounds = bench.holding({0});
  slow.setArg(1, rounds);
  for (int round = 0; round < 40; ++round) {
    const cl::Buffer scratch{bench.context, CL_MEM_READ_WRITE, 8 << 20};
    slow.setArg(0, scratch);
    bench.queue.enqueueNDRangeKernel(slow, cl::NullRange, 1);
  }
  print(bench.contents(rounds));
}

/// Once it goes on, it makes a buffer like the one that it released.
void release_and_stop(const std::string& size) {
  const workbench bench;
  const numbers ones(std::stoul(size) / sizeof(cl_int), 1);
  static_cast<void>(bench.holding(ones));
  bench.queue.finish();
  std::cout << "released" << std::endl;
  ::raise(SIGSTOP);
  print({bench.contents(bench.holding(ones)).back()});
}

/// It reads the first number of a large buffer, and after a line of input maps all of it.
void use_scratch(const std::string& size) {
  const workbench bench;
  const cl::Buffer scratch{bench.context, CL_MEM_READ_WRITE, std::stoul(size)};
  bench.queue.enqueueFillBuffer(scratch, 5, 0, std::stoul(size));
  workbench::launch(bench.queue, bench.build(add_source, "add"), scratch, 1);
  cl_int first = 0;
  bench.queue.enqueueReadBuffer(scratch, CL_TRUE, 0, sizeof first, &first);
  print({first});
  std::cin.get();
  print({*static_cast<cl_int*>(bench.queue.enqueueMapBuffer(scratch, CL_TRUE, CL_MAP_READ, 0, std::stoul(size)))});
  std::cin.get();
}

/// It keeps 4 of 200 buffers of 1 MiB, and after a line of input uses them among new ones.
void keep_a_few(const std::string& /*argument*/) {
  const workbench bench;
  const cl::Kernel add = bench.build(add_source, "add");
  std::vector<cl::Buffer> kept;
  const auto use_many = [&] {
    std::vector<cl::Buffer> all;
    for (cl_int number = 0; number < 200; ++number) {
      workbench::launch(bench.queue, add, all.emplace_back(bench.holding(numbers(1 << 18, number))), 1);
      if (bench.contents(all.back()).back() != number + 1) print({number});
    }
    for (std::size_t index = 0; kept.size() != 4; index += 50) kept.push_back(all[index]);
  };
  use_many();
  std::cout << "released" << std::endl;
  std::cin.get();
  use_many();
  numbers found;
  for (const cl::Buffer& each : kept) {
    workbench::launch(bench.queue, add, each, 1);
    found.push_back(bench.contents(each).back());
  }
  print(found);
}

/// Each of its two small reads passes through the staging ring. The second comes after a line of input.
void read_twice(const std::string& /*argument*/) {
  const workbench bench;
  const cl::Kernel add = bench.build(add_source, "add");
  const cl::Buffer data = bench.holding({10});
  numbers found(1);
  workbench::launch(bench.queue, add, data, 1);
  bench.queue.enqueueReadBuffer(data, CL_FALSE, 0, sizeof(cl_int), found.data());
  workbench::launch(bench.queue, add, data, 1);
  bench.queue.finish();
  print(found);
  std::cin.get();
  bench.queue.enqueueReadBuffer(data, CL_FALSE, 0, sizeof(cl_int), found.data());
  std::cout << "enqueued" << std::endl;
  bench.queue.finish();
  print(found);
}

/// Prints how many were called, and how many threads that took.
void flood_with_callbacks(const std::string& /*argument*/) {
  constexpr int count = 100'000;
  const workbench bench;
  const auto threads = [] { return std::distance(std::filesystem::directory_iterator{"/proc/self/task"}, {}); };
  const auto before = threads();
  static std::atomic<int> calls;
  cl::UserEvent gate{bench.context};
  for (int added = 0; added < count; ++added) {
    gate.setCallback(CL_COMPLETE, [](cl_event, cl_int, void*) {
      if (++calls == count) calls.notify_one();
    });
  }
  gate.setStatus(CL_COMPLETE);
  for (int seen = 0; (seen = calls) != count;) calls.wait(seen);
  print({calls});
  print({static_cast<cl_int>(threads() - before)});
}

}  // namespace

void print(const numbers& values) {
  for (const cl_int& value : values) std::cout << value << (&value != &values.back() ? " " : "");
  std::cout << std::endl;
}

int play_role(const std::vector<std::string>& words) try {
  role_table roles{{"allocate", allocate},
                   {"allocate_a_sixteenth", allocate_a_sixteenth},
                   {"await_user_event", await_user_event},
                   {"compute", compute},
                   {"count_in_variable", count_in_variable},
                   {"flood_with_callbacks", flood_with_callbacks},
                   {"fork_twice", fork_twice},
                   {"greet", greet},
                   {"keep_a_few", keep_a_few},
                   {"list_platforms", list_platforms},
                   {"load", load},
                   {"load_spirv", load_spirv},
                   {"outlive_worker", outlive_worker},
                   {"place", place},
                   {"read_twice", read_twice},
                   {"release_and_stop", release_and_stop},
                   {"release_without_wait", release_without_wait},
                   {"use_scratch", use_scratch}};
  roles.merge(feature_roles());
  roles.at(words.at(0))(words.size() > 1 ? words[1] : "");
  return 0;
} catch (const cl::Error& error) {
  std::cout << error.what() << " gave " << error.err() << '\n';
  return 1;
}

}  // namespace clmux::test
