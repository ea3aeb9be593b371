#include "server/device/opencl/program_builder.hpp"

#include <atomic>

#include "common/base/text.hpp"
#include "common/protocol/spirv.hpp"
#include "server/device/opencl/include_tree.hpp"
#include "server/device/opencl/native.hpp"
#include "server/device/opencl/signatures.hpp"

namespace clmux::server {
namespace {

using common::error_code;
using common::fail;
using common::result;

/// How far the compiler takes some code.
enum class goal : bool { object, executable };

std::string log_of(const open_device& device, const cl::Program& program) {
  std::string log;
  if (program() != nullptr) program.getBuildInfo(device.device, CL_PROGRAM_BUILD_LOG, &log);
  return log;
}

tl::unexpected<common::error> fail_build(const open_device& device, const cl::Program& program, cl_int status) {
  auto failure = fail(error_code::build, "the program does not build: {}\n{}", common::driver_status_text(status),
                      log_of(device, program));
  failure.value().driver_status = status;
  return failure;
}

result<cl::Program> created(const open_device& device, cl_program program, cl_int status) {
  if (status == CL_SUCCESS) return cl::Program{program};
  return fail(error_code::build, "'{}' does not accept this program: {}. Is it whole, and made for this device?",
              common::printable(device.info.name()), common::driver_status_text(status));
}

result<cl::Program> finish(const open_device& device, const cl::Program& program, const std::string& options,
                           goal wanted) {
  cl_device_id target = device.device();
  const cl_int status =
      wanted == goal::executable
          ? clBuildProgram(program(), 1, &target, options.c_str(), nullptr, nullptr)
          : clCompileProgram(program(), 1, &target, options.c_str(), 0, nullptr, nullptr, nullptr, nullptr);
  if (status != CL_SUCCESS) return fail_build(device, program, status);
  return program;
}

result<cl::Program> load_binary(const open_device& device, std::string_view code, const std::string& options,
                                goal wanted) {
  cl_device_id target = device.device();
  const auto* bytes = reinterpret_cast<const unsigned char*>(code.data());
  const std::size_t size = code.size();
  cl_int status = CL_SUCCESS;
  cl_program loaded = clCreateProgramWithBinary(device.context(), 1, &target, &size, &bytes, nullptr, &status);
  return created(device, loaded, status).and_then([&](const cl::Program& program) -> result<cl::Program> {
    if (wanted == goal::executable) return finish(device, program, options, wanted);
    // PoCL crashes if it is asked to link any other kind.
    const cl_program_binary_type type = program.getBuildInfo<CL_PROGRAM_BINARY_TYPE>(device.device);
    if (type == CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT || type == CL_PROGRAM_BINARY_TYPE_LIBRARY) return program;
    return fail(error_code::build, "the binary is neither a compiled object nor a library");
  });
}

/// NVIDIA's compiler describes the arguments of a kernel that has none by empty lists, which its assembler refuses.
/// Returns the failed build's assembly without those descriptions, or nothing if it has none.
std::string mended_assembly(const cl::Program& failed) {
  std::vector<std::vector<unsigned char>> binaries;
  if (failed.getInfo(CL_PROGRAM_BINARIES, &binaries) != CL_SUCCESS || binaries.size() != 1) return {};
  std::string assembly{binaries[0].begin(), binaries[0].end()};
  const std::size_t size = assembly.size();
  // Five empty lists come before the block that refers to them.
  constexpr std::string_view first_list = "{\n\t\"cl_kernel_arg_addr_space\"\n}";
  for (std::size_t at = assembly.find(first_list); at != std::string::npos; at = assembly.find(first_list)) {
    const std::size_t start = assembly.rfind(".metadata ", at);
    const std::size_t end = assembly.find('}', assembly.find("\"cl_kernel_arg_info\"", at));
    if (start == std::string::npos || end == std::string::npos) return {};
    assembly.erase(start, end + 1 - start);
  }
  return assembly.size() != size ? assembly : std::string{};
}

result<cl::Program> compile_source(const open_device& device, const std::string& source, const std::string& options,
                                   goal wanted) {
  const char* text = source.c_str();
  cl_int status = CL_SUCCESS;
  cl_program loaded = clCreateProgramWithSource(device.context(), 1, &text, nullptr, &status);
  return created(device, loaded, status).and_then([&](const cl::Program& program) {
    auto built = finish(device, program, options, wanted);
    const bool may_mend = !built && wanted == goal::executable && is_nvidia(device.info);
    const std::string mended = may_mend ? mended_assembly(program) : std::string{};
    return mended.empty() ? built : load_binary(device, mended, options, wanted);
  });
}

bool has_variables(const open_device& device, const cl::Program& program) {
  return common::number_of(device.info, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE) != 0 &&
         program.getBuildInfo<CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE>(device.device) != 0;
}

/// What the compiler has made. Only an executable has kernels.
struct compiled {
  built_program built;
  bool prints = false;
};

result<compiled> describe(const open_device& device, const cl::Program& program, goal reached) {
  auto native = std::make_shared<native_program>();
  native->program = program;
  static std::atomic<std::uint64_t> serial;
  built_program built{.native = native, .serial = ++serial, .log = log_of(device, program)};
  if (reached == goal::object) return compiled{std::move(built)};

  cl_uint count = 0;
  cl_int status = clCreateKernelsInProgram(program(), 0, nullptr, &count);
  if (status == CL_SUCCESS && count != 0) status = native->program.createKernels(&native->kernels);
  if (status != CL_SUCCESS) return fail_driver("create the program's kernels", status, error_code::build);
  for (const cl::Kernel& kernel : native->kernels) built.kernels.push_back(read_signature(device, kernel));
  built.has_state = has_variables(device, program);
  return compiled{std::move(built)};
}

bool mentions_printf(std::string_view text) { return text.find("printf") != std::string_view::npos; }

result<compiled> from_source(const open_device& device, const v1::BuildRequest& request, std::string_view code,
                             goal wanted) {
  if (!device.info.has_compiler()) {
    return fail(error_code::feature_not_supported,
                "'{}' has no compiler: build with its vendor's tools, and use load_binary",
                common::printable(device.info.name()));
  }
  include_tree includes{request};
  const auto search_options = includes.unpack();
  if (!search_options) return common::pass_on(search_options);
  const std::string options = "-cl-kernel-arg-info" + *search_options + " " + request.options();
  const std::string source{code};

  const auto compile = [&](const std::string& text) { return compile_source(device, text, options, wanted); };
  auto made = compile(source).and_then([&](const cl::Program& program) { return describe(device, program, wanted); });
  includes.restore_paths(made ? made->built.log : made.error().message);
  if (!made) return made;
  measure_own_types(device, made->built.kernels, [&](const std::string& suffix) { return compile(source + suffix); });

  // Printing kernels take turns, so the word in a comment or a disabled block must not count: ask the compiler.
  const bool mentioned = mentions_printf(source) || mentions_printf(options) ||
                         std::ranges::any_of(request.files(), mentions_printf, &v1::BuildRequest::File::text);
  const std::string trap = "#undef printf\n#define printf(...) clmux_is_only_checking_for_printf\n";
  made->prints = mentioned && !compile(trap + source);
  return made;
}

result<cl::Program> compile_spirv(const open_device& device, const v1::BuildRequest& request, std::string_view code,
                                  goal wanted) {
  if (!device.info.accepts_spirv()) {
    return fail(error_code::feature_not_supported, "'{}' does not take SPIR-V: use build_source or load_binary",
                common::printable(device.info.name()));
  }
  if (!common::is_spirv(code)) {
    return fail(error_code::build, "this is not a SPIR-V module: pass the whole contents of a .spv file");
  }
  const auto create =
      has_extension(device.info, "cl_khr_il_program")
          ? extension_function<decltype(&clCreateProgramWithIL)>(device.platform, "clCreateProgramWithILKHR")
          : nullptr;
  cl_int status = CL_SUCCESS;
  cl_program loaded =
      (create != nullptr ? create : clCreateProgramWithIL)(device.context(), code.data(), code.size(), &status);
  return created(device, loaded, status).and_then([&](const cl::Program& program) -> result<cl::Program> {
    for (const v1::BuildRequest::Constant& constant : request.constants()) {
      // Only drivers from OpenCL 2.2 on fill that entry point.
      status = device.info.version() < "OpenCL 2.2"
                   ? CL_INVALID_OPERATION
                   : clSetProgramSpecializationConstant(program(), constant.id(), constant.value().size(),
                                                        constant.value().data());
      if (status != CL_SUCCESS) return fail_driver("set a specialization constant", status, error_code::build);
    }
    return finish(device, program, request.options(), wanted);
  });
}

result<compiled> from_code(const open_device& device, const v1::BuildRequest& request, std::string_view code,
                           goal wanted) {
  if (wanted == goal::object && common::number_of(device.info, CL_DEVICE_LINKER_AVAILABLE) == CL_FALSE)
    return fail(error_code::feature_not_supported, "'{}' has no linker", common::printable(device.info.name()));
  if (request.format() == v1::BuildRequest::FORMAT_SOURCE) return from_source(device, request, code, wanted);
  const bool spirv = request.format() == v1::BuildRequest::FORMAT_SPIRV;
  if (!spirv && request.format() != v1::BuildRequest::FORMAT_BINARY)
    return fail(error_code::invalid, "a link takes only source, SPIR-V and binaries");
  auto made = (spirv ? compile_spirv(device, request, code, wanted) : load_binary(device, code, {}, wanted))
                  .and_then([&](const cl::Program& program) { return describe(device, program, wanted); });
  if (made) made->prints = spirv ? common::spirv_calls_printf(code) : mentions_printf(code);
  return made;
}

result<compiled> from_inputs(const open_device& device, const v1::BuildRequest& request, goal wanted) {
  if (request.inputs().empty()) return fail(error_code::invalid, "a link has no inputs");
  std::vector<compiled> objects;
  std::vector<cl_program> handles;
  for (const v1::BuildRequest& input : request.inputs()) {
    auto object = from_code(device, input, input.code(), goal::object);
    if (!object) return object;
    handles.push_back(objects.emplace_back(std::move(*object)).built.native->program());
  }
  cl_device_id target = device.device();
  cl_int status = CL_SUCCESS;
  // PoCL describes a kernel's arguments only if the link asks too.
  const std::string options = request.options() + (is_pocl(device.info) ? " -cl-kernel-arg-info" : "");
  const cl::Program linked{clLinkProgram(device.context(), 1, &target, options.c_str(),
                                         static_cast<cl_uint>(handles.size()), handles.data(), nullptr, nullptr,
                                         &status)};
  if (status != CL_SUCCESS) return fail_build(device, linked, status);
  auto made = describe(device, linked, wanted);
  if (made) made->prints = std::ranges::any_of(objects, &compiled::prints);
  return made;
}

}  // namespace

result<built_program> build_program(const open_device& device, const v1::BuildRequest& request, std::string_view code) {
  const goal wanted = request.partial() ? goal::object : goal::executable;
  auto made = request.format() == v1::BuildRequest::FORMAT_LINKED ? from_inputs(device, request, wanted)
                                                                  : from_code(device, request, code, wanted);
  if (!made) return common::pass_on(made);
  for (v1::KernelSignature& kernel : made->built.kernels) {
    kernel.set_prints(made->prints);
    if (request.format() == v1::BuildRequest::FORMAT_SOURCE) continue;
    // Compiled code need not have kept its qualifiers.
    for (v1::Parameter& parameter : *kernel.mutable_parameters()) parameter.clear_writable();
  }
  return std::move(made->built);
}

}  // namespace clmux::server
