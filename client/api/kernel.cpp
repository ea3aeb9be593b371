#include <algorithm>

#include <fmt/format.h>

#include "client/api/device_impl.hpp"
#include "client/api/errors.hpp"
#include "client/api/kernel_impl.hpp"
#include "client/core/commands/includes.hpp"
#include "common/base/text.hpp"

namespace clmux {
namespace {

kernel_bundle<> build(const context& target, v1::BuildRequest request) {
  auto code = detail::value_or_throw(detail::program::build(impl_of(target)->target().attached(), std::move(request)));
  auto bundle = std::make_shared<detail::bundle_impl>(detail::bundle_impl{target, std::move(code)});
  for (std::uint32_t index = 0; index < bundle->code->kernels().size(); ++index)
    bundle->kernels.push_back({bundle.get(), index});
  return {detail::from_impl{}, std::move(bundle)};
}

v1::BuildRequest request_for(v1::BuildRequest::Format format, const void* code, std::size_t size) {
  if (code == nullptr || size == 0) detail::raise(errc::build, "the program is empty: pass the contents of its file");
  v1::BuildRequest request;
  request.set_format(format);
  request.set_code(code, size);
  return request;
}

}  // namespace

kernel_bundle<> build_source(const context& target, std::string_view source, std::string_view options) {
  return build(target, detail::value_or_throw(detail::make_source_request(source, options)));
}

kernel_bundle<> build_spirv(const context& target, const void* module, std::size_t size, std::string_view options) {
  v1::BuildRequest request = request_for(v1::BuildRequest::FORMAT_SPIRV, module, size);
  request.set_options(std::string{options});
  return build(target, std::move(request));
}

kernel_bundle<> load_binary(const context& target, const void* binary, std::size_t size) {
  return build(target, request_for(v1::BuildRequest::FORMAT_BINARY, binary, size));
}

kernel kernel_bundle<>::get_kernel(std::string_view name) const {
  for (const detail::kernel_impl& candidate : impl().kernels) {
    if (candidate.signature().name() == name) return {detail::from_impl{}, {impl_of(*this), &candidate}};
  }
  const std::string known = empty() ? "it has none, so mark one `__kernel`"
                                    : fmt::format("choose among {}", fmt::join(get_kernel_names(), ", "));
  detail::raise(errc::invalid, "the program has no kernel '{}': {}", common::printable(name), common::printable(known));
}

bool kernel_bundle<>::has_kernel(std::string_view name) const {
  return std::ranges::any_of(impl().code->kernels(),
                             [&](const v1::KernelSignature& signature) { return signature.name() == name; });
}

std::vector<std::string> kernel_bundle<>::get_kernel_names() const {
  std::vector<std::string> names;
  for (const v1::KernelSignature& signature : impl().code->kernels()) names.push_back(signature.name());
  return names;
}

context kernel_bundle<>::get_context() const { return impl().owner; }

context kernel::get_context() const { return impl().bundle->owner; }
kernel_bundle<> kernel::get_kernel_bundle() const { return {detail::from_impl{}, {impl_of(*this), impl().bundle}}; }

std::string kernel::query(info::kernel::function_name) const { return impl().signature().name(); }
std::uint32_t kernel::query(info::kernel::num_args) const {
  return static_cast<std::uint32_t>(impl().signature().parameters_size());
}
std::size_t kernel::query(info::kernel_device_specific::work_group_size) const {
  return impl().signature().reported_work_group_size();
}
std::size_t kernel::query(info::kernel_device_specific::private_mem_size) const {
  return impl().signature().private_memory_size();
}
std::size_t kernel::query(info::kernel_device_specific::preferred_work_group_size_multiple) const {
  return impl().signature().preferred_work_group_multiple();
}

range<3> kernel::query(info::kernel_device_specific::compile_work_group_size) const {
  const auto& required = impl().signature().required_work_group_size();
  return required.size() == 3 ? range{required[2], required[1], required[0]} : range{0, 0, 0};
}

}  // namespace clmux
