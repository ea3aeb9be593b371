#include "server/device/opencl/source_probes.hpp"

#include <map>
#include <span>

namespace clmux::server {
namespace {

bool contains(std::string_view text, std::string_view word) { return text.find(word) != std::string_view::npos; }

using typed_parameters = std::pair<std::string, std::vector<v1::Parameter*>>;

/// A required work-group size is a constant that the driver gives back without running anything. Each of its three
/// parts carries five bits, which keeps it within what compilers accept.
void measure(const open_device& device, std::span<const typed_parameters> types, const std::string& source,
             const source_compiler& compile) {
  std::string probes;
  for (std::size_t number = 0; number < types.size(); ++number) {
    probes += fmt::format(
        "\n\n__kernel __attribute__((reqd_work_group_size(sizeof({0}) % 32 + 1, sizeof({0}) / 32 % 32 + 1, "
        "sizeof({0}) / 1024 + 1))) void clmux_size_{1}(int unused) {{}}\n",
        types[number].first, number);
  }
  const auto program = compile(source + probes);
  if (!program && types.size() > 1) {
    // One type that has no name out here must not cost the others their sizes.
    measure(device, types.first(types.size() / 2), source, compile);
    measure(device, types.subspan(types.size() / 2), source, compile);
  }
  for (std::size_t number = 0; program && number < types.size(); ++number) {
    const cl::Kernel probe{*program, fmt::format("clmux_size_{}", number).c_str()};
    std::array<std::size_t, 3> parts{};
    if (probe.getWorkGroupInfo(device.device, CL_KERNEL_COMPILE_WORK_GROUP_SIZE, &parts) != CL_SUCCESS || parts[0] == 0)
      continue;
    const auto size = static_cast<std::uint32_t>((parts[0] - 1) + (parts[1] - 1) * 32 + (parts[2] - 1) * 1024);
    for (v1::Parameter* parameter : types[number].second) parameter->set_size(size);
  }
}

}  // namespace

bool spells(const v1::BuildRequest& request, std::string_view code, std::string_view word) {
  const auto in_file = [&](const v1::BuildRequest::File& file) { return contains(file.text(), word); };
  const auto in_input = [&](const v1::BuildRequest& input) { return spells(input, input.code(), word); };
  return (request.format() == v1::BuildRequest::FORMAT_SOURCE && contains(code, word)) ||
         contains(request.options(), word) || std::ranges::any_of(request.files(), in_file) ||
         std::ranges::any_of(request.inputs(), in_input);
}

bool calls_printf(const std::string& source, const source_compiler& compile) {
  // The last line always fails, so that no time goes on making code.
  const auto built = compile("#undef printf\n#define printf(...) clmux_found_printf\n" + source +
                             "\n\n__constant int clmux_last = clmux_reached_the_end;\n");
  return built || contains(built.error().message, "clmux_found_printf") ||
         !contains(built.error().message, "clmux_reached_the_end");
}

void measure_own_types(const open_device& device, internal::Compilation& program, const std::string& source,
                       const source_compiler& compile) {
  std::map<std::string, std::vector<v1::Parameter*>> unknown;
  for (v1::KernelSignature& kernel : *program.mutable_kernels()) {
    for (v1::Parameter& parameter : *kernel.mutable_parameters()) {
      // Compilers describe an unnamed type in brackets.
      const bool is_named = !parameter.type().empty() && !contains(parameter.type(), "(");
      if (parameter.kind() == v1::Parameter::KIND_VALUE && parameter.size() == 0 && is_named)
        unknown[parameter.type()].push_back(&parameter);
    }
  }
  if (!unknown.empty()) measure(device, std::vector<typed_parameters>{unknown.begin(), unknown.end()}, source, compile);
}

bool is_renamed(std::string_view kernel, const source_compiler& compile) {
  const auto built =
      compile(fmt::format("#define CLMUX_TEXT(name) #name\n#define CLMUX_SIZE(name) sizeof(CLMUX_TEXT(name))\n"
                          "typedef char clmux_check[CLMUX_SIZE({0}) == sizeof(\"_cl_{0}\") ? 1 : -1];\n",
                          kernel));
  return built.has_value();
}

}  // namespace clmux::server
