#pragma once

// NVIDIA's OpenCL compiler makes PTX, an assembly language, which CUDA's driver takes after these edits:
//
//   - The target loses `texmode_independent`, kernels become `.visible`, and the metadata goes.
//   - `%envreg0` to `%envreg9` are read from one more parameter: see `range_values`.
//   - A pointer to local memory is passed as an offset into dynamic shared memory.
//   - If any kernel takes a pointer to constant memory, all constant memory becomes global memory.
//
// NVIDIA documents none of this, so whatever is not known here is refused.

#include <map>
#include <string>

#include "common/base/result.hpp"
#include "server/device/cuda/ptx/kernel_abi.hpp"

namespace clmux::server::ptx {

struct edited_module {
  /// It has only the kernels that CUDA can run, and what they use.
  std::string text;
  /// Every kernel, by its name. A refusal's message is like "uses images or samplers".
  std::map<std::string, common::result<kernel_abi>, std::less<>> kernels;
};

/// A refusal of the whole module has a message like "its binary is not PTX".
common::result<edited_module> edit_for_cuda(std::string_view assembly);

}  // namespace clmux::server::ptx
