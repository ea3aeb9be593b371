#pragma once

#include <array>

#include "client/icd/objects/program.hpp"

namespace clmux::icd {

/// As OpenCL allows, setting an argument must not overlap any other call on the same kernel.
class kernel : public object<kernel, cl_kernel, CL_INVALID_KERNEL> {
 public:
  struct argument_source {
    bool is_set = false;
    /// A kernel keeps no memory object alive.
    std::weak_ptr<detail::storage> data;
    /// The memory object that it was set to, if any, and `handle_set::removals` then.
    cl_mem handle = nullptr;
    std::uint64_t removals = 0;
    /// As `use::is_input`.
    bool is_input = false;
    /// It is an SVM or USM pointer, from which the kernel may reach all of the allocation.
    bool is_pointer = false;
  };

  /// `position` is among the kernels of the program's executable.
  kernel(program& home, std::uint32_t position)
      : source{&home},
        code{keeping_allocations(home.add_kernel(), *home.owner)},
        index{position},
        arguments(static_cast<std::size_t>(signature().parameters_size())) {
    launch.kernel = index;
    launch.arguments.resize(arguments.size());
  }
  kernel(const kernel&) = delete;
  kernel& operator=(const kernel&) = delete;
  ~kernel() { source->drop_kernel(); }

  [[nodiscard]] const v1::KernelSignature& signature() const { return code->kernels()[index]; }

  const ref<program> source;
  const std::shared_ptr<detail::program> code;
  const std::uint32_t index;
  std::vector<argument_source> arguments;
  /// The allocations that clSetKernelExecInfo has listed, as SVM and as USM.
  std::array<std::vector<std::weak_ptr<detail::storage>>, 2> listed;
  /// What each launch starts as: with its arguments, but no ranges and no numbers of the worker's.
  wire::launch launch;

 private:
  /// A launch holds the result, and may follow pointers after the program has released its context.
  static std::shared_ptr<detail::program> keeping_allocations(const std::shared_ptr<detail::program>& built,
                                                              const context& home) {
    return {std::make_shared<decltype(std::pair{built, home.allocations})>(built, home.allocations), built.get()};
  }
};

}  // namespace clmux::icd
