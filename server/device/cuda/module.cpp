#include "server/device/cuda/module.hpp"

#include <charconv>

#include "common/base/text.hpp"
#include "server/device/cuda/ptx/edit.hpp"

namespace clmux::server::cuda {
namespace {

using common::result;

/// The number after the last such option, which may follow `=` or a space.
std::optional<std::uintptr_t> number_after(std::string_view options, std::string_view name) {
  const std::size_t at = options.rfind(name);
  if (at == std::string_view::npos) return std::nullopt;
  options.remove_prefix(std::min(options.find_first_not_of("= \t", at + name.size()), options.size()));
  std::uintptr_t value = 0;
  return std::from_chars(options.begin(), options.end(), value).ec == std::errc{} ? std::optional{value} : std::nullopt;
}

result<loaded_kernel> find_kernel(const module& loaded, const std::string& name, const ptx::kernel_abi& abi) {
  const context& device = *loaded.device;
  loaded_kernel found{.abi = abi};
  int threads = 0;
  int own_shared = 0;
  status outcome = device->module_function(&found.function, loaded.handle, name.c_str());
  if (outcome == status::success)
    outcome = device->function_attribute_get(&threads, function_attribute::max_threads, found.function);
  if (outcome == status::success)
    outcome = device->function_attribute_get(&own_shared, function_attribute::static_shared_memory, found.function);
  // With the padding between its arguments, a launch that takes all of OpenCL's local memory passes CUDA's default
  // limit.
  if (outcome == status::success &&
      std::ranges::count(abi.parameters, ptx::parameter::kind::local, &ptx::parameter::what) != 0) {
    const int most = static_cast<int>(device.attribute(device_attribute::max_shared_memory)) - own_shared;
    outcome = device->function_attribute_set(found.function, function_attribute::max_dynamic_shared_memory, most);
  }
  found.max_threads = static_cast<unsigned>(threads);
  return device.check(outcome, "find it").map([&] { return found; });
}

/// Why the kernel needs OpenCL, or else how it is launched.
result<ptx::kernel_abi> abi_of(const ptx::edited_module& edited, const internal::Compilation& description, int index) {
  const auto found = edited.kernels.find(description.symbols(index));
  if (found == edited.kernels.end() ||
      (found->second &&
       std::cmp_not_equal(found->second->parameters.size(), description.kernels(index).parameters_size())))
    return common::fail(common::error_code::feature_not_supported,
                        "is not in its PTX as the OpenCL driver describes it");
  return found->second;
}

}  // namespace

module::~module() {
  if (handle != nullptr) (*device)->module_unload(handle);
}

result<std::string> assemble(const context& device, const std::string& assembly, std::string_view options) {
  std::array<char, 1024> log{};
  std::vector names{jit_option::error_log};
  std::vector<void*> values{log.data()};
  const auto add = [&](jit_option name, std::optional<std::uintptr_t> value) {
    if (!value) return;
    names.push_back(name);
    values.push_back(reinterpret_cast<void*>(*value));  // NOLINT(performance-no-int-to-ptr): the driver takes them so.
  };
  add(jit_option::error_log_size, log.size() - 1);
  add(jit_option::max_registers, number_after(options, "-cl-nv-maxrregcount"));
  const bool is_unoptimised = options.find("-cl-opt-disable") != std::string_view::npos;
  add(jit_option::optimization_level, is_unoptimised ? 0 : number_after(options, "-cl-nv-opt-level"));

  link_handle link = nullptr;
  status outcome = device->link_create(static_cast<unsigned>(names.size()), names.data(), values.data(), &link);
  if (outcome == status::success)
    outcome = device->link_add(link, ptx_input, const_cast<char*>(assembly.c_str()), assembly.size() + 1, "program", 0,
                               nullptr, nullptr);
  void* image = nullptr;
  std::size_t size = 0;
  if (outcome == status::success) outcome = device->link_complete(link, &image, &size);
  result<std::string> made =
      device.check(outcome, "assemble it").map([&] { return std::string(static_cast<const char*>(image), size); });
  if (link != nullptr) device->link_destroy(link);
  if (!made && log[0] != '\0') made.error().message += ": " + common::printable(log.data());
  return made;
}

result<compiled_program> load_program(const context& device, internal::Compilation description,
                                      const build_turn& await_turn) {
  const auto loaded = std::make_shared<module>(device);
  const auto count = static_cast<std::size_t>(description.symbols_size());
  loaded->kernels.resize(count);
  const auto refuse_all = [&](const std::string& cause) {
    return compiled_program{loaded, std::move(description), std::vector(count, "cannot run under CUDA, as " + cause)};
  };
  // Their values would be lost if a later kernel made the session move.
  if (description.has_variables()) return refuse_all("its program has variables that outlive a launch");
  const result<ptx::edited_module> edited = ptx::edit_for_cuda(description.binary());
  if (!edited) return refuse_all(edited.error().message);

  if (std::ranges::any_of(edited->kernels, [](const auto& kernel) { return kernel.second.has_value(); })) {
    const result<std::string> image = assemble(device, edited->text, description.options());
    if (!image) return refuse_all(image.error().message);
    if (const result<> turn = await_turn(); !turn) return common::pass_on(turn);
    const result<> done = device.check(device->module_load(&loaded->handle, image->data()), "load the program");
    if (!done && done.error().code == common::error_code::memory_allocation) return common::pass_on(done);
    if (!done) return refuse_all(done.error().message);
  }
  std::vector<std::string> obstacles(count);
  for (int index = 0; std::cmp_less(index, count); ++index) {
    auto kernel = abi_of(*edited, description, index).and_then([&](const ptx::kernel_abi& abi) {
      return find_kernel(*loaded, description.symbols(index), abi).map_error([](common::error failure) {
        failure.message.insert(0, "cannot run under CUDA, as ");
        return failure;
      });
    });
    if (kernel) loaded->kernels[static_cast<std::size_t>(index)] = std::move(*kernel);
    if (!kernel) obstacles[static_cast<std::size_t>(index)] = std::move(kernel.error().message);
  }
  return compiled_program{loaded, std::move(description), std::move(obstacles)};
}

}  // namespace clmux::server::cuda
