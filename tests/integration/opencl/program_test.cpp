#include "tests/integration/opencl/fixture.hpp"

namespace clmux::test {
namespace {

using binary = std::vector<unsigned char>;

struct opencl_program : opencl_fixture {
  [[nodiscard]] cl::Program loaded(const binary& saved) const { return {context, {device}, {saved}}; }
  [[nodiscard]] cl::Program reloaded(const cl::Program& program) const {
    return loaded(program.getInfo<CL_PROGRAM_BINARIES>().at(0));
  }
  [[nodiscard]] cl_program_binary_type type_of(const cl::Program& program) const {
    return program.getBuildInfo<CL_PROGRAM_BINARY_TYPE>(device);
  }
};

TEST_F(opencl_program, a_failed_build_has_a_log_and_can_be_tried_again) {
  const cl::Program program{context,
                            "kernel void add(global int* data, int amount) { data[get_global_id(0)] += AMOUNT; }"};
  EXPECT_EQ(error_of([&] { program.build(); }), CL_BUILD_PROGRAM_FAILURE);
  EXPECT_EQ(program.getBuildInfo<CL_PROGRAM_BUILD_STATUS>(device), CL_BUILD_ERROR);
  EXPECT_NE(program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device).find("AMOUNT"), std::string::npos);
  EXPECT_EQ(error_of([&] { cl::Kernel(program, "add"); }), CL_INVALID_PROGRAM_EXECUTABLE);

  bool told = false;
  program.build(
      "-DAMOUNT=amount*2", [](cl_program, void* flag) { *static_cast<bool*>(flag) = true; }, &told);
  EXPECT_TRUE(told);
  EXPECT_EQ(program.getBuildInfo<CL_PROGRAM_BUILD_OPTIONS>(device), "-DAMOUNT=amount*2");
  EXPECT_EQ(result_of(program), (numbers{21, 22}));
  const cl::Kernel kernel{program, "add"};
  EXPECT_EQ(error_of([&] { kernel.getArgInfo<CL_KERNEL_ARG_NAME>(1); }), CL_KERNEL_ARG_INFO_NOT_AVAILABLE);
  EXPECT_EQ(error_of([&] { program.build("-DAMOUNT=1"); }), CL_INVALID_OPERATION);
}

TEST_F(opencl_program, a_kernel_describes_its_arguments_and_a_good_build_keeps_its_warnings) {
  const cl::Program program{context, "kernel void take(constant float4* restrict table) {}"};
  program.build("-cl-kernel-arg-info");
  const cl::Kernel kernel{program, "take"};
  EXPECT_EQ(kernel.getArgInfo<CL_KERNEL_ARG_NAME>(0), "table");
  EXPECT_EQ(kernel.getArgInfo<CL_KERNEL_ARG_TYPE_NAME>(0), "float4*");
  EXPECT_EQ(kernel.getArgInfo<CL_KERNEL_ARG_ADDRESS_QUALIFIER>(0), cl_uint{CL_KERNEL_ARG_ADDRESS_CONSTANT});
  EXPECT_NE(kernel.getArgInfo<CL_KERNEL_ARG_TYPE_QUALIFIER>(0) & CL_KERNEL_ARG_TYPE_RESTRICT, 0U);

  // A driver says nothing of what it finds in its disk cache.
  const cl::Program fresh{
      context, "#warning take care\nkernel void take" + std::to_string(device.getHostTimer()) + "(int unused) {}",
      true};
  EXPECT_NE(fresh.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device).find("take care"), std::string::npos);
}

TEST_F(opencl_program, objects_and_libraries_link_with_embedded_headers_also_from_their_binaries) {
  const temporary_directory headers;
  static_cast<void>(headers.write("factor.h", "#define FACTOR 3\n"));
  const cl::Program header{context, "#include <factor.h>\nint scaled(int amount);"};
  const auto compile = [&](const std::string& source) {
    cl::Program object{context, "#include \"own/scaled.h\"\n" + source};
    const char* name = "own/scaled.h";
    const std::string options = "-I " + headers.path().string();
    EXPECT_EQ(clCompileProgram(object(), 0, nullptr, options.c_str(), 1, &header(), &name, nullptr, nullptr),
              CL_SUCCESS)
        << object.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device);
    return object;
  };
  const cl::Program user =
      compile("kernel void add(global int* data, int amount) { data[get_global_id(0)] += scaled(amount); }");
  const cl::Program library =
      cl::linkProgram({compile("int scaled(int amount) { return FACTOR * amount; }")}, "-create-library");
  EXPECT_EQ(type_of(reloaded(user)), cl_program_binary_type{CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT});
  EXPECT_EQ(type_of(reloaded(library)), cl_program_binary_type{CL_PROGRAM_BINARY_TYPE_LIBRARY});
  const cl::Program whole = cl::linkProgram(reloaded(user), reloaded(library));
  EXPECT_EQ(result_of(whole), (numbers{31, 32}));
  EXPECT_EQ(error_of([&] { cl::Kernel(whole, "add").setArg(0, cl_ulong{0x1234}); }), CL_INVALID_MEM_OBJECT);
  const cl::Program again = reloaded(whole);
  again.build();
  EXPECT_EQ(result_of(again), (numbers{31, 32}));

  cl_int status = CL_SUCCESS;
  const cl::Program unresolved{clLinkProgram(context(), 0, nullptr, nullptr, 1, &user(), nullptr, nullptr, &status)};
  EXPECT_EQ(status, CL_LINK_PROGRAM_FAILURE);
  EXPECT_EQ(unresolved.getBuildInfo<CL_PROGRAM_BUILD_STATUS>(device), CL_BUILD_ERROR);
  EXPECT_EQ(error_of([&] { cl::linkProgram(whole, library); }), CL_INVALID_OPERATION);
}

TEST_F(opencl_program, a_header_is_found_however_it_is_named_and_in_the_working_directory_first) {
  const temporary_directory here;
  const temporary_directory given;
  for (const char* name : {"asked.h", "both.h"}) static_cast<void>(given.write(name, "#define BOTH 0\n"));
  static_cast<void>(given.write("continued.h", "#define CONTINUED 100\n"));
  static_cast<void>(here.write("both.h", "#define BOTH 1000\n"));
  const cl::Program program{context,
                            "#include \"both.h\"\n# /* a */ include /* b */ \\\r\n \"continued.h\"\n"
                            "#if __has_include(<asked.h>)\nkernel void add(global int* data, int amount) { "
                            "data[get_global_id(0)] += BOTH + CONTINUED; }\n#endif\n"};
  const std::filesystem::path before = std::filesystem::current_path();
  std::filesystem::current_path(here.path());
  EXPECT_EQ(error_of([&] { program.build(("-I " + given.path().string()).c_str()); }), CL_SUCCESS);
  std::filesystem::current_path(before);
  EXPECT_EQ(result_of(program), (numbers{1101, 1102}));
}

TEST_F(opencl_program, a_binary_in_the_first_format_loads_and_a_damaged_one_is_refused) {
  const std::string text = std::string{"clmux program 1\n7341e9ab\x1a\x53"} + add_source;
  const binary saved{text.begin(), text.end()};
  const cl::Program program = loaded(saved);
  program.build();
  EXPECT_EQ(result_of(program), (numbers{11, 12}));

  binary changed = saved;
  changed[changed.size() / 2] ^= 1U;
  for (const binary& damaged :
       {changed, binary{saved.begin(), saved.end() - 1}, binary{saved.begin(), saved.begin() + 15}, binary(100, 'x')})
    EXPECT_EQ(error_of([&] { static_cast<void>(loaded(damaged)); }), CL_INVALID_BINARY);
}

}  // namespace
}  // namespace clmux::test
