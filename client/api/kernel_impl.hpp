#pragma once

#include <memory>
#include <vector>

#include "client/core/commands/program.hpp"
#include "clmux/kernel.hpp"

namespace clmux::detail {

/// A kernel is stored in its bundle. A handle to the kernel keeps the bundle alive.
struct kernel_impl {
  const bundle_impl* bundle;
  std::uint32_t index;

  [[nodiscard]] const v1::KernelSignature& signature() const;
};

struct bundle_impl {
  context owner;
  std::shared_ptr<program> code;
  std::vector<kernel_impl> kernels;
};

inline const v1::KernelSignature& kernel_impl::signature() const { return bundle->code->kernels()[index]; }

}  // namespace clmux::detail
