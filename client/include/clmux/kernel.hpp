#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "clmux/context.hpp"

namespace clmux {

enum class bundle_state { executable };

template <bundle_state State = bundle_state::executable>
class kernel_bundle;

namespace detail {
struct kernel_impl;
struct bundle_impl;
}  // namespace detail

class CLMUX_API kernel : public detail::handle<const detail::kernel_impl> {
 public:
  kernel(detail::from_impl, std::shared_ptr<const detail::kernel_impl> impl) : handle{std::move(impl)} {}

  [[nodiscard]] context get_context() const;
  [[nodiscard]] kernel_bundle<> get_kernel_bundle() const;

  template <typename Param>
  [[nodiscard]] typename Param::return_type get_info() const {
    return query(Param{});
  }

  /// A kernel has one device, so the argument changes nothing.
  template <typename Param>
  [[nodiscard]] typename Param::return_type get_info(const device& /*target*/) const {
    return query(Param{});
  }

 private:
  [[nodiscard]] std::string query(info::kernel::function_name) const;
  [[nodiscard]] std::uint32_t query(info::kernel::num_args) const;
  [[nodiscard]] std::size_t query(info::kernel_device_specific::work_group_size) const;
  [[nodiscard]] range<3> query(info::kernel_device_specific::compile_work_group_size) const;
  [[nodiscard]] std::size_t query(info::kernel_device_specific::preferred_work_group_size_multiple) const;
  [[nodiscard]] std::size_t query(info::kernel_device_specific::private_mem_size) const;
};

/// A built program.
template <>
class CLMUX_API kernel_bundle<bundle_state::executable> : public detail::handle<const detail::bundle_impl> {
 public:
  kernel_bundle(detail::from_impl, std::shared_ptr<const detail::bundle_impl> impl) : handle{std::move(impl)} {}

  /// Throws `errc::invalid`, listing the kernels that there are, if none has this name.
  [[nodiscard]] kernel get_kernel(std::string_view name) const;
  [[nodiscard]] bool has_kernel(std::string_view name) const;
  [[nodiscard]] std::vector<std::string> get_kernel_names() const;
  [[nodiscard]] bool empty() const { return get_kernel_names().empty(); }
  [[nodiscard]] context get_context() const;
  [[nodiscard]] std::vector<device> get_devices() const { return get_context().get_devices(); }
};

/// Builds OpenCL C. Throws `errc::build` with the compiler's log. Files are included from the `-I` directories in
/// `options`, and from the working directory.
CLMUX_API kernel_bundle<> build_source(const context& target, std::string_view source, std::string_view options = {});

/// Builds a SPIR-V module of `size` bytes.
CLMUX_API kernel_bundle<> build_spirv(const context& target, const void* module, std::size_t size,
                                      std::string_view options = {});

/// Loads a device binary of `size` bytes, such as the contents of an `.aocx` file.
CLMUX_API kernel_bundle<> load_binary(const context& target, const void* binary, std::size_t size);

template <typename Container, typename Element = typename Container::value_type>
kernel_bundle<> build_spirv(const context& target, const Container& module, std::string_view options = {}) {
  return build_spirv(target, module.data(), module.size() * sizeof(Element), options);
}

template <typename Container, typename Element = typename Container::value_type>
kernel_bundle<> load_binary(const context& target, const Container& binary) {
  return load_binary(target, binary.data(), binary.size() * sizeof(Element));
}

}  // namespace clmux

template <>
struct std::hash<clmux::kernel> : clmux::detail::handle_hash {};
template <>
struct std::hash<clmux::kernel_bundle<>> : clmux::detail::handle_hash {};
