// Shows, through plain OpenCL, that the simulated board has each quirk that other tests rely on it for.

#include <CL/cl_ext.h>
#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>

#include <atomic>
#include <thread>

#include "tests/support/board/simulated_board.hpp"

namespace clmux::test {
namespace {

using namespace std::chrono_literals;
using names = std::vector<std::string>;
using moves = std::vector<board_journal::move>;
using allocations = std::vector<board_journal::allocation>;

constexpr int skipped = 77;
constexpr cl_ulong location = CL_MEM_ALLOC_BUFFER_LOCATION_INTEL;
constexpr const char* kernels = R"(
  kernel void add(global int* to, int amount) { *to += amount; }
  // void add_in_hbm(int misleading, int comment)
  kernel void add_in_hbm(int amount, global __attribute__((buffer_location("HBM"))) int* restrict to) { *to += amount; }
  kernel void fail_to_add(global int* to, int amount) { *to += amount; }
  kernel void refuse_to_add(global int* to, int amount) { *to += amount; }
  kernel void meet(volatile global int* arrived, int all) { atomic_inc(arrived); while (*arrived < all); })";
constexpr const char* other_kernels = "kernel void times(global int* to, int factor) { *to *= factor; }";

cl_platform_id platform() {
  cl_platform_id found = nullptr;
  clGetPlatformIDs(1, &found, nullptr);
  return found;
}

cl_device_id device() {
  cl_device_id found = nullptr;
  clGetDeviceIDs(platform(), CL_DEVICE_TYPE_ACCELERATOR, 1, &found, nullptr);
  return found;
}

cl_context open_context(cl_int* error) {
  cl_device_id only = device();
  return clCreateContext(nullptr, 1, &only, nullptr, nullptr, error);
}

cl_int open_in_another_process() {
  std::string words[] = {"/proc/self/exe", "--open"};
  char* arguments[] = {words[0].data(), words[1].data(), nullptr};
  pid_t child = 0;
  int status = -1;
  EXPECT_EQ(posix_spawn(&child, arguments[0], nullptr, nullptr, arguments, environ), 0);
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return WIFEXITED(status) ? -WEXITSTATUS(status) : CL_INVALID_VALUE;
}

template <typename Value>
Value device_info(cl_device_info name) {
  Value value{};
  EXPECT_EQ(clGetDeviceInfo(device(), name, sizeof value, &value, nullptr), CL_SUCCESS);
  return value;
}

std::string device_text(cl_device_info name) { return device_info<std::array<char, 1024>>(name).data(); }

cl_int status_of(cl_event event) {
  cl_int status = CL_QUEUED;
  EXPECT_EQ(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr), CL_SUCCESS);
  return status;
}

/// The helpers leave OpenCL's verdict in `error`, and what they make lives until `close()`.
class board : public testing::Test {
 protected:
  void SetUp() override { open({}); }
  void TearDown() override { close(); }

  void open(board_options options) {
    close();
    m_board.emplace(std::move(options));
    for (const std::string& setting : m_board->environment()) {
      const std::size_t equals = setting.find('=');
      setenv(setting.substr(0, equals).c_str(), setting.substr(equals + 1).c_str(), 1);
    }
    context = keep(open_context(&error), clReleaseContext);
    ASSERT_EQ(error, CL_SUCCESS);
    queue = make_queue();
    program = load(simulated_board::image(kernels));
    ASSERT_EQ(error, CL_SUCCESS);
  }

  void close() {
    while (!m_owned.empty()) m_owned.pop_back();
  }

  template <typename Object>
  Object* keep(Object* object, cl_int (*release)(Object*)) {
    if (object != nullptr) m_owned.emplace_back(object, release);
    return object;
  }

  cl_command_queue make_queue(cl_command_queue_properties properties = 0) {
    return keep(clCreateCommandQueue(context, device(), properties, &error), clReleaseCommandQueue);
  }

  cl_mem make_buffer(std::vector<cl_ulong> properties = {}, size_t size = sizeof(int), cl_mem_flags flags = 0) {
    const auto create = reinterpret_cast<clCreateBufferWithPropertiesINTEL_fn>(
        clGetExtensionFunctionAddressForPlatform(platform(), "clCreateBufferWithPropertiesINTEL"));
    properties.push_back(0);
    return keep(create(context, properties.data(), flags, size, nullptr, &error), clReleaseMemObject);
  }

  /// A buffer over `watched`, which lets a test see and steer kernels without an OpenCL call.
  cl_mem make_watched_buffer() {
    return keep(clCreateBuffer(context, CL_MEM_USE_HOST_PTR, sizeof watched, &watched, &error), clReleaseMemObject);
  }

  cl_program build(cl_program made) {
    if (keep(made, clReleaseProgram) != nullptr) error = clBuildProgram(made, 0, nullptr, "", nullptr, nullptr);
    return made;
  }

  cl_program load(const std::string& binary) {
    cl_device_id only = device();
    const size_t size = binary.size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
    return build(clCreateProgramWithBinary(context, 1, &only, &size, &bytes, nullptr, &error));
  }

  cl_kernel make_kernel(const std::string& name, cl_mem buffer, int number) {
    cl_kernel kernel = keep(clCreateKernel(program, name.c_str(), &error), clReleaseKernel);
    const cl_uint buffer_index = name == "add_in_hbm" ? 1 : 0;
    EXPECT_EQ(clSetKernelArg(kernel, buffer_index, sizeof(cl_mem), &buffer), CL_SUCCESS);
    EXPECT_EQ(clSetKernelArg(kernel, 1 - buffer_index, sizeof number, &number), CL_SUCCESS);
    return kernel;
  }

  cl_event launch(const std::string& name, cl_mem buffer, int number, size_t items = 1, cl_event after = nullptr) {
    cl_event event = nullptr;
    error = clEnqueueNDRangeKernel(queue, make_kernel(name, buffer, number), 1, nullptr, &items, nullptr,
                                   after != nullptr ? 1 : 0, after != nullptr ? &after : nullptr, &event);
    return keep(event, clReleaseEvent);
  }

  cl_mem write(cl_mem buffer, int value) {
    error = clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, sizeof value, &value, 0, nullptr, nullptr);
    return buffer;
  }

  int read(cl_mem buffer) {
    int value = -1;
    error = clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof value, &value, 0, nullptr, nullptr);
    return value;
  }

  bool watched_reaches(int value, std::chrono::milliseconds patience) const {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (watched < value && std::chrono::steady_clock::now() < deadline) std::this_thread::sleep_for(1ms);
    return watched >= value;
  }

  board_journal journal() const { return m_board->journal(); }

  alignas(1024) std::atomic<int> watched = 0;
  cl_int error = CL_SUCCESS;
  cl_context context = nullptr;
  cl_command_queue queue = nullptr;
  cl_program program = nullptr;

 private:
  std::optional<simulated_board> m_board;
  std::vector<std::shared_ptr<void>> m_owned;
};

TEST_F(board, is_an_opencl_1_0_accelerator_with_memory_of_its_own) {
  EXPECT_EQ(device_text(CL_DEVICE_NAME), "Simulated FPGA board");
  EXPECT_TRUE(device_text(CL_DEVICE_VERSION).starts_with("OpenCL 1.0 "));
  EXPECT_EQ(device_text(CL_DEVICE_PROFILE), "EMBEDDED_PROFILE");
  EXPECT_NE(device_text(CL_DEVICE_EXTENSIONS).find("cl_intel_mem_alloc_buffer_location"), std::string::npos);
  EXPECT_EQ(device_info<cl_device_type>(CL_DEVICE_TYPE), CL_DEVICE_TYPE_ACCELERATOR);
  EXPECT_FALSE(device_info<cl_bool>(CL_DEVICE_HOST_UNIFIED_MEMORY));
  EXPECT_EQ(device_info<cl_device_svm_capabilities>(CL_DEVICE_SVM_CAPABILITIES), 0U);
  EXPECT_EQ(device_info<cl_uint>(CL_DEVICE_MEM_BASE_ADDR_ALIGN), 8192U);
  size_t size = 0;
  EXPECT_EQ(clGetDeviceInfo(device(), CL_DEVICE_IL_VERSION, 0, nullptr, &size), CL_INVALID_VALUE);
}

TEST_F(board, is_locked_to_one_process_until_release_or_exit) {
  EXPECT_EQ(open_in_another_process(), CL_DEVICE_NOT_AVAILABLE);
  close();
  EXPECT_EQ(open_in_another_process(), CL_SUCCESS);
  keep(open_context(&error), clReleaseContext);
  EXPECT_EQ(error, CL_SUCCESS);
  EXPECT_EQ(journal().contexts.size(), 3U);
  EXPECT_EQ(journal().contexts_refused, 1U);
}

TEST_F(board, counts_queues_and_can_lack_out_of_order_ones) {
  make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  clRetainCommandQueue(queue);
  clReleaseCommandQueue(queue);
  EXPECT_EQ(journal().queues_released, 0U);
  clReleaseCommandQueue(clCreateCommandQueue(context, device(), 0, nullptr));
  make_queue(CL_QUEUE_PROFILING_ENABLE);
  close();
  const board_journal seen = journal();
  ASSERT_EQ(seen.queues.size(), 4U);
  EXPECT_TRUE(seen.queues[1].out_of_order && !seen.queues[1].profiling && seen.queues[3].profiling);
  EXPECT_EQ(seen.queues_released, 4U);
  EXPECT_EQ(seen.peak_live_queues, 3U);

  open({.out_of_order_queues = false});
  make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  EXPECT_EQ(error, CL_INVALID_QUEUE_PROPERTIES);
}

TEST_F(board, takes_only_images_unless_it_has_a_compiler) {
  const char* source = other_kernels;
  load(source);
  EXPECT_EQ(error, CL_INVALID_BINARY);
  build(clCreateProgramWithSource(context, 1, &source, nullptr, &error));
  EXPECT_EQ(error, CL_COMPILER_NOT_AVAILABLE);
  EXPECT_FALSE(device_info<cl_bool>(CL_DEVICE_COMPILER_AVAILABLE));

  open({.online_compiler = true});
  program = build(clCreateProgramWithSource(context, 1, &source, nullptr, &error));
  cl_mem buffer = write(make_buffer(), 6);
  launch("times", buffer, 7);
  EXPECT_EQ(read(buffer), 42);
}

TEST_F(board, tells_the_qualifiers_of_arguments_but_not_their_names_and_checks_their_sizes) {
  cl_kernel kernel = make_kernel("add_in_hbm", make_buffer(), 1);
  cl_ulong answer = 0;
  const auto ask = [&](cl_kernel_arg_info name) { return clGetKernelArgInfo(kernel, 1, name, 8, &answer, nullptr); };
  EXPECT_EQ(ask(CL_KERNEL_ARG_ADDRESS_QUALIFIER), CL_SUCCESS);
  EXPECT_EQ(answer, CL_KERNEL_ARG_ADDRESS_GLOBAL);
  EXPECT_EQ(ask(CL_KERNEL_ARG_TYPE_QUALIFIER), CL_SUCCESS);
  EXPECT_EQ(answer, CL_KERNEL_ARG_TYPE_RESTRICT);
  EXPECT_EQ(ask(CL_KERNEL_ARG_NAME), CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
  EXPECT_EQ(ask(CL_KERNEL_ARG_TYPE_NAME), CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
  EXPECT_EQ(clSetKernelArg(kernel, 0, 8, &answer), CL_INVALID_ARG_SIZE);
  EXPECT_EQ(clSetKernelArg(kernel, 1, 4, &answer), CL_INVALID_ARG_SIZE);
  EXPECT_EQ(clSetKernelArg(kernel, 1, 8, &answer), CL_INVALID_MEM_OBJECT);
}

TEST_F(board, refuses_bad_buffer_properties_and_misaligned_sub_buffers) {
  make_buffer({0x7777, 1});
  EXPECT_EQ(error, CL_INVALID_DEVICE);
  make_buffer({CL_MEM_CHANNEL_INTEL, 1}, 4, 2U << 16U);
  EXPECT_EQ(error, CL_INVALID_DEVICE);
  make_buffer({CL_MEM_CHANNEL_INTEL, 8});
  EXPECT_EQ(error, CL_INVALID_VALUE);
  cl_mem parent = make_buffer({location, 1}, 4096);
  cl_buffer_region region{512, 4};
  clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &error);
  EXPECT_EQ(error, CL_MISALIGNED_SUB_BUFFER_OFFSET);
  region.origin = 1024;
  write(keep(clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &error), clReleaseMemObject), 1);
  EXPECT_EQ(journal().allocations, (allocations{{0, 4096, 1}}));
}

TEST_F(board, allocates_at_first_use_and_lets_the_kernel_choose_the_memory) {
  cl_mem buffer = make_buffer({location, 0, CL_MEM_CHANNEL_INTEL, 3});
  EXPECT_EQ(journal().buffers.at(0).location, 0U);
  EXPECT_EQ(journal().buffers.at(0).channel, 3U);
  make_kernel("add_in_hbm", buffer, 0);
  EXPECT_EQ(journal().retargetings, (moves{{0, 0, 1}}));
  EXPECT_TRUE(journal().allocations.empty());
  launch("add_in_hbm", write(buffer, 1), 10);
  EXPECT_TRUE(journal().migrations.empty());
  launch("add", buffer, 100);
  launch("add_in_hbm", buffer, 1000);
  EXPECT_EQ(read(buffer), 1111);
  cl_uint now_in = 0;
  clGetMemObjectInfo(buffer, location, sizeof now_in, &now_in, nullptr);
  EXPECT_EQ(now_in, 1U);
  EXPECT_FALSE(journal().buffers.at(0).released);
  close();
  EXPECT_EQ(journal().allocations, (allocations{{0, 4, 1}}));
  EXPECT_EQ(journal().migrations, (moves{{0, 1, 0}, {0, 0, 1}}));
  EXPECT_TRUE(journal().buffers.at(0).released);
  EXPECT_EQ(journal().violations, names{});
}

TEST_F(board, finds_a_bad_location_or_a_full_memory_only_at_first_use) {
  open({.memories = {{"DDR", 4096}, {"HBM", 1024}}});
  cl_mem filling = write(clCreateBuffer(context, 0, 4096, nullptr, nullptr), 0);
  cl_mem nowhere = make_buffer({location, 2});
  cl_mem extra = make_buffer();
  EXPECT_EQ(journal().violations, names{});
  for (cl_mem buffer : {nowhere, extra}) {
    write(buffer, 0);
    EXPECT_EQ(error, CL_MEM_OBJECT_ALLOCATION_FAILURE);
  }
  clReleaseMemObject(filling);
  EXPECT_EQ(read(write(extra, 5)), 5);
  EXPECT_EQ(journal().violations, (names{"location 2 is out of range", "4 bytes overfill DDR"}));
}

TEST_F(board, without_the_extension_counts_any_placement_as_a_violation) {
  open({.location_extension = false});
  EXPECT_EQ(device_text(CL_DEVICE_EXTENSIONS).find("cl_intel_mem_"), std::string::npos);
  EXPECT_NE(make_buffer(), nullptr);
  EXPECT_EQ(make_buffer({location, 0}), nullptr);
  EXPECT_EQ(make_buffer({CL_MEM_CHANNEL_INTEL, 1}), nullptr);
  EXPECT_EQ(journal().violations.size(), 2U);
}

TEST_F(board, counts_calls_that_the_runtime_lacks_as_violations) {
  EXPECT_EQ(clCloneKernel(make_kernel("add", make_buffer(), 0), &error), nullptr);
  EXPECT_EQ(error, CL_INVALID_OPERATION);
  EXPECT_EQ(clCreateBufferWithProperties(context, nullptr, 0, 4, nullptr, nullptr), nullptr);
  EXPECT_EQ(clCreateCommandQueueWithProperties(context, device(), nullptr, nullptr), nullptr);
  EXPECT_EQ(clCreateProgramWithIL(context, "SPIR", 4, nullptr), nullptr);
  EXPECT_EQ(clSVMAlloc(context, CL_MEM_READ_WRITE, 4, 0), nullptr);
  cl_ulong time = 0;
  EXPECT_EQ(clGetDeviceAndHostTimer(device(), &time, &time), CL_INVALID_OPERATION);
  EXPECT_EQ(journal().violations.size(), 6U);
  EXPECT_EQ(journal().violations.at(0), "clCloneKernel is not in this runtime");
}

TEST_F(board, starts_commands_and_fires_callbacks_only_inside_calls) {
  cl_mem buffer = make_watched_buffer();
  cl_event first = launch("meet", buffer, 2);
  cl_event second = launch("add", buffer, 10);
  std::atomic<std::thread::id> called_on;
  const auto note = [](cl_event, cl_int, void* to) {
    *static_cast<decltype(called_on)*>(to) = std::this_thread::get_id();
  };
  ASSERT_EQ(clSetEventCallback(first, CL_COMPLETE, note, &called_on), CL_SUCCESS);
  ASSERT_TRUE(watched_reaches(1, 60s));
  EXPECT_EQ(status_of(second), CL_QUEUED);
  ++watched;
  EXPECT_FALSE(watched_reaches(12, 200ms));
  EXPECT_EQ(journal().launches, names{"meet"});
  EXPECT_EQ(called_on, std::thread::id{});

  EXPECT_EQ(clFlush(queue), CL_SUCCESS);
  EXPECT_EQ(journal().launches, (names{"meet", "add"}));
  EXPECT_EQ(called_on, std::this_thread::get_id());
  while (status_of(second) > CL_COMPLETE) std::this_thread::yield();
  EXPECT_EQ(watched, 12);
}

TEST_F(board, runs_kernels_at_once_on_several_queues_or_on_an_out_of_order_one) {
  cl_mem buffer = make_watched_buffer();
  std::vector<cl_event> events;
  for (int i = 0; i < 3; ++i) {
    queue = make_queue();
    events.push_back(launch("meet", buffer, 3));
  }
  EXPECT_EQ(clWaitForEvents(3, events.data()), CL_SUCCESS);
  queue = make_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  for (int i = 0; i < 2; ++i) launch("meet", buffer, 5);
  clEnqueueBarrierWithWaitList(queue, 0, nullptr, nullptr);
  EXPECT_EQ(read(buffer), 5);
}

TEST_F(board, keeps_a_long_chain_in_order_across_queues) {
  cl_mem buffer = write(make_buffer(), 0);
  const cl_command_queue queues[] = {queue, make_queue()};
  cl_event last = nullptr;
  for (int i = 1; i <= 1000; ++i) {
    queue = queues[i / 3 % 2];
    last = launch("add", buffer, i, 1, last);
  }
  const auto* sum = static_cast<int*>(
      clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_READ, 0, sizeof(int), 0, nullptr, nullptr, &error));
  ASSERT_EQ(error, CL_SUCCESS);
  EXPECT_EQ(*sum, 500'500);
  EXPECT_EQ(clEnqueueUnmapMemObject(queue, buffer, const_cast<int*>(sum), 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(clFinish(queue), CL_SUCCESS);
}

TEST_F(board, runs_the_dependants_of_a_failed_kernel_and_hides_it_from_waits) {
  cl_mem buffer = write(make_buffer(), 0);
  cl_event failed = launch("fail_to_add", buffer, 1);
  cl_event dependant = launch("add", buffer, 10, 1, failed);
  EXPECT_EQ(clWaitForEvents(1, &failed), CL_SUCCESS);
  EXPECT_LT(status_of(failed), 0);
  EXPECT_EQ(launch("refuse_to_add", buffer, 100), nullptr);
  EXPECT_EQ(error, CL_OUT_OF_RESOURCES);
  EXPECT_EQ(launch("add", buffer, 1000, 0), nullptr);
  EXPECT_EQ(error, CL_INVALID_GLOBAL_WORK_SIZE);
  EXPECT_EQ(read(buffer), 10);
  EXPECT_EQ(status_of(dependant), CL_COMPLETE);
  EXPECT_EQ(journal().launches, names{"add"});
  EXPECT_EQ(journal().failed_launches, names{"fail_to_add"});
}

TEST_F(board, changes_image_at_a_cost_and_only_when_idle) {
  open({.reprogramming_time = 100ms});
  cl_mem buffer = make_watched_buffer();
  program = load(simulated_board::image(other_kernels));
  const auto before = std::chrono::steady_clock::now();
  launch("times", buffer, 0);
  clFinish(queue);
  EXPECT_GE(std::chrono::steady_clock::now() - before, 100ms);
  program = load(simulated_board::image(kernels));
  launch("meet", buffer, 2);
  ASSERT_EQ(clFlush(queue), CL_SUCCESS);
  ASSERT_TRUE(watched_reaches(1, 60s));
  EXPECT_EQ(journal().violations, names{});

  queue = make_queue();
  program = load(simulated_board::image(other_kernels));
  EXPECT_EQ(status_of(launch("times", buffer, 7)), CL_QUEUED);
  EXPECT_EQ(journal().reprogrammings, (names{"times", "meet"}));
  ++watched;
  EXPECT_EQ(read(buffer), 14);
  program = load(simulated_board::image(other_kernels));
  launch("times", buffer, 2);
  EXPECT_EQ(read(buffer), 28);
  EXPECT_EQ(journal().reprogrammings, (names{"times", "meet", "times"}));
  EXPECT_EQ(journal().violations, names{"times was enqueued before meet of another image had ended"});
}

}  // namespace
}  // namespace clmux::test

int main(int count, char** arguments) {
  if (count == 2 && arguments[1] == std::string_view{"--open"}) {
    cl_int error = CL_SUCCESS;
    clmux::test::open_context(&error);
    _exit(-error);
  }
  testing::InitGoogleTest(&count, arguments);
  if (clmux::test::simulated_board::available()) return RUN_ALL_TESTS();
  std::puts("skipped: the simulated board needs PoCL");
  return clmux::test::skipped;
}
