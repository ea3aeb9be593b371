#include "tests/integration/opencl/fixture.hpp"
#include "tests/support/mentions.hpp"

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

TEST_F(opencl_program, a_kernel_with_no_arguments_builds_unless_its_warnings_are_errors) {
  const cl::Program program{context,
                            "#warning take care\nkernel void idle() {}\nkernel void add(global int* data, int amount) {"
                            "  data[get_global_id(0)] += amount; }"};
  EXPECT_EQ(error_of([&] { program.build("-Werror"); }), CL_BUILD_PROGRAM_FAILURE);
  EXPECT_NE(program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device).find("take care"), std::string::npos);

  program.build("-cl-kernel-arg-info");
  EXPECT_EQ(cl::Kernel(program, "add").getArgInfo<CL_KERNEL_ARG_NAME>(1), "amount");
  queue.enqueueNDRangeKernel(cl::Kernel{program, "idle"}, cl::NullRange, 1);
  EXPECT_EQ(result_of(program), (numbers{11, 12}));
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

TEST_F(opencl_program, one_objects_warning_options_do_not_reach_the_others_of_a_link) {
  const auto compile = [&](const char* source, const char* options) {
    const cl::Program object{context, source};
    object.compile(options);
    return object;
  };
  const cl::Program strict = compile(
      "int doubled(int amount);"
      "kernel void add(global int* data, int amount) { data[get_global_id(0)] += doubled(amount); }",
      "-Werror");
  const cl::Program lax = compile("#warning take care\nint doubled(int amount) { return 2 * amount; }", "");
  EXPECT_EQ(result_of(cl::linkProgram(strict, lax)), (numbers{21, 22}));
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

struct opencl_includes : opencl_fixture {
  /// The value of `expression` in a kernel that follows `preamble`, or the build's log.
  [[nodiscard]] std::string evaluate(const std::string& preamble, const std::string& expression,
                                     const std::string& options = {}) const {
    const cl::Program program{
        context, preamble + "\nkernel void add(global int* out, int unused) { *out = " + expression + "; }"};
    if (error_of([&] { program.build(options.c_str()); }) != CL_SUCCESS)
      return program.getBuildInfo<CL_PROGRAM_BUILD_LOG>(device);
    return std::to_string(result_of(program).at(0));
  }

  std::string header(const std::string& name, const std::string& text) const {
    create_directories((files.path() / name).parent_path());
    return files.write(name, text);
  }

  temporary_directory files;
  std::string root = files.path();
  std::string quoting =
      "#define TEXT(x) #x\n#define QUOTE(x) TEXT(x)\n#define JOIN(a, b) a##b\n#define PASTE(a, b) JOIN(a, b)\n";
};

TEST_F(opencl_includes, macros_may_make_an_absolute_path_in_any_way) {
  const std::string path = header("lib/first.h", "#include \"beside.h\"\n");
  header("lib/beside.h", "#define FOUND 42\n");
  header("bin/unused.h", "");
  const std::string folder = " -D FOLDER=" + root + "/bin/../lib";
  EXPECT_EQ(evaluate(quoting + "#include QUOTE(FOLDER/first.h)", "FOUND", folder), "42");
  EXPECT_EQ(evaluate(quoting + "#include QUOTE(FOLDER/PASTE(fi, rst).h)", "FOUND", folder), "42");
  EXPECT_EQ(evaluate("#define NAME <FOLDER/first.h>\n#include NAME", "FOUND", folder), "42");
  EXPECT_EQ(evaluate("#define NAME \"" + path + "\"\n#include \\\n NAME /* a\n */\n", "FOUND + __LINE__"), "48");
  header("names.h", "#define NAME QUOTE(FOLDER/first.h)\n");
  EXPECT_EQ(evaluate(quoting + "#include <" + root + "/names.h>\n#if __has_include(NAME)\n#include NAME\n#endif",
                     "FOUND", folder),
            "42");
  EXPECT_TRUE(mentions(evaluate(quoting + "#include QUOTE(FOLDER/absent.h)", "0", folder), {"absent.h", "not found"}));
}

TEST_F(opencl_includes, the_compiler_chooses_among_a_macros_definitions_each_time) {
  const std::string one = header("one.h", "+ 1\n");
  header("ten.h", "+ 10\n");
  const std::string again = header("again.h", "#include NAME\n");
  const std::string preamble = "#ifndef __OPENCL_VERSION__\n#define NAME \"/absent.h\"\n#else\n#define NAME \"" + one +
                               "\"\n#endif\nconstant int sum = 0\n#include \"" + again +
                               "\"\n#undef NAME\n#define NAME \"ten.h\"\n#include \"" + again + "\"\n;";
  EXPECT_EQ(evaluate(preamble, "sum"), "11");
}

TEST_F(opencl_includes, a_name_may_depend_on_a_macro_of_the_drivers) {
  header("for_120.h", "#define FOUND 120\n");
  for (const std::string& folder : {std::string{}, root + "/"}) {
    const std::string preamble = quoting + "#include QUOTE(" + folder + "PASTE(for_, __OPENCL_C_VERSION__).h)";
    EXPECT_EQ(evaluate(preamble, "FOUND", "-cl-std=CL1.2 -I" + root), "120");
  }
}

TEST_F(opencl_includes, macros_may_ask_whether_a_file_exists) {
  header("lib/here.h", "");
  const std::string macros =
      "#define HAS(x) __has_include(x)\n#define ALIAS __has_include\n#define BOTH(x, y) HAS(x) && ALIAS(y)\n";
  const auto answer = [&](const std::string& condition) {
    return evaluate(macros + "#if " + condition + "\n#define FOUND __LINE__\n#else\n#define FOUND 0\n#endif", "FOUND",
                    "-I " + root);
  };
  for (const std::string& folder : {std::string{"lib"}, root + "/lib"}) {
    EXPECT_EQ(answer("BOTH(\"" + folder + "/here.h\", <lib/here.h>)"), "9");
    EXPECT_EQ(answer("ALIAS(<" + folder + "/here.h>)"), "9");
    EXPECT_EQ(answer("HAS(\"" + folder + "/absent.h\") || HAS(\"here.h\")"), "0");
  }
  header("lib/asker.h", "#if HAS(\"here.h\") && HAS(\"" + root + "/lib/here.h\")\n#define FOUND 1\n#endif\n");
  EXPECT_EQ(evaluate(macros + "#include <lib/asker.h>\n#if HAS(\"here.h\")\n#error\n#endif", "FOUND", "-I " + root),
            "1");
  EXPECT_EQ(evaluate("#ifdef NEVER\n#define NAME \"" + root + "/lib/here.h\"\n#else\n#define NAME \"" + root +
                         "/absent.h\"\n#endif\n#if __has_include(NAME)\n#error\n#endif",
                     "1"),
            "1");
}

TEST_F(opencl_includes, dots_after_a_link_lead_to_the_parent_of_its_target) {
  header("real/inner/up.h", "#include \"../value.h\"\n");
  header("real/value.h", "+ 1\n");
  header("value.h", "+ 10\n");
  header("outer.h", "");
  std::filesystem::create_directory_symlink("real/inner", root + "/link");
  const auto sum = [&](const std::string& lines, const std::string& options = {}) {
    return evaluate("constant int sum = 0\n#include \"" + root + "/value.h\"\n" + lines + "\n;", "sum", options);
  };
  EXPECT_EQ(sum("#include <link/../value.h>", "-I " + root), "11");
  EXPECT_EQ(sum("#define NAME <link/../value.h>\n#include NAME", "-I " + root), "11");
  EXPECT_EQ(sum("#include <up.h>", "-I " + root + "/link"), "11");
  EXPECT_EQ(sum("#include <value.h>", "-I " + root + "/link/.."), "11");
  EXPECT_EQ(sum("#include <outer.h>\n#if __has_include(<link/../outer.h>)\n+ 100\n#endif", "-I " + root), "10");
}

TEST_F(opencl_includes, a_name_may_climb_past_the_root) {
  std::string name = header("high.h", "#define FOUND 9\n");
  for (int level = 0; level < 20; ++level) name.insert(0, "/..");
  EXPECT_EQ(evaluate("#include \"." + name + "\"", "FOUND"), "9");
}

TEST_F(opencl_includes, literals_and_comments_are_left_alone) {
  const std::string line = "#include <" + header("x.h", "#error it was included\n") + ">";
  const std::string size = std::to_string(line.size() + 1);
  EXPECT_EQ(evaluate("", "sizeof(\"" + line + "\")"), size);
  EXPECT_EQ(evaluate("#define TEXT \"\\\n" + line + "\"", "sizeof(TEXT)"), size);
  EXPECT_EQ(evaluate("constant char mark = '\"'; /* \"\n" + line + "\n*/ // \\\n" + line, "sizeof(\"" + line + "\")"),
            size);
  header("y.h", "#define FOUND 1\n");
  EXPECT_EQ(evaluate("#define OPEN \"/*\"\n#if 0\nit's\n#endif\n#include <" + root + "//y.h>", "FOUND"), "1");
}

TEST_F(opencl_includes, only_the_files_that_are_named_count_towards_the_limits) {
  std::string all;
  for (int number = 0; number < 4200; ++number)
    all += "#include \"" + header(std::to_string(number) + ".h", "#define FOUND " + std::to_string(number)) + "\"\n";
  const std::string huge = header("huge.h", "");
  std::filesystem::resize_file(huge, 40 << 20);
  EXPECT_EQ(evaluate("// #include \"huge.h\"\n#define NAME \"7.h\"\n#include NAME", "FOUND", "-I " + root), "7");
  EXPECT_TRUE(mentions(evaluate(all, "0"), {"more than 4096 files"}));
}

TEST_F(opencl_includes, macros_that_grow_without_end_do_not_hold_the_library) {
  std::string preamble = "#if 0\n#define M0(x) x x\n#define SELF SELF(SELF)\n#include SELF\n";
  for (int level = 1; level < 40; ++level) {
    const std::string inner = " M" + std::to_string(level - 1) + "(";
    preamble.append("#define M" + std::to_string(level) + "(x)").append(inner).append(inner).append("x))\n");
  }
  std::string nested;
  for (int level = 0; level < 50'000; ++level) nested += "M0(";
  EXPECT_EQ(evaluate(preamble + "#include M39(a)\n#include " + nested + std::string(50'000, ')') + "\n#endif", "1"),
            "1");
}

TEST_F(opencl_program, a_sampler_may_be_declared_through_a_typedef) {
  const std::string source = R"(
    typedef sampler_t lookup;
    typedef struct { int x; } place;
    kernel void read(global int* out, read_only image2d_t image, lookup how, place at) {
      *out = read_imagei(image, how, (int2)(at.x, 0)).x;
    })";
  numbers pixels{41, 0, 0, 0, 42, 0, 0, 0};
  const cl::Image2D image{context,      CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, {CL_RGBA, CL_SIGNED_INT32}, 2, 1, 0,
                          pixels.data()};
  const cl::Program whole{context, source, true};
  const cl::Program object{context, source};
  object.compile();
  const cl::Program from_binary = reloaded(whole);
  from_binary.build();
  for (const cl::Program& program : {whole, cl::linkProgram({object}), from_binary}) {
    for (const auto& [addressing, expected] : {std::pair{CL_ADDRESS_CLAMP_TO_EDGE, 42}, {CL_ADDRESS_CLAMP, 0}}) {
      const cl::Buffer out = holding({-1});
      const cl::Sampler sampler{context, CL_FALSE, static_cast<cl_addressing_mode>(addressing), CL_FILTER_NEAREST};
      cl::KernelFunctor<cl::Buffer, cl::Image2D, cl::Sampler, cl_int>{program, "read"}({queue, 1}, out, image, sampler,
                                                                                       5);
      EXPECT_EQ(contents(out), numbers{expected});
    }
  }
  EXPECT_EQ(error_of([&] { cl::Kernel(whole, "read").setArg(2, cl_ulong{0x1234}); }), CL_INVALID_SAMPLER);
}

TEST_F(opencl_program, a_binary_in_the_first_format_loads_and_a_damaged_one_is_refused) {
  const std::string text = std::string{"clmux program 1\n7341e9ab\x1a\x53"} + add_source;
  const binary saved{text.begin(), text.end()};
  const cl::Program program = loaded(saved);
  program.build();
  EXPECT_EQ(result_of(program), (numbers{11, 12}));
  EXPECT_NE(program.getInfo<CL_PROGRAM_BINARIES>().at(0), saved)
      << "a cache that is written again must be the driver's";

  binary changed = saved;
  changed[changed.size() / 2] ^= 1U;
  for (const binary& damaged :
       {changed, binary{saved.begin(), saved.end() - 1}, binary{saved.begin(), saved.begin() + 15}, binary(100, 'x')})
    EXPECT_EQ(error_of([&] { static_cast<void>(loaded(damaged)); }), CL_INVALID_BINARY);
}

}  // namespace
}  // namespace clmux::test
