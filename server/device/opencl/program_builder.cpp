#include "server/device/opencl/program_builder.hpp"

#include <atomic>

#include "common/base/text.hpp"
#include "common/protocol/build_options.hpp"
#include "common/protocol/spirv.hpp"
#include "server/device/opencl/include_tree.hpp"
#include "server/device/opencl/machine_code.hpp"
#include "server/device/opencl/native.hpp"
#include "server/device/opencl/signatures.hpp"
#include "server/device/opencl/source_probes.hpp"

namespace clmux::server {
namespace {

using common::error_code;
using common::fail;
using common::result;
using internal::Compilation;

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
  auto failure =
      fail(error_code::build, "'{}' does not accept this program: {}. Is it whole, and made for this device?",
           common::printable(device.info.name()), common::driver_status_text(status));
  failure.value().driver_status = status;
  return failure;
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

result<cl::Program> link(const open_device& device, const std::vector<cl::Program>& objects, std::string options) {
  std::vector<cl_program> handles;
  handles.reserve(objects.size());
  for (const cl::Program& object : objects) handles.push_back(object());
  // PoCL describes a kernel's arguments only if the link asks too.
  if (is_pocl(device.info)) options += " -cl-kernel-arg-info";
  cl_device_id target = device.device();
  cl_int status = CL_SUCCESS;
  cl::Program linked{clLinkProgram(device.context(), 1, &target, options.c_str(), static_cast<cl_uint>(handles.size()),
                                   handles.data(), nullptr, nullptr, &status)};
  if (status != CL_SUCCESS) return fail_build(device, linked, status);
  return linked;
}

bool is_partial(cl_program_binary_type type) {
  return type == CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT || type == CL_PROGRAM_BINARY_TYPE_LIBRARY;
}

/// What the compiler has made.
struct compiled {
  cl::Program program;
  cl_program_binary_type type = CL_PROGRAM_BINARY_TYPE_EXECUTABLE;
};

result<compiled> load_binary(const open_device& device, std::string_view code, const std::string& options,
                             std::optional<goal> wanted) {
  cl_device_id target = device.device();
  const auto* bytes = reinterpret_cast<const unsigned char*>(code.data());
  const std::size_t size = code.size();
  cl_int status = CL_SUCCESS;
  cl_program loaded = clCreateProgramWithBinary(device.context(), 1, &target, &size, &bytes, nullptr, &status);
  const auto program = created(device, loaded, status);
  if (!program) return common::pass_on(program);
  const cl_program_binary_type type = common::number_of(device.info, CL_DEVICE_LINKER_AVAILABLE) != CL_FALSE
                                          ? program->getBuildInfo<CL_PROGRAM_BINARY_TYPE>(device.device)
                                          : CL_PROGRAM_BINARY_TYPE_EXECUTABLE;
  if (is_partial(type) && wanted != goal::executable) return compiled{*program, type};
  // PoCL crashes if it is asked to link any other kind.
  if (wanted == goal::object) return fail(error_code::build, "the binary is neither a compiled object nor a library");
  // PoCL would build an object into an executable with no kernels, and NVIDIA's driver refuses to build one.
  return (is_partial(type) ? link(device, {*program}, {}) : finish(device, *program, options, goal::executable))
      .map([](const cl::Program& executable) { return compiled{executable}; });
}

/// Empty if the driver gives none. PoCL first compiles every kernel to the end, which it otherwise leaves to a launch.
std::string binary_of(const cl::Program& program) {
  std::vector<std::vector<unsigned char>> binaries;
  if (program.getInfo(CL_PROGRAM_BINARIES, &binaries) != CL_SUCCESS || binaries.size() != 1) return {};
  return {binaries[0].begin(), binaries[0].end()};
}

/// NVIDIA's compiler describes the arguments of a kernel that has none by empty lists, which its assembler refuses.
/// Returns the failed build's assembly without those descriptions, or nothing if it has none.
std::string mended_assembly(const cl::Program& failed) {
  std::string assembly = binary_of(failed);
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
  return created(device, loaded, status).and_then([&](const cl::Program& program) -> result<cl::Program> {
    auto built = finish(device, program, options, wanted);
    const bool may_mend = !built && wanted == goal::executable && is_nvidia(device.info);
    const std::string mended = may_mend ? mended_assembly(program) : std::string{};
    if (mended.empty()) return built;
    return load_binary(device, mended, options, wanted).map([](const compiled& made) { return made.program; });
  });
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

/// Builds one request, and learns what the worker must know of the result.
class request_builder {
 public:
  /// If `known` is not null, nothing is learnt again.
  request_builder(const open_device& device, const Compilation* known)
      : m_device{device}, m_is_known{known != nullptr}, m_description{m_is_known ? *known : Compilation{}} {}

  result<compiled_program> build(const v1::BuildRequest& request, std::string_view code) {
    const auto made = m_is_known ? load(request, code) : compile(request, code, request.partial());
    if (!made) return common::pass_on(made);
    if (!m_is_known) {
      if (auto described = describe(*made, request, code); !described) return common::pass_on(described);
    }
    if (is_partial(made->type)) return compiled_program{nullptr, std::move(m_description)};

    auto native = std::make_shared<opencl_program>();
    native->program = made->program;
    for (int index = 0; index < m_description.symbols_size(); ++index) {
      cl_int status = CL_SUCCESS;
      const cl::Kernel& kernel =
          native->kernels.emplace_back(made->program, m_description.symbols(index).c_str(), &status);
      if (status == CL_SUCCESS &&
          std::cmp_not_equal(kernel.getInfo<CL_KERNEL_NUM_ARGS>(), m_description.kernels(index).parameters_size()))
        status = CL_INVALID_KERNEL_DEFINITION;
      if (status != CL_SUCCESS) return fail_driver("create the program's kernels", status, error_code::build);
    }
    return compiled_program{std::move(native), std::move(m_description)};
  }

 private:
  result<compiled> load(const v1::BuildRequest& request, std::string_view code) {
    const bool is_binary = request.format() == v1::BuildRequest::FORMAT_BINARY;
    const std::string_view binary = is_binary && m_description.binary().empty() ? code : m_description.binary();
    if (is_pocl(m_device.info) && m_description.has_variables() && !binary.empty()) {
      static std::atomic<std::uint32_t> copies;
      return load_binary(m_device, with_own_folder(binary, ++copies), {}, goal::executable);
    }
    // These find the request in their own caches. Their binaries are slower to make, or to load. But a warning option
    // would last in the worker.
    const bool has_cache =
        is_pocl(m_device.info) || (is_nvidia(m_device.info) && common::warning_options_in(request.options()).empty());
    if (binary.empty() || (has_cache && !is_binary)) return compile(request, code, false);
    return load_binary(m_device, binary, common::without_warning_options(m_description.options()), goal::executable);
  }

  result<compiled> compile(const v1::BuildRequest& request, std::string_view code, bool partial) {
    const goal wanted = partial ? goal::object : goal::executable;
    if (partial && common::number_of(m_device.info, CL_DEVICE_LINKER_AVAILABLE) == CL_FALSE)
      return fail(error_code::feature_not_supported, "'{}' has no linker", common::printable(m_device.info.name()));
    cl_program_binary_type type = partial ? CL_PROGRAM_BINARY_TYPE_COMPILED_OBJECT : CL_PROGRAM_BINARY_TYPE_EXECUTABLE;
    const auto typed = [&](const cl::Program& program) { return compiled{program, type}; };
    switch (request.format()) {
      case v1::BuildRequest::FORMAT_SOURCE: return from_source(request, code, wanted).map(typed);
      case v1::BuildRequest::FORMAT_SPIRV:
        note_printing(common::is_spirv(code) && common::spirv_calls_printf(code));
        return compile_spirv(m_device, request, code, wanted).map(typed);
      case v1::BuildRequest::FORMAT_LINKED:
        if (partial) type = CL_PROGRAM_BINARY_TYPE_LIBRARY;
        return from_inputs(request).map(typed);
      default:
        note_printing(may_call_printf(code));
        return load_binary(m_device, code, {}, request.keeps_type() && !partial ? std::nullopt : std::optional{wanted});
    }
  }

  result<cl::Program> from_source(const v1::BuildRequest& request, std::string_view code, goal wanted) {
    if (!m_device.info.has_compiler()) {
      return fail(error_code::feature_not_supported,
                  "'{}' has no compiler: build with its vendor's tools, and use load_binary",
                  common::printable(m_device.info.name()));
    }
    include_tree includes{request};
    const auto search_options = includes.unpack();
    if (!search_options) return common::pass_on(search_options);
    const std::string options = "-cl-kernel-arg-info" + *search_options + " " + request.options();
    const source_compiler compiler = [&](const std::string& text) {
      return compile_source(m_device, text, options, wanted);
    };
    const std::string source{code};
    auto program = compiler(source);
    if (!program) includes.restore_paths(program.error().message);
    if (!program || m_is_known) return program;

    *m_description.mutable_log() = log_of(m_device, *program);
    includes.restore_paths(*m_description.mutable_log());
    // Printing kernels take turns, so a mere mention must not count.
    note_printing(spells(request, code, "printf") && calls_printf(source, compiler));
    if (wanted == goal::object) return program;
    return read_kernels(*program).map([&] {
      measure_own_types(m_device, m_description, source, compiler);
      return *program;
    });
  }

  result<cl::Program> from_inputs(const v1::BuildRequest& request) {
    if (request.inputs().empty()) return fail(error_code::invalid, "a link has no inputs");
    std::vector<cl::Program> objects;
    for (v1::BuildRequest input : request.inputs()) {
      if (input.format() == v1::BuildRequest::FORMAT_LINKED || !v1::BuildRequest::Format_IsValid(input.format()))
        return fail(error_code::invalid, "a link takes only source, SPIR-V and binaries");
      // It has been compiled with them already, and here they would reach the next input.
      input.set_options(common::without_warning_options(input.options()));
      const auto object = compile(input, input.code(), true);
      if (!object) return common::pass_on(object);
      objects.push_back(object->program);
    }
    return link(m_device, objects, request.options());
  }

  void note_printing(bool prints) { m_description.set_prints(m_description.prints() || prints); }

  result<> read_kernels(cl::Program program) {
    std::vector<cl::Kernel> kernels;
    cl_uint count = 0;
    cl_int status = clCreateKernelsInProgram(program(), 0, nullptr, &count);
    if (status == CL_SUCCESS && count != 0) status = program.createKernels(&kernels);
    if (status != CL_SUCCESS) return fail_driver("create the program's kernels", status, error_code::build);
    for (const cl::Kernel& kernel : kernels) {
      const v1::KernelSignature& signature = *m_description.add_kernels() = read_signature(m_device, kernel);
      m_description.add_symbols(signature.name());
    }
    return {};
  }

  result<> describe(const compiled& made, const v1::BuildRequest& request, std::string_view code) {
    const bool is_source = request.format() == v1::BuildRequest::FORMAT_SOURCE;
    m_description.set_binary_type(made.type);
    if (!is_source) m_description.set_log(log_of(m_device, made.program));
    if (request.format() != v1::BuildRequest::FORMAT_LINKED) m_description.set_options(request.options());
    const bool is_board = m_device.info.type() == v1::DEVICE_TYPE_ACCELERATOR;
    if (request.for_binary() || !(is_board || is_pocl(m_device.info)))
      m_description.set_binary(binary_of(made.program));
    if (request.for_binary() && m_description.binary().empty())
      return fail(error_code::runtime, "the driver gives no binary of this program");
    if (is_partial(made.type)) return {};

    if (auto read = is_source ? result<>{} : read_kernels(made.program); !read) return read;
    for (v1::KernelSignature& kernel : *m_description.mutable_kernels()) {
      kernel.set_prints(m_description.prints());
      if (is_pocl(m_device.info)) restore_name(kernel, request, code);
      // Compiled code need not have kept its qualifiers.
      for (v1::Parameter& parameter : *kernel.mutable_parameters())
        parameter.set_writable(parameter.writable() && is_source);
    }
    m_description.set_has_variables(!is_board && has_variables(made.program, request));
    return {};
  }

  /// PoCL puts a prefix before a name such as `mix` or `step`. A program's own names may start the same way.
  void restore_name(v1::KernelSignature& kernel, const v1::BuildRequest& request, std::string_view code) const {
    constexpr std::string_view prefix = "_cl_";
    if (!kernel.name().starts_with(prefix) || spells(request, code, kernel.name())) return;
    const std::string plain = kernel.name().substr(prefix.size());
    if (is_renamed(plain, [&](const std::string& text) { return compile_source(m_device, text, {}, goal::object); }))
      kernel.set_name(plain);
  }

  /// A driver counts constant tables among the variables, or else has no count though it takes variables.
  bool has_variables(const cl::Program& program, const v1::BuildRequest& request) {
    const bool counts = common::number_of(m_device.info, CL_DEVICE_MAX_GLOBAL_VARIABLE_SIZE) != 0;
    if (counts && program.getBuildInfo<CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE>(m_device.device) == 0) return false;
    // A PoCL that counts keeps them outside its machine code.
    if (counts && is_pocl(m_device.info)) return true;
    if (!allows_variables(request)) return false;
    if (m_description.binary().empty()) m_description.set_binary(binary_of(program));
    return has_writable_data(m_description.binary()).value_or(counts);
  }

  /// OpenCL C 1.x, which is every driver's default, does not. Nor does PoCL's 3.0 where PoCL has no count of them.
  [[nodiscard]] bool allows_variables(const v1::BuildRequest& request) const {
    const auto asks_for = [&](const char* version) { return request.options().find(version) != std::string::npos; };
    if (request.format() == v1::BuildRequest::FORMAT_SOURCE)
      return asks_for("=CL2.") || asks_for("=CLC++") || (asks_for("=CL3.") && !is_pocl(m_device.info));
    return request.format() != v1::BuildRequest::FORMAT_LINKED ||
           std::ranges::any_of(request.inputs(), [&](const auto& input) { return allows_variables(input); });
  }

  const open_device& m_device;
  bool m_is_known;
  Compilation m_description;
};

}  // namespace

compiler_traits compiler_traits_of(const v1::Device& device) {
  using namespace std::chrono_literals;
  // A board admits one process.
  if (!device.has_compiler() || device.type() == v1::DEVICE_TYPE_ACCELERATOR) return {};
  // On a GPU each compiler's context takes much of the device's memory.
  if (device.type() != v1::DEVICE_TYPE_CPU)
    return {.compilers = 4,
            .kept = 4,
            .idle_time = 5s,
            .needs_disk = is_pocl(device),
            .keeps_warning_options = is_nvidia(device)};
  return {.compilers = 16, .kept = 1, .idle_time = 5min, .needs_disk = is_pocl(device)};
}

result<compiled_program> build_program(const open_device& device, const v1::BuildRequest& request,
                                       std::string_view code, const Compilation* earlier) {
  return request_builder{device, earlier}.build(request, code);
}

}  // namespace clmux::server
