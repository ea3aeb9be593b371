#include "server/device/program_builder.hpp"

#include <atomic>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>

#include <boost/algorithm/string/replace.hpp>
#include <boost/container_hash/hash.hpp>

#include "common/text.hpp"
#include "server/device/native.hpp"
#include "server/device/signatures.hpp"

namespace clmux::server {
namespace {

namespace fs = std::filesystem;
using common::error_code;
using common::fail;
using common::result;

constexpr std::size_t spirv_header_size = 20;

/// A copy of the files that a client sent, for as long as one build takes.
class include_tree {
 public:
  /// Named by its contents: drivers' disk caches go by source and options, and NVIDIA's ignores what is included.
  explicit include_tree(const v1::BuildRequest& request) : m_request{&request} {
    if (request.files().empty()) return;
    std::size_t digest = 0;
    for (const auto& file : request.files()) {
      boost::hash_combine(digest, std::hash<std::string>{}(file.path()));
      boost::hash_combine(digest, std::hash<std::string>{}(file.text()));
    }
    for (const auto& directory : request.include_directories()) boost::hash_combine(digest, directory);
    static std::mutex one_tree_at_a_time;
    m_lock = std::unique_lock{one_tree_at_a_time};
    m_root = fmt::format("include-{:016x}", digest);
  }
  include_tree(const include_tree&) = delete;
  include_tree& operator=(const include_tree&) = delete;
  ~include_tree() {
    std::error_code ignored;
    if (!m_root.empty()) fs::remove_all(m_root, ignored);
  }

  /// Returns the options that make the compiler search it. Links keep the client's spaces and quotes out of them.
  result<std::string> unpack() try {
    std::string options;
    if (m_root.empty()) return options;
    for (const auto& file : m_request->files()) {
      const fs::path path = m_root / inside(file.path());
      fs::create_directories(path.parent_path());
      std::ofstream stream{path, std::ios::binary};
      stream.exceptions(std::ios::failbit | std::ios::badbit);
      stream << file.text() << std::flush;
    }
    for (int index = 0; index < m_request->include_directories_size(); ++index) {
      const fs::path directory = inside(m_request->include_directories(index));
      fs::create_directories(m_root / directory);
      fs::create_directory_symlink(directory, link(index));
      options += " -I " + link(index);
    }
    return options;
  } catch (const std::exception& failure) {
    return fail(error_code::build, "cannot unpack the included files: {}", common::printable(failure.what()));
  }

  void restore_paths(std::string& log) const {
    for (int index = 0; !m_root.empty() && index < m_request->include_directories_size(); ++index) {
      boost::replace_all(log, link(index) + "/", (fs::path{m_request->include_directories(index)} / "").string());
    }
  }

 private:
  static fs::path inside(const std::string& path) {
    if (!path.starts_with('/') || path.find('\0') != std::string::npos)
      throw std::invalid_argument{path + " is not an absolute path"};
    return "root" / fs::path{path}.lexically_normal().relative_path();
  }
  [[nodiscard]] std::string link(int index) const { return fmt::format("{}/{}", m_root.string(), index); }

  const v1::BuildRequest* m_request;
  std::unique_lock<std::mutex> m_lock;
  fs::path m_root;
};

result<cl::Program> finish(const open_device& device, const cl::Program& program, cl_int status,
                           const std::string& options) {
  if (status != CL_SUCCESS) {
    return fail(error_code::build, "'{}' does not accept this program: {}. Is it whole, and made for this device?",
                common::printable(device.facts.name()), common::driver_status_text(status));
  }
  cl_device_id target = device.device();
  status = clBuildProgram(program(), 1, &target, options.c_str(), nullptr, nullptr);
  if (status == CL_SUCCESS) return program;
  std::string log;
  program.getBuildInfo(device.device, CL_PROGRAM_BUILD_LOG, &log);
  return fail(error_code::build, "the program does not build: {}\n{}", common::driver_status_text(status), log);
}

result<cl::Program> load_binary(const open_device& device, std::string_view code, const std::string& options = {}) {
  cl_device_id target = device.device();
  const auto* bytes = reinterpret_cast<const unsigned char*>(code.data());
  const std::size_t size = code.size();
  cl_int status = CL_SUCCESS;
  const cl::Program program{clCreateProgramWithBinary(device.context(), 1, &target, &size, &bytes, nullptr, &status)};
  return finish(device, program, status, options);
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

result<cl::Program> compile_source(const open_device& device, const std::string& source, const std::string& options) {
  const char* text = source.c_str();
  cl_int status = CL_SUCCESS;
  const cl::Program program{clCreateProgramWithSource(device.context(), 1, &text, nullptr, &status)};
  auto built = finish(device, program, status, options);
  const std::string mended = !built && is_nvidia(device.facts) ? mended_assembly(program) : std::string{};
  return mended.empty() ? built : load_binary(device, mended, options);
}

result<built_program> describe(const open_device& device, cl::Program program) {
  auto native = std::make_shared<native_program>();
  native->program = std::move(program);
  cl_uint count = 0;
  cl_int status = clCreateKernelsInProgram(native->program(), 0, nullptr, &count);
  if (status == CL_SUCCESS && count != 0) status = native->program.createKernels(&native->kernels);
  if (status != CL_SUCCESS) return fail_driver("create the program's kernels", status, error_code::build);
  static std::atomic<std::uint64_t> serial;
  built_program built{.native = native, .serial = ++serial};
  for (const cl::Kernel& kernel : native->kernels) built.kernels.push_back(read_signature(device, kernel));
  return built;
}

bool mentions_printf(std::string_view text) { return text.find("printf") != std::string_view::npos; }

/// SPIR-V calls it by number. An instruction's first word is its length in words, then its opcode.
bool spirv_calls_printf(std::string_view code) {
  constexpr std::uint32_t extended_instruction = 12;
  constexpr std::uint32_t opencl_printf = 184;
  std::vector<std::uint32_t> words(code.size() / 4);
  std::memcpy(words.data(), code.data(), words.size() * 4);
  for (std::size_t at = spirv_header_size / 4; at + 4 < words.size(); at += std::max(words[at] >> 16, 1U)) {
    if ((words[at] & 0xffff) == extended_instruction && words[at + 4] == opencl_printf) return true;
  }
  return false;
}

void mark_as_printing(built_program& built) {
  for (v1::KernelSignature& kernel : built.kernels) kernel.set_prints(true);
}

result<built_program> from_source(const open_device& device, const v1::BuildRequest& request, std::string_view code) {
  if (!device.facts.has_compiler()) {
    return fail(error_code::feature_not_supported,
                "'{}' has no compiler: build with its vendor's tools, and use load_binary",
                common::printable(device.facts.name()));
  }
  include_tree includes{request};
  const auto search_options = includes.unpack();
  if (!search_options) return common::pass_on(search_options);
  const std::string options = "-cl-kernel-arg-info" + *search_options + " " + request.options();
  const std::string source{code};

  auto built = compile_source(device, source, options).and_then([&](cl::Program program) {
    return describe(device, std::move(program));
  });
  if (!built) {
    includes.restore_paths(built.error().message);
    return built;
  }
  measure_own_types(device, built->kernels,
                    [&](const std::string& suffix) { return compile_source(device, source + suffix, options); });

  // Printing kernels take turns, so the word in a comment or a disabled block must not count: ask the compiler.
  const bool mentioned = mentions_printf(source) || mentions_printf(options) ||
                         std::ranges::any_of(request.files(), mentions_printf, &v1::BuildRequest::File::text);
  const std::string trap = "#undef printf\n#define printf(...) clmux_is_only_checking_for_printf\n";
  if (mentioned && !compile_source(device, trap + source, options)) mark_as_printing(*built);
  return built;
}

result<cl::Program> compile_spirv(const open_device& device, std::string_view code, const std::string& options) {
  if (!device.facts.accepts_spirv()) {
    return fail(error_code::feature_not_supported, "'{}' does not take SPIR-V: use build_source or load_binary",
                common::printable(device.facts.name()));
  }
  if (code.size() < spirv_header_size || code.size() % 4 != 0 || !code.starts_with("\x03\x02\x23\x07")) {
    return fail(error_code::build, "this is not a SPIR-V module: pass the whole contents of a .spv file");
  }
  const auto create =
      has_extension(device.facts, "cl_khr_il_program")
          ? extension_function<decltype(&clCreateProgramWithIL)>(device.platform, "clCreateProgramWithILKHR")
          : nullptr;
  cl_int status = CL_SUCCESS;
  cl_program created =
      (create != nullptr ? create : clCreateProgramWithIL)(device.context(), code.data(), code.size(), &status);
  return finish(device, cl::Program{created}, status, options);
}

}  // namespace

result<built_program> build_program(const open_device& device, const v1::BuildRequest& request, std::string_view code) {
  if (request.format() == v1::BuildRequest::FORMAT_SOURCE) return from_source(device, request, code);
  const bool spirv = request.format() == v1::BuildRequest::FORMAT_SPIRV;
  auto built = (spirv ? compile_spirv(device, code, request.options()) : load_binary(device, code))
                   .and_then([&](cl::Program program) { return describe(device, std::move(program)); });
  if (!built) return built;
  if (spirv ? spirv_calls_printf(code) : mentions_printf(code)) mark_as_printing(*built);
  // Compiled code need not have kept its qualifiers.
  for (v1::KernelSignature& kernel : built->kernels) {
    for (v1::Parameter& parameter : *kernel.mutable_parameters()) parameter.clear_writable();
  }
  return built;
}

}  // namespace clmux::server
