#pragma once

#include "client/icd/objects/program.hpp"

namespace clmux::icd {

/// As OpenCL allows, setting an argument must not overlap any other call on the same kernel.
class kernel : public object<kernel, cl_kernel, CL_INVALID_KERNEL> {
 public:
  struct argument {
    bool is_set = false;
    /// A buffer's number is left for the launch to fill in.
    v1::Argument value;
    /// A kernel keeps no memory object alive.
    std::weak_ptr<detail::storage> data;
  };

  /// `position` is among the kernels of the program's executable.
  kernel(program& home, std::uint32_t position)
      : source{&home},
        code{home.add_kernel()},
        index{position},
        arguments(static_cast<std::size_t>(signature().parameters_size())) {}
  kernel(const kernel&) = delete;
  kernel& operator=(const kernel&) = delete;
  ~kernel() { source->drop_kernel(); }

  [[nodiscard]] const v1::KernelSignature& signature() const { return code->kernels().at(index); }

  const ref<program> source;
  const std::shared_ptr<detail::program> code;
  const std::uint32_t index;
  std::vector<argument> arguments;
};

}  // namespace clmux::icd
