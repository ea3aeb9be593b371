// Small OpenCL programs, for the tests that need another process. Each prints what it finds.

#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

std::string file_text(const std::string& path) {
  std::ifstream file{path, std::ios::binary};
  return {std::istreambuf_iterator<char>{file}, {}};
}

void print(const numbers& values) {
  for (const cl_int& value : values) std::cout << value << (&value != &values.back() ? " " : "");
  std::cout << std::endl;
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
  std::cout << (file_text("/proc/self/maps").find("libgrpc") != std::string::npos ? "with" : "without") << " gRPC\n";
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

}  // namespace

int play_role(const std::vector<std::string>& words) try {
  const std::map<std::string, void (*)(const std::string&)> roles{{"allocate", allocate},
                                                                  {"await_user_event", await_user_event},
                                                                  {"compute", compute},
                                                                  {"count_in_variable", count_in_variable},
                                                                  {"fork_twice", fork_twice},
                                                                  {"greet", greet},
                                                                  {"list_platforms", list_platforms},
                                                                  {"load", load},
                                                                  {"load_spirv", load_spirv},
                                                                  {"outlive_worker", outlive_worker},
                                                                  {"place", place}};
  roles.at(words.at(0))(words.size() > 1 ? words[1] : "");
  return 0;
} catch (const cl::Error& error) {
  std::cout << error.what() << " gave " << error.err() << '\n';
  return 1;
}

}  // namespace clmux::test
