// Small OpenCL programs that use optional features, for feature_test.cpp. Each prints what it finds.

#include <iostream>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

using variable_function = cl_int (*)(cl_command_queue, cl_program, const char*, cl_bool, std::size_t, std::size_t,
                                     void*, cl_uint, const cl_event*, cl_event*);

struct chain_link {
  chain_link* next;
  cl_int* value;
};

constexpr const char* chain_source = R"(
  typedef struct link { global struct link* next; volatile global int* value; } link;
  kernel void advance(global link* at) { for (; at; at = at->next) ++*at->value; }
  kernel void keep_reading(global link* at) {
    *at->value = 1;
    for (uint round = 0; round != ROUNDS; ++round) *at->value += *at->next->value; })";

/// Each value has a segment of its own, which no launch names.
struct chain : workbench {
  /// A few seconds' worth. A GPU crosses the bus in each round.
  std::string rounds = device.getInfo<CL_DEVICE_TYPE>() == CL_DEVICE_TYPE_CPU ? "(1u << 31)" : "(1u << 19)";
  cl::Program program{context, "#define ROUNDS " + rounds + chain_source, true};
  chain_link* first = nullptr;

  chain() { renew(); }

  void renew() {
    while (first != nullptr) {
      clSVMFree(context(), first->value);
      clSVMFree(context(), std::exchange(first, first->next));
    }
    for (int added = 0; added != 3; ++added)
      first = new (allocate(sizeof(chain_link))) chain_link{first, new (allocate(4 << 20)) cl_int{10 * added}};
  }

  [[nodiscard]] void* allocate(std::size_t size) const { return allocate_shared(size); }

  void start(const char* name) const {
    const cl::Kernel kernel{program, name};
    clSetKernelArgSVMPointer(kernel(), 0, first);
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, 1);
  }
};

/// Prints an address, and then advances the values for each line of input. "renew" first starts them afresh.
void advance_chain(const std::string& /*argument*/) {
  chain linked;
  std::cout << reinterpret_cast<std::uintptr_t>(linked.first->value) << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    if (line == "renew") linked.renew();
    const cl_int status = error_of([&] {
      linked.start("advance");
      linked.queue.finish();
    });
    print({status, *linked.first->value, *linked.first->next->next->value});
  }
}

/// It exits while its kernel follows pointers.
void abandon_chain(const std::string& /*argument*/) {
  const chain linked;
  *linked.first->value = *linked.first->next->value = 0;
  linked.start("keep_reading");
  while (std::atomic_ref{*linked.first->value}.load() == 0) continue;
  std::_Exit(0);
}

void allocate_svm(const std::string& size) {
  const workbench bench;
  for (int round = 0; round != 2; ++round) {
    void* first = clSVMAlloc(bench.context(), 0, std::stoul(size), 0);
    print({first != nullptr ? 1 : 0, clSVMAlloc(bench.context(), 0, std::stoul(size), 0) != nullptr ? 1 : 0});
    clSVMFree(bench.context(), first);
  }
}

/// For each kernel and work-group size, what the host is told and then what the kernel sees.
void describe_sub_groups(const std::string& /*argument*/) {
  const workbench bench;
  const cl::Program program{bench.context, R"(
    #define BODY { out[0] = get_max_sub_group_size(); out[1] = get_num_sub_groups(); }
    kernel void free_size(global int* out) BODY
    __attribute__((intel_reqd_sub_group_size(4))) kernel void of_four(global int* out) BODY)"};
  program.build("-cl-std=CL3.0");
  const cl::Buffer out = bench.holding({0, 0});
  for (const char* name : {"of_four", "free_size"}) {
    cl::Kernel kernel{program, name};
    kernel.setArg(0, out);
    const auto ask = [&](cl_kernel_sub_group_info query, std::size_t input) {
      std::size_t value = 0;
      const cl_int status =
          clGetKernelSubGroupInfo(kernel(), bench.device(), query, sizeof input, &input, sizeof value, &value, nullptr);
      return status != CL_SUCCESS ? status : static_cast<cl_int>(value);
    };
    print({ask(CL_KERNEL_MAX_SUB_GROUP_SIZE_FOR_NDRANGE, 70), ask(CL_KERNEL_SUB_GROUP_COUNT_FOR_NDRANGE, 70)});
    bench.queue.enqueueNDRangeKernel(kernel, cl::NullRange, 70, 70);
    print(bench.contents(out));
    print({ask(CL_KERNEL_COMPILE_SUB_GROUP_SIZE_INTEL, 0), ask(CL_KERNEL_LOCAL_SIZE_FOR_SUB_GROUP_COUNT, 3),
           ask(CL_KERNEL_MAX_NUM_SUB_GROUPS, 0), ask(CL_KERNEL_WORK_GROUP_SIZE, 0)});
  }
}

void describe_other_features(const std::string& /*argument*/) {
  const workbench bench;
  for (const cl_device_info query :
       {CL_DEVICE_MAX_NUM_SUB_GROUPS, CL_DEVICE_SUB_GROUP_SIZES_INTEL, CL_DEVICE_NON_UNIFORM_WORK_GROUP_SUPPORT,
        CL_DEVICE_GENERIC_ADDRESS_SPACE_SUPPORT, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE}) {
    numbers value(16);
    print({clGetDeviceInfo(bench.device(), query, value.size() * sizeof(cl_int), value.data(), nullptr), value[0]});
  }
  const cl::Program counting{bench.context, "global int counts[25]; kernel void count(int at) { ++counts[at]; }"};
  counting.build("-cl-std=CL3.0");
  print({static_cast<cl_int>(counting.getBuildInfo<CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE>(bench.device))});

  numbers counts{40, 50};
  const auto move_counts = [&](const char* function, cl_bool blocking) {
    return extension_of<variable_function>(bench.device, function)(bench.queue(), counting(), "counts", blocking,
                                                                   2 * sizeof(cl_int), sizeof(cl_int), counts.data(), 0,
                                                                   nullptr, nullptr);
  };
  print({move_counts("clEnqueueWriteGlobalVariableINTEL", CL_FALSE)});
  cl::Kernel count{counting, "count"};
  count.setArg(0, 2);
  bench.queue.enqueueNDRangeKernel(count, cl::NullRange, 1);
  print({move_counts("clEnqueueReadGlobalVariableINTEL", CL_TRUE), counts[0], counts[1]});

  for (const char* options : {"-cl-std=CL3.0", "-cl-std=CL1.2", "-cl-std=CL3.0 -cl-uniform-work-group-size"}) {
    const cl::Program program{bench.context,
                              "kernel void size(global int* out) { out[get_global_id(0)] = get_local_size(0); }"};
    program.build(options);
    cl::Kernel kernel{program, "size"};
    const cl::Buffer out = bench.holding(numbers(5));
    kernel.setArg(0, out);
    print({error_of([&] { bench.queue.enqueueNDRangeKernel(kernel, cl::NullRange, 5, 3); })});
    print(bench.contents(out));
  }
}

/// For each line of input it starts to read a variable, says so, and then says whether that has worked.
void read_variable(const std::string& /*argument*/) {
  const workbench bench;
  const cl::Program program{bench.context, "global int total; kernel void count() { ++total; }"};
  program.build("-cl-std=CL3.0");
  bench.queue.enqueueNDRangeKernel(cl::Kernel{program, "count"}, cl::NullRange, 1);
  const auto read = extension_of<variable_function>(bench.device, "clEnqueueReadGlobalVariableINTEL");
  cl_int total = 0;
  for (std::string line; std::getline(std::cin, line);) {
    read(bench.queue(), program(), "total", CL_FALSE, sizeof total, 0, &total, 0, nullptr, nullptr);
    std::cout << "reading" << std::endl;
    std::cout << (clFinish(bench.queue()) == CL_SUCCESS ? std::to_string(total) : "lost") << std::endl;
  }
}

/// For each line of input it launches the next of a channel's reader and its writer, and waits after the writer.
void stream_through_channel(const std::string& /*argument*/) {
  const workbench bench;
  const cl::Program program{bench.context, R"(
    #pragma OPENCL EXTENSION cl_intel_channels : enable
    channel int numbers __attribute__((depth(4)));
    kernel void source() { for (int i = 1; i <= 100; ++i) write_channel_intel(numbers, i); }
    kernel void sink(global int* sum) { for (int i = 0; i < 100; ++i) *sum += read_channel_intel(numbers); })",
                            true};
  const cl::CommandQueue other{bench.context, bench.device};
  const cl::Buffer sum = bench.holding({0});
  cl::Kernel sink{program, "sink"};
  sink.setArg(0, sum);
  for (std::string line; std::getline(std::cin, line);) {
    bench.queue.enqueueNDRangeKernel(sink, cl::NullRange, 1);
    std::cout << "reading" << std::endl;
    std::getline(std::cin, line);
    other.enqueueNDRangeKernel(cl::Kernel{program, "source"}, cl::NullRange, 1);
    print(bench.contents(sum));
  }
}

}  // namespace

role_table feature_roles() {
  return {{"abandon_chain", abandon_chain},
          {"advance_chain", advance_chain},
          {"allocate_svm", allocate_svm},
          {"describe_other_features", describe_other_features},
          {"describe_sub_groups", describe_sub_groups},
          {"read_variable", read_variable},
          {"stream_through_channel", stream_through_channel}};
}

}  // namespace clmux::test
