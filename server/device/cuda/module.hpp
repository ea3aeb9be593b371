#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/device/cuda/context.hpp"
#include "server/device/cuda/ptx/kernel_abi.hpp"
#include "server/device/driver.hpp"

namespace clmux::server::cuda {

struct loaded_kernel {
  function_handle function = nullptr;
  ptx::kernel_abi abi;
  /// The most that its registers allow in a work-group.
  unsigned max_threads = 0;
};

/// Code that the driver has loaded.
struct module : native_program {
  explicit module(const context& owner) : device{&owner} {}
  module(const module&) = delete;
  module& operator=(const module&) = delete;
  ~module();

  const context* device;
  module_handle handle = nullptr;
  /// As `built_program::kernels`. One that the back end cannot run has no function.
  std::vector<loaded_kernel> kernels;
};

/// Assembles PTX for the device. `options` are those of an OpenCL build. It stalls nobody, however long it takes.
common::result<std::string> assemble(const context& device, const std::string& assembly, std::string_view options);

/// Edits, assembles and loads the output of NVIDIA's OpenCL compiler. A kernel that CUDA cannot run gets an entry in
/// `obstacles`. Loading stalls every launch until the running kernels have ended, so `await_turn` is called just before
/// it.
common::result<compiled_program> load_program(const context& device, internal::Compilation description,
                                              const build_turn& await_turn);

}  // namespace clmux::server::cuda
