// Real drivers, for what the simulated board lacks: channels, a vendor's binaries, and SPIR-V.

#include <cstdlib>

#include "tests/integration/fpga/fixture.hpp"

namespace clmux::test {
namespace {

namespace fs = std::filesystem;

class on_intel_runtime : public served {
 protected:
  void serve_or_skip(const std::string& runtime, const std::string& library) {
    const char* root = std::getenv("CLMUX_INTEL_RUNTIMES");
    if (root == nullptr || *root == '\0' || !fs::exists(fs::path{root} / runtime / "lib/intel-ocl-cpu" / library)) {
      GTEST_SKIP() << "run tests/support/intel-runtimes.sh DIR, and set CLMUX_INTEL_RUNTIMES to DIR";
    }
    // They need their own, newer libstdc++, and a worker would have loaded the system's before them.
    const fs::path libraries = fs::absolute(root) / runtime / "lib";
    fs::create_symlink(libraries / "libstdc++.so.6", m_overrides.path() / "libstdc++.so.6");
    driver = {{"OCL_ICD_VENDORS", libraries / "intel-ocl-cpu" / library}, {"LD_LIBRARY_PATH", m_overrides.path()}};
    serve({}, driver);
  }

  environment driver;

 private:
  temporary_directory m_overrides;
};

class intel_emulator : public on_intel_runtime {
 protected:
  void SetUp() override { serve_or_skip("fpga-emulator", "libintelocl_emu.so"); }

  /// Far more values than a channel holds pass from `source` through `relays` to `sink`, which is submitted first.
  void expect_stream_through(const kernel_bundle<>& image, int relays) {
    buffer<int> received{range{stream_length}};
    {
      const board_lease lease{q};
      q.submit([&](handler& h) {
        h.set_args(accessor{received, h, write_only, no_init});
        h.single_task(image.get_kernel("sink"));
      });
      for (int relay = relays; relay > 0; --relay) q.single_task(image.get_kernel("relay" + std::to_string(relay)));
      q.single_task(image.get_kernel("source"));
    }
    ASSERT_TRUE(q.wait_for(deadline));
    std::vector<int> expected(stream_length);
    for (std::size_t index = 0; index < stream_length; ++index) expected[index] = static_cast<int>(index) * 2 + relays;
    EXPECT_EQ(contents(received), expected);
  }

  static std::string pipeline(int relays) {
    const auto link = [](int index) { return "link" + std::to_string(index); };
    std::string text = "#pragma OPENCL EXTENSION cl_intel_channels : enable\n";
    text += "#define EACH for (int i = 0; i < " + std::to_string(stream_length) + "; ++i)\n";
    for (int index = 0; index <= relays; ++index)
      text += "channel int " + link(index) + " __attribute__((depth(4)));\n";
    text += "kernel void source() { EACH write_channel_intel(link0, i * 2); }\n";
    for (int index = 1; index <= relays; ++index) {
      text += "kernel void relay" + std::to_string(index) + "() { EACH write_channel_intel(" + link(index) +
              ", read_channel_intel(" + link(index - 1) + ") + 1); }\n";
    }
    return text + "kernel void sink(global int* out) { EACH out[i] = read_channel_intel(" + link(relays) + "); }\n";
  }

  static constexpr std::size_t stream_length = 100;
};

TEST_F(intel_emulator, f10_a_channels_reader_may_be_submitted_before_its_writer) {
  expect_stream_through(build_source(q.get_context(), pipeline(0)), 0);
}

TEST_F(intel_emulator, f10_a_chain_of_six_kernels_joined_by_channels_runs_at_once) {
  expect_stream_through(build_source(q.get_context(), pipeline(4)), 4);
}

TEST_F(intel_emulator, a_binary_from_the_vendors_compiler_loads_and_garbage_does_not) {
  process compiler = start_client({"compile"}, driver);
  compiler.write(pipeline(1));
  compiler.close_input();
  ASSERT_EQ(compiler.wait(deadline), 0) << compiler.errors();
  EXPECT_TRUE(throws(errc::build, [&] { load_binary(q.get_context(), std::string(4096, 'x')); }));
  expect_stream_through(load_binary(q.get_context(), compiler.output()), 1);
}

class intel_cpu : public on_intel_runtime {
 protected:
  void SetUp() override {
    if (spirv_module().empty()) GTEST_SKIP() << "install clang-15 and llvm-spirv-15, and build again";
    serve_or_skip("cpu", "libintelocl.so");
  }
};

TEST_F(intel_cpu, a_spirv_module_runs_and_anything_else_is_a_build_error) {
  const context owner = q.get_context();
  EXPECT_TRUE(
      throws(errc::build, [&] { build_spirv(owner, std::string{"kernel void source_text() {}"}); }, {"SPIR-V"}));
  EXPECT_TRUE(throws(errc::build, [&] { build_spirv(owner, std::string{}); }));
  const std::vector<int> values{1, 2, 3};
  buffer<int> data{values.begin(), values.end()};
  add(q, build_spirv(owner, spirv_module()).get_kernel("add"), data, 10);
  EXPECT_EQ(contents(data), (std::vector{11, 12, 13}));
}

TEST_F(intel_cpu, a_spirv_kernel_prints_on_its_own_clients_output) {
  process first = start_client({"greet 1"});
  process second = start_client({"greet 2"});
  ASSERT_EQ(first.wait(deadline), 0) << first.output();
  ASSERT_EQ(second.wait(deadline), 0) << second.output();
  EXPECT_EQ(first.output(), "greeting 1 from SPIR-V\ngreeted\n");
  EXPECT_EQ(second.output(), "greeting 2 from SPIR-V\ngreeted\n");
}

TEST_F(intel_cpu, a_spirv_kernel_takes_usm_pointers_with_offsets) {
  const kernel code = build_spirv(q.get_context(), spirv_module()).get_kernel("add");
  const std::size_t stride = q.get_device().get_info<info::device::mem_base_addr_align>() / 8 / sizeof(int);
  device_words data{q, 3 * stride};
  std::vector<int> expected(3 * stride);
  for (const std::size_t offset : {std::size_t{0}, stride, 2 * stride, stride + 3}) {
    q.parallel_for(range{2}, code, data.get() + offset, 7).wait();
    expected[offset] = expected[offset + 1] = 7;
  }
  EXPECT_EQ(data.read(), expected);
}

using plain_pocl = served;

TEST_F(plain_pocl, a_driver_without_spirv_says_so) {
  if (!simulated_board::available()) GTEST_SKIP() << "install pocl-opencl-icd";
  if (spirv_module().empty()) GTEST_SKIP() << "install clang-15 and llvm-spirv-15, and build again";
  environment only_pocl;
  for (const std::string& setting : simulated_board{}.environment()) {
    if (setting.starts_with("OCL_ICD_VENDORS=")) only_pocl["OCL_ICD_VENDORS"] = setting.substr(setting.find('=') + 1);
  }
  serve({}, only_pocl);
  for (const std::string& extension : q.get_device().get_info<info::device::extensions>()) {
    if (extension == "cl_khr_il_program") GTEST_SKIP() << "this PoCL was built with SPIR-V";
  }
  EXPECT_TRUE(throws(errc::feature_not_supported, [&] { build_spirv(q.get_context(), spirv_module()); }, {"SPIR-V"}));
}

}  // namespace
}  // namespace clmux::test
