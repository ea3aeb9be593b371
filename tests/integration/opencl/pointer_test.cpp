// SVM and USM.

#include <set>

#include <nlohmann/json.hpp>

#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

struct opencl_pointers : opencl_fixture {
  void SetUp() override {
    if (device.getInfo<CL_DEVICE_SVM_CAPABILITIES>() == 0) GTEST_SKIP() << "the device has no SVM";
  }

  /// The context frees it.
  [[nodiscard]] cl_int* shared(const numbers& values) const {
    auto* made = static_cast<cl_int*>(allocate_shared(values.size() * sizeof(cl_int)));
    std::ranges::copy(values, made);
    return made;
  }

  void add_at(cl_int* first, std::size_t count, cl_int amount, const std::vector<cl::Event>& awaited = {}) {
    ASSERT_EQ(clSetKernelArgSVMPointer(add(), 0, first), CL_SUCCESS);
    add.setArg(1, amount);
    queue.enqueueNDRangeKernel(add, cl::NullRange, count, cl::NullRange, &awaited);
  }

  [[nodiscard]] numbers read(const cl_int* first, std::size_t count) const {
    numbers values(count);
    EXPECT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, values.data(), first, count * sizeof(cl_int), 0, nullptr, nullptr),
              CL_SUCCESS);
    return values;
  }
};

using opencl_offer = opencl_fixture;

TEST_F(opencl_offer, only_a_device_that_works_in_place_or_through_cuda_has_svm_and_usm) {
  const auto listed = nlohmann::json::parse(
      run({product_path("clmuxctl"), "devices", "--json"}, own_daemon().client_environment()).output);
  const bool is_offered = listed.at("devices").at(0).at("in_place") == true ||
                          own_daemon().status().at("workers").at(0).at("backend") == "cuda";
  const cl_device_svm_capabilities svm = device.getInfo<CL_DEVICE_SVM_CAPABILITIES>();
  EXPECT_EQ(svm != 0, is_offered);
  EXPECT_EQ(svm & CL_DEVICE_SVM_FINE_GRAIN_SYSTEM, 0U);
  EXPECT_EQ(clSVMAlloc(context(), 0, 4, 0) != nullptr, is_offered);
  EXPECT_EQ(clSetKernelArgSVMPointer(add(), 0, nullptr), is_offered ? CL_SUCCESS : CL_INVALID_OPERATION);
  EXPECT_EQ(device.getInfo<CL_DEVICE_EXTENSIONS>().find("unified_shared_memory") != std::string::npos, is_offered);
  EXPECT_EQ(extension_of<void*>(device, "clHostMemAllocINTEL") != nullptr, is_offered);
}

TEST_F(opencl_pointers, a_kernel_gets_the_hosts_own_address_from_anywhere_up_to_the_end) {
  cl::Kernel tell = build("kernel void tell(global int* at, global ulong* out) { *out = (ulong)at; }", "tell");
  cl_int* values = shared(numbers(1024));
  auto* out = reinterpret_cast<cl_int**>(shared({0, 0}));
  for (cl_int* at : {values, values + 1, values + 256, values + 1024, static_cast<cl_int*>(nullptr)}) {
    ASSERT_EQ(clSetKernelArgSVMPointer(tell(), 0, at), CL_SUCCESS);
    ASSERT_EQ(clSetKernelArgSVMPointer(tell(), 1, static_cast<void*>(out)), CL_SUCCESS);
    queue.enqueueNDRangeKernel(tell, cl::NullRange, 1);
    queue.finish();
    EXPECT_EQ(*out, at);
  }
}

TEST_F(opencl_pointers, the_end_of_one_allocation_is_never_the_start_of_another) {
  std::set<const cl_int*> bounds;
  for (int count = 0; count < 8; ++count) {
    const cl_int* values = shared(numbers(1024));
    bounds.insert({values, values + 1024});
  }
  EXPECT_EQ(bounds.size(), 16U);
}

TEST_F(opencl_pointers, copies_fills_and_mappings_keep_their_order_among_kernels) {
  auto* coarse = static_cast<cl_int*>(clSVMAlloc(context(), CL_MEM_READ_WRITE, 6 * sizeof(cl_int), 4096));
  EXPECT_EQ(reinterpret_cast<std::uintptr_t>(coarse) % 4096, 0U);
  const numbers source{1, 2, 3};
  const cl_int pattern = 7;
  cl::UserEvent gate{context};
  clEnqueueSVMMemFill(queue(), coarse, &pattern, sizeof pattern, 6 * sizeof(cl_int), 1, &gate(), nullptr);
  clEnqueueSVMMemcpy(queue(), CL_FALSE, coarse + 1, source.data(), 3 * sizeof(cl_int), 0, nullptr, nullptr);
  add_at(coarse + 2, 2, 10);
  clEnqueueSVMMemcpy(queue(), CL_FALSE, coarse + 5, coarse + 3, sizeof(cl_int), 0, nullptr, nullptr);
  gate.setStatus(CL_COMPLETE);
  ASSERT_EQ(clEnqueueSVMMap(queue(), CL_TRUE, CL_MAP_WRITE, coarse, 6 * sizeof(cl_int), 0, nullptr, nullptr),
            CL_SUCCESS);
  EXPECT_EQ(numbers(coarse, coarse + 6), (numbers{7, 1, 12, 13, 7, 13}));
  *coarse = 100;
  clEnqueueSVMUnmap(queue(), coarse, 0, nullptr, nullptr);
  add_at(coarse, 1, 1);
  EXPECT_EQ(read(coarse, 2), (numbers{101, 1}));
  EXPECT_EQ(read(source.data(), 3), source);
}

TEST_F(opencl_pointers, a_kernel_that_only_follows_pointers_sees_every_write_and_its_own_are_read) {
  cl::Kernel follow = build("kernel void follow(ulong at) { ((global int*)at)[get_global_id(0)] += 1; }", "follow");
  constexpr std::size_t count = 1 << 20;
  constexpr std::size_t size = count * sizeof(cl_int);
  auto* coarse = static_cast<cl_int*>(clSVMAlloc(context(), 0, size, 0));
  follow.setArg(0, reinterpret_cast<cl_ulong>(coarse));
  numbers expected(count, 7);
  const auto launch_and_check = [&] {
    queue.enqueueNDRangeKernel(follow, cl::NullRange, count);
    for (cl_int& each : expected) ++each;
    EXPECT_TRUE(read(coarse, count) == expected);
  };
  clEnqueueSVMMemcpy(queue(), CL_TRUE, coarse, expected.data(), size, 0, nullptr, nullptr);
  launch_and_check();
  expected[3] = 50;
  clEnqueueSVMMemcpy(queue(), CL_TRUE, coarse + 3, &expected[3], sizeof(cl_int), 0, nullptr, nullptr);
  launch_and_check();

  for (cl_int* part : {coarse + 10, coarse + 20})
    clEnqueueSVMMap(queue(), CL_TRUE, CL_MAP_WRITE, part, 2 * sizeof(cl_int), 0, nullptr, nullptr);
  expected[10] = coarse[10] = 100;
  clEnqueueSVMUnmap(queue(), coarse + 10, 0, nullptr, nullptr);
  queue.finish();
  expected[21] = coarse[21] = 200;
  clEnqueueSVMUnmap(queue(), coarse + 20, 0, nullptr, nullptr);
  launch_and_check();

  const cl::Buffer part{context, CL_MEM_USE_HOST_PTR, 8 * sizeof(cl_int), coarse + 1024};
  auto* mapped = static_cast<cl_int*>(queue.enqueueMapBuffer(part, CL_TRUE, CL_MAP_WRITE, 0, sizeof(cl_int)));
  expected[1024] = *mapped = 300;
  queue.enqueueUnmapMemObject(part, mapped);
  launch_and_check();
  clSVMFree(context(), coarse);
}

TEST_F(opencl_pointers, what_is_not_within_an_allocation_is_refused) {
  cl_int* values = shared({1, 2});
  numbers ordinary(4);
  EXPECT_EQ(clSetKernelArgSVMPointer(add(), 0, ordinary.data()), CL_INVALID_ARG_VALUE);
  EXPECT_EQ(clSetKernelArgSVMPointer(add(), 1, values), CL_INVALID_ARG_VALUE);
  EXPECT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, values + 1, ordinary.data(), 8, 0, nullptr, nullptr),
            CL_INVALID_VALUE);
  EXPECT_EQ(clEnqueueSVMMemcpy(queue(), CL_TRUE, values, values, 4, 0, nullptr, nullptr), CL_MEM_COPY_OVERLAP);
  EXPECT_EQ(clEnqueueSVMMemFill(queue(), values, ordinary.data(), 4, 12, 0, nullptr, nullptr), CL_INVALID_VALUE);
  EXPECT_EQ(clSVMAlloc(context(), 0, 0, 0), nullptr);
  EXPECT_EQ(clSVMAlloc(context(), 0, 4, 3), nullptr);
  EXPECT_EQ(clSVMAlloc(context(), CL_MEM_SVM_ATOMICS, 4, 0), nullptr);
  EXPECT_EQ(read(values, 2), (numbers{1, 2}));
  clSVMFree(context(), values);
  EXPECT_EQ(clSetKernelArgSVMPointer(add(), 0, values), CL_INVALID_ARG_VALUE);
}

TEST_F(opencl_pointers, freed_memory_is_not_reused_while_a_kernel_may_follow_a_pointer_to_it) {
  cl::Kernel follow = build("kernel void follow(global ulong* at) { *at = *(global int*)*at; }", "follow");
  cl_int* value = shared({42});
  auto* holder = reinterpret_cast<cl_ulong*>(shared({0, 0}));
  *holder = reinterpret_cast<cl_ulong>(value);
  cl::UserEvent gate{context};
  const std::vector<cl::Event> awaited{gate};
  clSetKernelArgSVMPointer(follow(), 0, holder);
  queue.enqueueNDRangeKernel(follow, cl::NullRange, 1, cl::NullRange, &awaited);
  clSVMFree(context(), value);
  EXPECT_NE(shared({7}), value);
  gate.setStatus(CL_COMPLETE);
  queue.finish();
  EXPECT_EQ(*holder, 42U);
}

TEST_F(opencl_pointers, a_released_contexts_memory_is_not_reused_while_its_kernel_runs) {
  cl_int* flag = nullptr;
  void* other = nullptr;
  {
    const workbench brief;
    const cl::Kernel spin =
        brief.build("kernel void spin(volatile global int* flag) { while (*flag == 0) {} }", "spin");
    flag = new (brief.allocate_shared(sizeof(cl_int))) cl_int{0};
    other = clSVMAlloc(brief.context(), 0, 70'000, 0);
    clSetKernelArgSVMPointer(spin(), 0, flag);
    brief.queue.enqueueNDRangeKernel(spin, cl::NullRange, 1);
  }
  EXPECT_NE(clSVMAlloc(context(), 0, 70'000, 0), other);
  std::atomic_ref{*flag}.store(1);
}

TEST_F(opencl_pointers, an_enqueued_free_comes_after_the_commands_before_it) {
  cl_int* values = shared({1});
  cl::UserEvent gate{context};
  add_at(values, 1, 1, {gate});
  void* freed = values;
  ASSERT_EQ(clEnqueueSVMFree(queue(), 1, &freed, nullptr, nullptr, 0, nullptr, nullptr), CL_SUCCESS);
  EXPECT_EQ(clSetKernelArgSVMPointer(add(), 0, values), CL_SUCCESS);
  gate.setStatus(CL_COMPLETE);
  queue.finish();
  EXPECT_EQ(clSetKernelArgSVMPointer(add(), 0, values), CL_INVALID_ARG_VALUE);
}

TEST_F(opencl_pointers, a_buffer_over_svm_is_that_memory) {
  cl_int* values = shared({1, 2, 3});
  const cl::Buffer part{context, CL_MEM_USE_HOST_PTR, 2 * sizeof(cl_int), values + 1};
  EXPECT_EQ(part.getInfo<CL_MEM_USES_SVM_POINTER>(), CL_TRUE);
  EXPECT_EQ(part.getInfo<CL_MEM_OFFSET>(), 0U);
  launch(queue, add, part, 10).wait();
  EXPECT_EQ(numbers(values, values + 3), (numbers{1, 12, 13}));
  values[2] = 5;
  EXPECT_EQ(contents(part), (numbers{12, 5}));
  void* mapped = queue.enqueueMapBuffer(part, CL_TRUE, CL_MAP_WRITE, sizeof(cl_int), sizeof(cl_int));
  EXPECT_EQ(mapped, values + 2);
  queue.enqueueUnmapMemObject(part, mapped);
  queue.finish();
}

TEST_F(opencl_pointers, usm_has_three_kinds_and_a_blocking_free_waits_for_its_commands) {
  const auto describe = extension_of<clGetMemAllocInfoINTEL_fn>(device, "clGetMemAllocInfoINTEL");
  const auto on_device = extension_of<clDeviceMemAllocINTEL_fn>(device, "clDeviceMemAllocINTEL");
  constexpr std::size_t count = 1 << 20;
  constexpr std::size_t size = count * sizeof(cl_int);
  const std::array<cl_mem_properties_intel, 3> located{CL_MEM_ALLOC_BUFFER_LOCATION_INTEL, 1, 0};
  const std::map<cl_unified_shared_memory_type_intel, void*> kinds{
      {CL_MEM_TYPE_HOST_INTEL,
       extension_of<clHostMemAllocINTEL_fn>(device, "clHostMemAllocINTEL")(context(), nullptr, size, 0, nullptr)},
      {CL_MEM_TYPE_DEVICE_INTEL, on_device(context(), device(), located.data(), size, 0, nullptr)},
      {CL_MEM_TYPE_SHARED_INTEL, extension_of<clSharedMemAllocINTEL_fn>(device, "clSharedMemAllocINTEL")(
                                     context(), device(), nullptr, size, 0, nullptr)}};
  for (const auto& [kind, start] : kinds) {
    auto* values = static_cast<cl_int*>(start);
    const auto ask = [&](cl_mem_info_intel name) {
      cl_ulong value = 0;
      EXPECT_EQ(describe(context(), values + 9, name, sizeof value, &value, nullptr), CL_SUCCESS);
      return value;
    };
    EXPECT_EQ(ask(CL_MEM_ALLOC_TYPE_INTEL), kind);
    EXPECT_EQ(ask(CL_MEM_ALLOC_BASE_PTR_INTEL), reinterpret_cast<cl_ulong>(start));
    EXPECT_EQ(ask(CL_MEM_ALLOC_SIZE_INTEL), size);

    const cl_int pattern = 4;
    numbers found(count);
    extension_of<clEnqueueMemFillINTEL_fn>(device, "clEnqueueMemFillINTEL")(queue(), values, &pattern, sizeof pattern,
                                                                            size, 0, nullptr, nullptr);
    add_at(values, count, 1);
    extension_of<clEnqueueMemcpyINTEL_fn>(device, "clEnqueueMemcpyINTEL")(queue(), CL_FALSE, found.data(), values, size,
                                                                          0, nullptr, nullptr);
    EXPECT_EQ(extension_of<clMemBlockingFreeINTEL_fn>(device, "clMemBlockingFreeINTEL")(context(), start), CL_SUCCESS);
    EXPECT_EQ(std::ranges::count(found, 5), count);
    EXPECT_EQ(ask(CL_MEM_ALLOC_TYPE_INTEL), CL_MEM_TYPE_UNKNOWN_INTEL);
    queue.finish();
  }
  cl_int status = CL_SUCCESS;
  EXPECT_EQ(on_device(context(), nullptr, nullptr, size, 0, &status), nullptr);
  EXPECT_EQ(status, CL_INVALID_DEVICE);
}

}  // namespace
}  // namespace clmux::test
